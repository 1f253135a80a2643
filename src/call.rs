//! The one way in which a layer calls the service beneath it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use pin_project::pin_project;
use tower::util::Oneshot;
use tower::{BoxError, Service};

use crate::Error;
use crate::sync::Mutex;

/// A service that threads share in order to clone it. It is never polled, and need not be `Sync`.
pub(crate) struct Template<S>(Mutex<S>);

impl<S> Template<S> {
    pub(crate) fn new(service: S) -> Self {
        Self(Mutex::new(service))
    }

    pub(crate) fn instance(&self) -> S
    where
        S: Clone,
    {
        self.0.lock().clone()
    }
}

impl<S: Clone> Clone for Template<S> {
    fn clone(&self) -> Self {
        Self::new(self.instance())
    }
}

impl<S: fmt::Debug> fmt::Debug for Template<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.lock().fmt(f)
    }
}

/// Readies a service, calls that same instance, and turns its errors and panics into [`Error`].
#[pin_project(project = Projection)]
pub(crate) enum Call<S: Service<Req>, Req> {
    Readying(#[pin] Oneshot<S, Req>),
    Called(#[pin] S::Future),
    Failed(Error),
}

impl<S, Req> Call<S, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    /// Does nothing until polled, so a future that is never polled holds nothing of the origin's.
    pub(crate) fn lazy(service: S, request: Req) -> Self {
        Self::Readying(Oneshot::new(service, request))
    }

    /// Calls `service` at once if it is ready, for layers that a cache hit passes through:
    /// cloning the stack would cost more than the hit.
    #[inline(always)]
    pub(crate) fn now(service: &mut S, request: Req) -> Self
    where
        S: Clone,
    {
        match caught(|| service.poll_ready(&mut Context::from_waker(Waker::noop())).map_err(Error::new)) {
            Ok(Poll::Ready(Ok(()))) => match caught(|| service.call(request)) {
                Ok(future) => Self::Called(future),
                Err(panic) => Self::Failed(Self::fail(service, panic)),
            },
            Ok(Poll::Pending) => Self::lazy(Self::retire(service), request),
            Ok(Poll::Ready(Err(error))) | Err(error) => Self::Failed(Self::fail(service, error)),
        }
    }

    /// Swaps in a fresh clone. The instance that was polled may hold a place in line, or capacity.
    #[cold]
    fn retire(service: &mut S) -> S
    where
        S: Clone,
    {
        let fresh = service.clone();
        mem::replace(service, fresh)
    }

    #[cold]
    fn fail(service: &mut S, error: Error) -> Error
    where
        S: Clone,
    {
        Self::retire(service);
        error
    }
}

impl<S, Req> Future for Call<S, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            Projection::Readying(future) => poll_caught(future, cx),
            Projection::Called(future) => poll_caught(future, cx),
            Projection::Failed(error) => Poll::Ready(Err(error.clone())),
        }
    }
}

#[inline]
fn poll_caught<T, E>(
    future: Pin<&mut impl Future<Output = Result<T, E>>>,
    cx: &mut Context<'_>,
) -> Poll<Result<T, Error>>
where
    E: Into<BoxError> + 'static,
{
    caught(|| future.poll(cx).map_err(Error::new))?
}

/// Runs a user's code, and turns its panic into an error.
#[inline(always)]
pub(crate) fn caught<T>(run: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(run)).map_err(Error::panicked)
}
