//! The one error of every stack.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use tower::BoxError;
use tower::timeout::error::Elapsed;

use crate::clock::Time;

/// Why a stack gave no value. Flat and cheap to clone, however many layers it passed.
///
/// With the `axum` feature it is a response, and with `tonic` it converts to a `Status`. Neither
/// shows the origin's error text, which `Display` and `Debug` do: they are for your logs.
///
/// ```
/// use std::io;
/// use tower_levee::{Error, ErrorKind};
///
/// let error = Error::new(io::Error::other("connection reset"));
/// assert_eq!(error.kind(), ErrorKind::Origin);
/// assert!(error.downcast_ref::<io::Error>().is_some());
/// ```
#[derive(Clone)]
pub struct Error(
    // One pointer wide, so that an outcome passes through the layers in registers. `None` is a plain absence.
    Option<Arc<Repr>>,
);

enum Repr {
    /// An absence has a deadline like a value's, so that moving between tiers never extends it.
    NotFound {
        fresh_until: Time,
    },
    RateLimited {
        retry_after: Duration,
    },
    CircuitOpen {
        retry_after: Duration,
    },
    Timeout,
    Origin(BoxError),
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    Unconfirmed(BoxError),
}

impl Repr {
    fn into_error(self) -> Error {
        Error(Some(Arc::new(self)))
    }
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The key does not exist.
    NotFound,
    /// The origin's budget is spent, so it was not called.
    RateLimited,
    /// The origin has been failing, so it was not called.
    CircuitOpen,
    /// The origin did not answer in time, by one of our timeouts or by tower's `Timeout`.
    Timeout,
    /// The origin failed or panicked.
    Origin,
    /// An invalidation holds in this process, but Redis does not have it yet. It is being retried.
    Unconfirmed,
}

impl Error {
    /// Wraps an origin's error. One of ours, boxed or not, comes back as it was.
    #[inline]
    pub fn new(error: impl Into<BoxError> + 'static) -> Self {
        let boxed = match cast::<Self, _>(error).map_err(cast::<anyhow::Error, _>) {
            Ok(ours) => return ours,
            // anyhow's plain conversion would hide the error's type from a downcast.
            Err(Ok(error)) => error.reallocate_into_boxed_dyn_error_without_backtrace(),
            Err(Err(error)) => error.into(),
        };
        boxed.downcast().map_or_else(|other| Repr::Origin(other).into_error(), |ours| *ours)
    }

    /// The answer for a key that does not exist. It allocates nothing.
    #[inline]
    pub fn not_found() -> Self {
        Self(None)
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        match self.repr() {
            Repr::NotFound { .. } => ErrorKind::NotFound,
            Repr::RateLimited { .. } => ErrorKind::RateLimited,
            Repr::CircuitOpen { .. } => ErrorKind::CircuitOpen,
            Repr::Timeout => ErrorKind::Timeout,
            Repr::Origin(cause) if cause.is::<Elapsed>() => ErrorKind::Timeout,
            Repr::Origin(_) => ErrorKind::Origin,
            Repr::Unconfirmed(_) => ErrorKind::Unconfirmed,
        }
    }

    /// The origin's own error, or the first of its sources, that is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        iter::successors(self.source(), |&error| error.source()).find_map(<dyn StdError>::downcast_ref)
    }

    /// When a refused call is worth trying again. `None` for anything but a refusal.
    pub fn retry_after(&self) -> Option<Duration> {
        match *self.repr() {
            Repr::RateLimited { retry_after } | Repr::CircuitOpen { retry_after } => Some(retry_after),
            _ => None,
        }
    }

    pub(crate) fn not_found_until(fresh_until: Time) -> Self {
        Repr::NotFound { fresh_until }.into_error()
    }

    pub(crate) fn rate_limited(retry_after: Duration) -> Self {
        Repr::RateLimited { retry_after }.into_error()
    }

    pub(crate) fn circuit_open(retry_after: Duration) -> Self {
        Repr::CircuitOpen { retry_after }.into_error()
    }

    pub(crate) fn timeout() -> Self {
        Repr::Timeout.into_error()
    }

    #[cfg(feature = "redis")]
    pub(crate) fn unconfirmed(cause: impl Into<BoxError>) -> Self {
        Repr::Unconfirmed(cause.into()).into_error()
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref().copied());
        Self::new(Panicked(text.unwrap_or("no message").to_owned()))
    }

    pub(crate) fn is_panic(&self) -> bool {
        self.downcast_ref::<Panicked>().is_some()
    }

    /// Until when this absence may be remembered. `None` if it is not an absence.
    pub(crate) fn absent_until(&self) -> Option<Time> {
        match *self.repr() {
            Repr::NotFound { fresh_until } => Some(fresh_until),
            _ => None,
        }
    }

    /// Whether one of our layers kept the call from the origin.
    pub(crate) fn is_refusal(&self) -> bool {
        self.retry_after().is_some()
    }

    fn repr(&self) -> &Repr {
        static ABSENT: Repr = Repr::NotFound { fresh_until: Time::NEVER };
        self.0.as_deref().unwrap_or(&ABSENT)
    }
}

#[derive(Debug)]
struct Panicked(String);

impl fmt::Display for Panicked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it panicked: {}", self.0)
    }
}

impl StdError for Panicked {}

/// Moves `value` out as a `T` if it is one, without boxing it.
#[inline]
fn cast<T: 'static, U: 'static>(value: U) -> Result<T, U> {
    let mut slot = Some(value);
    let taken = (&mut slot as &mut dyn Any).downcast_mut::<Option<T>>().and_then(Option::take);
    taken.ok_or_else(|| slot.expect("only a successful cast empties the slot"))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.repr() {
            Repr::NotFound { .. } => f.write_str("not found"),
            Repr::RateLimited { retry_after } => write!(f, "the origin's budget is spent; retry in {retry_after:?}"),
            Repr::CircuitOpen { retry_after } => write!(f, "the origin's circuit is open; retry in {retry_after:?}"),
            Repr::Timeout => f.write_str("the origin did not answer in time"),
            Repr::Origin(cause) => write!(f, "the origin failed: {cause}"),
            Repr::Unconfirmed(cause) => write!(f, "Redis has not confirmed the invalidation: {cause}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut error = f.debug_struct("Error");
        error.field("kind", &self.kind());
        if let Some(retry_after) = self.retry_after() {
            error.field("retry_after", &retry_after);
        }
        if let Some(source) = self.source() {
            error.field("source", &source);
        }
        error.finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self.repr() {
            Repr::Origin(cause) | Repr::Unconfirmed(cause) => Some(&**cause),
            _ => None,
        }
    }
}
