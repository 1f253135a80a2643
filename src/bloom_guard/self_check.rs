//! The allowance of refused keys that go through all the same.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::{AtomicTime, Clock, Time};
use crate::sync::Mutex;

const DEFAULT_PER_SECOND: u32 = 10;

pub(super) struct Allowance {
    per_second: AtomicU32,
    /// Lets a flood be refused without the lock.
    spent_until: AtomicTime,
    second: Mutex<Option<Second>>,
    clock: Clock,
}

struct Second {
    ends: Time,
    taken: u32,
}

impl Allowance {
    pub(super) fn new() -> Self {
        Self {
            per_second: DEFAULT_PER_SECOND.into(),
            spent_until: AtomicTime::new(Time::LONG_AGO),
            second: Mutex::new(None),
            clock: Clock::default(),
        }
    }

    pub(super) fn set(&self, per_second: u32) {
        self.per_second.store(per_second, Relaxed);
    }

    pub(super) fn take(&self) -> bool {
        let per_second = self.per_second.load(Relaxed);
        if per_second == 0 || self.clock.is_before(self.spent_until.get()) {
            return false;
        }
        let now = Time::now();
        let mut current = self.second.lock();
        current.take_if(|second| second.ends <= now);
        let second = current.get_or_insert(Second { ends: now + Duration::from_secs(1), taken: 0 });
        if second.taken >= per_second {
            self.spent_until.set(second.ends);
            return false;
        }
        second.taken += 1;
        true
    }
}
