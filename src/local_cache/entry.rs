//! One stored answer, and what a read may do with it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::cached::Outcome;
use crate::clock::{AtomicTime, Time};
use crate::freshness::{Freshness, Phase};

pub(super) struct Entry<V> {
    pub(super) outcome: Outcome<V>,
    /// No read starts a load before this. A remembered error ends here.
    pub(super) reload_at: AtomicTime,
    /// Whether the latest reload failed.
    failing: AtomicBool,
}

/// An answer that needs no waiting.
pub(super) struct Reading<V> {
    pub(super) outcome: Outcome<V>,
    pub(super) refresh_due: bool,
}

impl<V> Entry<V> {
    pub(super) fn new(outcome: Outcome<V>, reload_at: Time) -> Self {
        Self { outcome, reload_at: AtomicTime::new(reload_at), failing: AtomicBool::new(false) }
    }

    /// Until when a read has nothing to do but clone the outcome.
    #[inline]
    pub(super) fn plain_until(&self) -> Time {
        let reload_at = self.reload_at.get();
        self.outcome.as_ref().map_or(reload_at, |value| value.fresh_until.min(reload_at))
    }

    /// `None` if the reader has to wait for a load.
    pub(super) fn read(&self, policy: &Freshness, now: Time) -> Option<Reading<V>> {
        let due = self.reload_at.get() <= now;
        let outcome = match &self.outcome {
            Err(_) if due => return None,
            Err(error) => Err(error.clone()),
            Ok(value) => match policy.phase(value.fresh_until, now) {
                Phase::LastResort if due || !self.failing.load(Relaxed) => return None,
                _ => self.last_resort(policy, now)?,
            },
        };
        Some(Reading { outcome, refresh_due: due })
    }

    /// The value, if any window still allows serving it.
    pub(super) fn last_resort(&self, policy: &Freshness, now: Time) -> Option<Outcome<V>> {
        let mut value = self.outcome.clone().ok()?;
        let phase = policy.phase(value.fresh_until, now);
        value.stale = phase != Phase::Fresh;
        (phase != Phase::Dead).then_some(Ok(value))
    }

    /// Takes the turn to refresh, if it is due. The next comes after the backoff at the earliest.
    pub(super) fn claim_refresh(&self, policy: &Freshness, now: Time) -> bool {
        let reload_at = self.reload_at.get();
        reload_at <= now && self.reload_at.replace(reload_at, now + policy.refresh_backoff)
    }

    pub(super) fn back_off(&self, policy: &Freshness, now: Time) {
        self.failing.store(true, Relaxed);
        self.reload_at.set(now + policy.refresh_backoff);
    }
}
