//! One stored answer, and what a read may do with it.

use crate::cached::Outcome;
use crate::clock::Time;
use crate::freshness::{Freshness, Phase};
use crate::{Cached, Error};

pub(super) enum Entry<V> {
    Value {
        value: Cached<V>,
        /// No read starts a load before this.
        reload_at: Time,
        /// Whether the value is fresh until then. Known here, so that a hit need not wait for the value's memory.
        stays_fresh: bool,
        /// Whether the latest reload failed.
        failing: bool,
    },
    /// An absence or a failure.
    Negative { error: Error, until: Time },
}

/// An answer that needs no waiting.
pub(super) struct Reading<V> {
    pub(super) outcome: Outcome<V>,
    pub(super) refresh_due: bool,
}

impl<V> Entry<V> {
    pub(super) fn new(value: Cached<V>, reload_at: Time) -> Self {
        Self::Value { stays_fresh: reload_at <= value.stamp().fresh_until, value, reload_at, failing: false }
    }

    pub(super) fn value(&self) -> Option<&Cached<V>> {
        match self {
            Self::Value { value, .. } => Some(value),
            Self::Negative { .. } => None,
        }
    }

    pub(super) fn into_value(self) -> Option<Cached<V>> {
        match self {
            Self::Value { value, .. } => Some(value),
            Self::Negative { .. } => None,
        }
    }

    /// `None` if the reader has to wait for a load.
    pub(super) fn read(&self, policy: &Freshness, now: Time) -> Option<Reading<V>> {
        match self {
            Self::Negative { error, until } => {
                (now < *until).then(|| Reading { outcome: Err(error.clone()), refresh_due: false })
            }
            Self::Value { value, reload_at, failing, .. } => {
                let refresh_due = *reload_at <= now;
                if policy.phase(value.stamp().fresh_until, now) == Phase::LastResort && (refresh_due || !failing) {
                    return None;
                }
                Some(Reading { outcome: Ok(self.last_resort(policy, now)?), refresh_due })
            }
        }
    }

    /// The value, if any window still allows serving it.
    pub(super) fn last_resort(&self, policy: &Freshness, now: Time) -> Option<Cached<V>> {
        let value = self.value()?;
        let phase = policy.phase(value.stamp().fresh_until, now);
        (phase != Phase::Dead).then(|| value.clone().restamp(|stamp| stamp.stale = phase != Phase::Fresh))
    }

    /// Takes the turn to refresh, if it is due. The next comes after the backoff at the earliest.
    pub(super) fn claim_refresh(&mut self, policy: &Freshness, now: Time) -> bool {
        let due = matches!(self, Self::Value { reload_at, .. } if *reload_at <= now);
        if due {
            self.put_off_reload(now + policy.refresh_backoff, false);
        }
        due
    }

    pub(super) fn back_off(&mut self, policy: &Freshness, now: Time) {
        self.put_off_reload(now + policy.refresh_backoff, true);
    }

    fn put_off_reload(&mut self, until: Time, failed: bool) {
        if let Self::Value { value, reload_at, stays_fresh, failing } = self {
            (*reload_at, *stays_fresh) = (until, until <= value.stamp().fresh_until);
            *failing |= failed;
        }
    }
}
