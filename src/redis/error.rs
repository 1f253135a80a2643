//! Why Redis did not do what was asked.

use std::fmt;
use std::sync::Arc;

/// A bad setting of a [`RedisStore`](super::RedisStore), or the reason that Redis did not answer.
///
/// Its text names the cause, and never holds a password or a value. No read ends in one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreError(pub(super) Cause);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Nothing was sent, because Redis has been failing.
    Skipped,
    /// The command may still run.
    TimedOut,
    /// The server answered with an error, so the command did nothing.
    Refused(Arc<str>),
    Other(Arc<str>),
}

impl StoreError {
    pub(super) const SKIPPED: Self = Self(Cause::Skipped);
    pub(super) const TIMED_OUT: Self = Self(Cause::TimedOut);

    pub(super) fn new(text: impl fmt::Display) -> Self {
        Self(Cause::Other(text.to_string().into()))
    }

    pub(super) fn refused(error: &redis::ServerError) -> Self {
        let details = error.details().unwrap_or_default();
        // An unknown command is echoed with its arguments.
        let details = details.split(", with args").next().unwrap_or_default();
        Self(Cause::Refused(format!("{} {details}", error.code()).into()))
    }

    /// Whether the command has surely not run, and never will.
    pub(super) fn did_nothing(&self) -> bool {
        matches!(self.0, Cause::Skipped | Cause::Refused(_))
    }

    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.0, Cause::Refused(_))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Skipped => f.write_str("Redis has been failing, so it was not asked"),
            Cause::TimedOut => f.write_str("Redis did not answer in time"),
            Cause::Refused(reply) => write!(f, "Redis answered: {reply}"),
            Cause::Other(text) => f.write_str(text),
        }
    }
}

impl std::error::Error for StoreError {}
