//! The way in for live calls while nobody waits. It takes no lock.

use super::budget::{Budget, Class, Usage};
use crate::clock::{AtomicTime, Time};
use crate::sync::atomic::AtomicUsize;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// While it is closed the line has the usage, and these stand in for it: no token ever, and no slot.
const CLOSED: Usage = Usage { full_at: Time::NEVER, in_flight: usize::MAX };

pub(super) struct Express {
    full_at: AtomicTime,
    in_flight: AtomicUsize,
}

impl Express {
    pub(super) fn new() -> Self {
        Self { full_at: AtomicTime::new(Time::LONG_AGO), in_flight: AtomicUsize::new(0) }
    }

    #[inline]
    pub(super) fn take_token(&self, budget: &Budget, now: Time) -> bool {
        loop {
            let full_at = self.full_at.get();
            if full_at == CLOSED.full_at || now < budget.token_at(full_at, Class::Live) {
                return false;
            }
            if self.full_at.replace(full_at, budget.spend(full_at, now)) {
                return true;
            }
        }
    }

    #[inline]
    pub(super) fn take_slot(&self, budget: &Budget) -> bool {
        let one_more = |taken| budget.has_slot(taken, Class::Live).then(|| taken + 1);
        self.in_flight.fetch_update(AcqRel, Acquire, one_more).is_ok()
    }

    /// False if it is closed, so that the slot must go back to the line.
    #[inline]
    pub(super) fn free_slot(&self) -> bool {
        self.in_flight.fetch_update(AcqRel, Acquire, |taken| (taken != CLOSED.in_flight).then(|| taken - 1)).is_ok()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.full_at.get() == CLOSED.full_at
    }

    /// Gives up the usage, unless it is closed already. Only the holder of the line closes and opens it.
    pub(super) fn close(&self) -> Option<Usage> {
        loop {
            let full_at = self.full_at.get();
            if full_at == CLOSED.full_at {
                return None;
            }
            if self.full_at.replace(full_at, CLOSED.full_at) {
                return Some(Usage { full_at, in_flight: self.in_flight.swap(CLOSED.in_flight, AcqRel) });
            }
        }
    }

    pub(super) fn open(&self, usage: Usage) {
        self.in_flight.store(usage.in_flight, Release);
        self.full_at.set(usage.full_at);
    }
}
