//! The token bucket's arithmetic. A bucket's whole state is the time at which it is full again.

use std::time::Duration;

use crate::clock::Time;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) per_second: u32,
    pub(super) burst: u32,
    pub(super) max_wait: Duration,
    pub(super) max_queue: usize,
    pub(super) max_in_flight: Option<usize>,
}

/// Who is asking. It indexes whatever is kept for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Live,
    Background,
}

impl Class {
    #[inline]
    pub(super) fn of(is_live: bool) -> Self {
        if is_live { Self::Live } else { Self::Background }
    }
}

/// How much of a [`Budget`] is in use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    pub(super) full_at: Time,
    pub(super) in_flight: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    /// The time in which one token is earned.
    pub(super) interval: Duration,
    /// How far from full the bucket may be when a call takes a token.
    slack: [Duration; 2],
    slots: [usize; 2],
    pub(super) caps_in_flight: bool,
}

impl Budget {
    pub(super) fn new(settings: &Settings) -> Self {
        let interval = Duration::from_nanos(1_000_000_000_u64.div_ceil(settings.per_second.into()));
        let spare = settings.burst - 1;
        let slots = settings.max_in_flight.unwrap_or(usize::MAX);
        Self {
            interval,
            slack: [interval * spare, interval * (spare / 2)],
            slots: [slots, (slots - slots.div_ceil(10)).max(1)],
            caps_in_flight: settings.max_in_flight.is_some(),
        }
    }

    /// From when the bucket has a token for `class`.
    #[inline]
    pub(super) fn token_at(&self, full_at: Time, class: Class) -> Time {
        full_at - self.slack[class as usize]
    }

    /// The bucket with one token less.
    #[inline]
    pub(super) fn spend(&self, full_at: Time, now: Time) -> Time {
        full_at.max(now) + self.interval
    }

    /// A bucket of one token has no part that background work could leave for live calls.
    pub(super) fn has_reserve(&self) -> bool {
        self.slack[Class::Background as usize] < self.slack[Class::Live as usize]
    }

    #[inline]
    pub(super) fn has_slot(&self, in_flight: usize, class: Class) -> bool {
        in_flight < self.slots[class as usize]
    }
}
