//! Leave for one call, and the duty to say how it went.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Breaker;
use super::desertions::Witness;
use super::machine::Ticket;
use crate::clock::Time;

/// What a call says about the health of the service that it went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// The service works. "Not found" is such an answer.
    Success,
    /// The service is unwell.
    Failure,
    /// Nothing. If the call was a probe, the next call takes its place.
    Ignored,
}

/// Dropped with nothing recorded, it counts as [`Verdict::Ignored`].
#[must_use]
pub(crate) struct Permit {
    breaker: Arc<Breaker>,
    ticket: Ticket,
    verdict: Verdict,
}

impl Permit {
    #[inline]
    pub(super) fn new(breaker: Arc<Breaker>, ticket: Ticket) -> Self {
        Self { breaker, ticket, verdict: Verdict::Ignored }
    }

    /// The verdict counts only if the breaker is still in the state that admitted the call.
    #[inline]
    pub(crate) fn record(mut self, verdict: Verdict) {
        self.verdict = verdict;
    }

    /// The caller has left while the origin had the call. With a witness, the call should run on.
    /// A probe never does, because the next call is to have its place.
    pub(crate) fn desert(self) -> Option<Witness> {
        if self.is_probe() || !self.is_current() { None } else { Witness::summon(&self.breaker, self.ticket) }
    }

    pub(crate) fn breaker(&self) -> &Arc<Breaker> {
        &self.breaker
    }

    /// Whether the breaker is still in the state that admitted the call.
    pub(crate) fn is_current(&self) -> bool {
        self.breaker.closed_epoch.load(Relaxed) == self.ticket.epoch
            || self.breaker.step(|machine, _| machine.honours(self.ticket))
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.ticket.probe.is_some()
    }

    /// If this is a probe and is still silent at `deadline`, it counts as `verdict`. It starts out
    /// presumed a failure after the call timeout.
    pub(crate) fn presume(&self, verdict: Verdict, deadline: Time) {
        if self.is_probe() {
            self.breaker.step(|machine, _| machine.presume(self.ticket, verdict, deadline));
        }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.breaker.record(self.ticket, self.verdict);
    }
}
