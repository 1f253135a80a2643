//! What a key holds, and what a read may do with it.

use bytes::Bytes;

use crate::cached::Outcome;
use crate::clock::Time;
use crate::freshness::{Freshness, Phase};
use crate::redis::client::RedisClock;
use crate::redis::format::{Claim, Header};

pub(super) struct Entry<V> {
    /// `None` if the key does not exist.
    pub(super) raw: Option<Bytes>,
    /// `None` also for bytes that are not of this format.
    pub(super) header: Option<Header>,
    pub(super) clock: RedisClock,
    /// `None` unless it is a value or an absence of this schema version, and decodes.
    pub(super) stored: Option<Stored<V>>,
}

pub(super) struct Stored<V> {
    pub(super) outcome: Outcome<V>,
    pub(super) fresh_until: Time,
    pub(super) policy: Freshness,
}

/// An answer that needs no waiting.
pub(super) struct Reading<V> {
    pub(super) outcome: Outcome<V>,
    pub(super) refresh_due: bool,
}

impl<V> Entry<V> {
    pub(super) fn missing(clock: RedisClock) -> Self {
        Self { raw: None, header: None, clock, stored: None }
    }

    pub(super) fn claim(&self) -> Claim {
        self.header.unwrap_or_default().claim
    }

    /// Tells one fill from the next.
    pub(super) fn version(&self) -> Option<(u64, u64)> {
        self.header.map(|header| (header.content.loaded_at, header.content.fresh_until))
    }

    /// Whether the lease or the backoff is over, or the time to refresh has come.
    pub(super) fn is_due(&self, now: Time) -> bool {
        self.clock.has_surely_passed(self.claim().reload_at, now)
    }

    pub(super) fn is_leased(&self, now: Time) -> bool {
        self.claim().token != 0 && !self.is_due(now)
    }

    pub(super) fn is_fresh(&self, now: Time) -> bool {
        self.stored.as_ref().is_some_and(|stored| now < stored.fresh_until)
    }

    /// `None` if the reader has to wait for a load.
    pub(super) fn read(&self, now: Time) -> Option<Reading<V>> {
        let (outcome, phase) = self.servable(now)?;
        let due = self.is_due(now);
        let waits = phase == Phase::LastResort && (due || !self.claim().failing);
        (!waits).then(|| Reading { refresh_due: due && outcome.is_ok(), outcome })
    }

    /// The answer, if any window still allows serving it.
    pub(super) fn last_resort(&self, now: Time) -> Option<Outcome<V>> {
        self.servable(now).map(|(outcome, _)| outcome)
    }

    fn servable(&self, now: Time) -> Option<(Outcome<V>, Phase)> {
        let Stored { outcome, fresh_until, policy } = self.stored.as_ref()?;
        match (outcome.clone(), policy.phase(*fresh_until, now)) {
            (outcome, Phase::Fresh) => Some((outcome, Phase::Fresh)),
            (Err(_), _) | (_, Phase::Dead) => None,
            (Ok(value), phase) => Some((Ok(value.restamp(|stamp| stamp.stale = true)), phase)),
        }
    }
}
