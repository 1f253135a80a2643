//! How users say what counts as a failure.

use std::fmt;

use super::Verdict;
use crate::Error;
use crate::breaker::Permit;

/// Judges the origin's responses and errors for a [`CircuitBreakerLayer`](super::CircuitBreakerLayer).
///
/// Any `Fn(Result<&Res, &Error>) -> Verdict` is one. Implement it yourself when the verdict comes
/// after the response, as gRPC's does: put the [`Reporter`] in the response's body.
///
/// It never sees "not found", our own refusals, panics or the call timeout, whose verdicts are
/// fixed. It is cloned for each call.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot classify responses of type `{Res}`",
    note = "a closure needs its argument's type: `|result: Result<&{Res}, &tower_levee::Error>| Verdict::Success`"
)]
pub trait Classify<Res> {
    /// What the caller gets, usually `Res`.
    type Response;

    /// Reports on `response`, now or later, and passes it on.
    fn response(&self, response: Res, reporter: Reporter) -> Self::Response;

    /// The verdict on an error. By default, a failure.
    fn error(&self, _error: &Error) -> Verdict {
        Verdict::Failure
    }
}

/// Gives one call's verdict to its breaker. Dropping it unused is [`Verdict::Ignored`].
///
/// A probe that got its response passes if nothing is reported within another call timeout, so a
/// long stream cannot keep the circuit half-open.
#[must_use = "the call counts for nothing unless a verdict is reported"]
pub struct Reporter(pub(super) Permit);

impl Reporter {
    /// Gives the verdict.
    #[inline]
    pub fn report(self, verdict: Verdict) {
        self.0.record(verdict);
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").finish_non_exhaustive()
    }
}

/// The default classifier: errors are failures, and responses are successes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Errors;

impl<Res> Classify<Res> for Errors {
    type Response = Res;

    #[inline]
    fn response(&self, response: Res, reporter: Reporter) -> Res {
        reporter.report(Verdict::Success);
        response
    }
}

impl<Res, F: Fn(Result<&Res, &Error>) -> Verdict> Classify<Res> for F {
    type Response = Res;

    fn response(&self, response: Res, reporter: Reporter) -> Res {
        reporter.report(self(Ok(&response)));
        response
    }

    fn error(&self, error: &Error) -> Verdict {
        self(Err(error))
    }
}
