//! How long a response may be reused, as it said itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::freshness::Freshness;

/// How long an expired response with a validator is kept, so that a 304 can renew it.
const KEEP_FOR_REVALIDATION: Duration = Duration::from_secs(60 * 60);

/// Each `None` leaves that time to the settings of the caches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// Its age when it arrived.
    pub(crate) initial_age: Duration,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
    pub(crate) has_validator: bool,
    /// Whether it may answer a request with `Authorization` (RFC 9111 §3.5).
    pub(crate) despite_authorization: bool,
}

impl Terms {
    /// What was left of its lifetime when it arrived.
    #[inline]
    pub(super) fn ttl(&self) -> Duration {
        self.lifetime.map_or(Duration::MAX, |lifetime| lifetime.saturating_sub(self.initial_age))
    }

    /// A cache's `policy` as it applies to this response.
    pub(super) fn tailor(&self, policy: Freshness) -> Freshness {
        let window = |own: Option<Duration>, configured| self.left_of(own.unwrap_or(configured));
        Freshness {
            stale_while_revalidate: window(self.stale_while_revalidate, policy.stale_while_revalidate),
            stale_if_error: window(self.stale_if_error, policy.stale_if_error),
            keep_expired: Some(if self.has_validator { KEEP_FOR_REVALIDATION } else { Duration::ZERO }),
            ..policy
        }
    }

    pub(crate) fn is_worth_storing(&self) -> bool {
        self.is_reusable() || self.has_validator || self.covers_error(self.initial_age)
    }

    /// Whether a waiter may have it as it arrives, though nobody asked the origin on its behalf.
    #[inline]
    pub(super) fn is_reusable(&self) -> bool {
        !self.ttl().is_zero() || self.stale_while_revalidate.is_some_and(|window| !self.left_of(window).is_zero())
    }

    /// What was left of a stale `window` when it arrived.
    fn left_of(&self, window: Duration) -> Duration {
        window.saturating_sub(self.initial_age.saturating_sub(self.lifetime.unwrap_or(Duration::MAX)))
    }

    /// Whether it may be served at `age` by a cache that finds it stale.
    pub(super) fn allows_stale(&self, age: Duration) -> bool {
        let longest = self.stale_while_revalidate.zip(self.stale_if_error).map(|(one, other)| one.max(other));
        self.lifetime.zip(longest).is_none_or(|(lifetime, window)| age < lifetime.saturating_add(window))
    }

    /// Whether it asked to stand in for an error at `age`.
    pub(crate) fn covers_error(&self, age: Duration) -> bool {
        self.stale_if_error.zip(self.lifetime).is_some_and(|(window, lifetime)| age < lifetime.saturating_add(window))
    }
}
