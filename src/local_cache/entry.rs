//! One stored answer, and what a read may do with it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::cached::Outcome;
use crate::clock::{AtomicTime, Time};
use crate::freshness::{Freshness, Phase};

/// What a hit reads comes first.
#[repr(C)]
pub(super) struct Entry<V> {
    pub(super) outcome: Outcome<V>,
    /// Until then a read has nothing to do but clone the outcome. Kept here, away from the value's
    /// reference count, which other threads write to.
    pub(super) plain_until: Time,
    /// No read starts a load before this. A remembered error ends here.
    reload_at: AtomicTime,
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
        let plain_until = outcome.as_ref().map_or(reload_at, |value| value.stamp().fresh_until.min(reload_at));
        Self { outcome, plain_until, reload_at: AtomicTime::new(reload_at), failing: AtomicBool::new(false) }
    }

    /// `None` if the reader has to wait for a load.
    pub(super) fn read(&self, policy: &Freshness, now: Time) -> Option<Reading<V>> {
        let due = self.reload_at.get() <= now;
        let outcome = match &self.outcome {
            Err(_) if due => return None,
            Err(error) => Err(error.clone()),
            Ok(value) => match policy.phase(value.stamp().fresh_until, now) {
                Phase::LastResort if due || !self.failing.load(Relaxed) => return None,
                _ => self.last_resort(policy, now)?,
            },
        };
        Some(Reading { outcome, refresh_due: due })
    }

    /// The value, if any window still allows serving it.
    pub(super) fn last_resort(&self, policy: &Freshness, now: Time) -> Option<Outcome<V>> {
        let value = self.outcome.as_ref().ok()?;
        let phase = policy.phase(value.stamp().fresh_until, now);
        (phase != Phase::Dead).then(|| Ok(value.clone().restamp(|stamp| stamp.stale = phase != Phase::Fresh)))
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
