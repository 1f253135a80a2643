//! The freshness policy of both caches, as plain functions of time.

use std::time::Duration;

use crate::cached::Stamp;
use crate::clock::{Time, nanos};
use crate::{Error, Source};

const DEFAULT_NOT_FOUND_TTL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Freshness {
    pub(crate) ttl: Duration,
    pub(crate) jitter: f64,
    pub(crate) refresh_ahead: f64,
    pub(crate) refresh_backoff: Duration,
    pub(crate) stale_while_revalidate: Duration,
    pub(crate) stale_if_error: Duration,
    pub(crate) not_found_ttl: Duration,
    /// Set for a value with windows of its own: it is stored even if already expired, and kept at
    /// least this long past its TTL, to be revalidated though never served.
    pub(crate) keep_expired: Option<Duration>,
}

/// The deadlines of a value that is being stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Life {
    /// From here on, a read also starts a refresh.
    pub(crate) refresh_at: Time,
    pub(crate) fresh_until: Time,
}

/// What a stored value is good for at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Fresh,
    /// Served as stale while a refresh runs.
    Revalidating,
    /// Served as stale only if loading fails.
    LastResort,
    Dead,
}

impl Freshness {
    pub(crate) fn new(ttl: Duration) -> Self {
        Self {
            ttl,
            jitter: 0.1,
            refresh_ahead: 0.1,
            refresh_backoff: Duration::from_secs(1),
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            not_found_ttl: ttl.min(DEFAULT_NOT_FOUND_TTL),
            keep_expired: None,
        }
    }

    /// The deadlines for storing `value` now, or `None` if it is not to be stored.
    /// `replaced` is the `fresh_until` of the value that it replaces.
    pub(crate) fn life_of(&self, value: &Stamp, replaced: Option<Time>, now: Time) -> Option<Life> {
        // A TTL that the origin set needs jitter too; one that a lower tier set has had it.
        let ttl = match value.source {
            Source::Origin => self.ttl.min(value.fresh_until.since(now)),
            _ => self.ttl,
        };
        let fresh_until = (now + self.jittered(ttl)).min(value.fresh_until);
        let usable_until =
            if value.stale || self.keep_expired.is_some() { self.keep_until(fresh_until) } else { fresh_until };
        if !value.storable || self.ttl.is_zero() || usable_until <= now {
            return None;
        }
        let mut refresh_at = fresh_until - share(fresh_until.since(now), self.refresh_ahead);
        // The tier beneath has nothing newer, and asking it again at once would not change that.
        if value.stale || replaced.is_some_and(|replaced| value.fresh_until <= replaced + SAME_DEADLINE) {
            refresh_at = refresh_at.max(now + self.refresh_backoff);
        }
        Some(Life { refresh_at, fresh_until })
    }

    /// Until when to remember `error`, or `None` if it is not an absence or is not to be stored.
    pub(crate) fn absence_until(&self, error: &Error, now: Time) -> Option<Time> {
        let until = error.absent_until()?.min(now + self.jittered(self.not_found_ttl));
        (now < until).then_some(until)
    }

    pub(crate) fn phase(&self, fresh_until: Time, now: Time) -> Phase {
        if now < fresh_until {
            Phase::Fresh
        } else if now < fresh_until + self.stale_while_revalidate {
            Phase::Revalidating
        } else if now < fresh_until + self.stale_if_error {
            Phase::LastResort
        } else {
            Phase::Dead
        }
    }

    /// When a value is of no more use.
    pub(crate) fn keep_until(&self, fresh_until: Time) -> Time {
        fresh_until + self.stale_window().max(self.keep_expired.unwrap_or_default())
    }

    pub(crate) fn stale_window(&self) -> Duration {
        self.stale_while_revalidate.max(self.stale_if_error)
    }

    fn jittered(&self, ttl: Duration) -> Duration {
        ttl.saturating_sub(share(ttl, self.jitter * fastrand::f64()))
    }
}

/// Unlike `Duration::mul_f64`, it is quick and saturates.
fn share(whole: Duration, fraction: f64) -> Duration {
    Duration::from_nanos((nanos(whole) as f64 * fraction) as u64)
}

/// One deadline read twice from Redis can differ by this much, as the clock offset is resampled.
const SAME_DEADLINE: Duration = Duration::from_millis(5);

#[track_caller]
pub(crate) fn fraction(setting: &str, value: f64) -> f64 {
    assert!((0.0..1.0).contains(&value), "{setting} must be at least 0.0 and below 1.0, not {value}");
    value
}

/// The setters of a cache layer that has `fn with_freshness(self, impl FnOnce(&mut Freshness)) -> Self`.
macro_rules! freshness_setters {
    () => {
        /// Shortens each value's TTL by a random share of up to this fraction, so that values
        /// loaded together do not expire together. Default 0.1; 0.0 is off.
        ///
        /// # Panics
        /// Unless `fraction` is at least 0.0 and below 1.0.
        #[must_use]
        #[track_caller]
        pub fn jitter(self, fraction: f64) -> Self {
            let fraction = $crate::freshness::fraction("jitter", fraction);
            self.with_freshness(|policy| policy.jitter = fraction)
        }

        /// Reloads a value in the background when it is read in this last fraction of its TTL, so
        /// that a busy key never expires. Default 0.1; 0.0 is off.
        ///
        /// # Panics
        /// Unless `fraction` is at least 0.0 and below 1.0.
        #[must_use]
        #[track_caller]
        pub fn refresh_ahead(self, fraction: f64) -> Self {
            let fraction = $crate::freshness::fraction("refresh_ahead", fraction);
            self.with_freshness(|policy| policy.refresh_ahead = fraction)
        }

        /// How long a stored key is left alone after a reload that failed or brought nothing
        /// newer. Default 1 s.
        #[must_use]
        pub fn refresh_backoff(self, pause: std::time::Duration) -> Self {
            self.with_freshness(|policy| policy.refresh_backoff = pause)
        }

        /// For this long after its TTL, answers with the old value, marked stale, while one refresh
        /// runs in the background. `Duration::MAX` is without end. Off by default.
        #[must_use]
        pub fn stale_while_revalidate(self, window: std::time::Duration) -> Self {
            self.with_freshness(|policy| policy.stale_while_revalidate = window)
        }

        /// For this long after its TTL, answers with the old value, marked stale, if loading fails,
        /// times out or is refused by the breaker or the limiter. Off by default.
        #[must_use]
        pub fn stale_if_error(self, window: std::time::Duration) -> Self {
            self.with_freshness(|policy| policy.stale_if_error = window)
        }

        /// How long to remember that a key does not exist. Default 5 s, or the TTL if that is
        /// shorter; zero is off.
        #[must_use]
        pub fn not_found_ttl(self, ttl: std::time::Duration) -> Self {
            self.with_freshness(|policy| policy.not_found_ttl = ttl)
        }
    };
}
pub(crate) use freshness_setters;
