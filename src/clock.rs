//! The one clock. It is tokio's, so `tokio::time::pause` drives it.

use std::ops::{Add, Sub};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;

use crate::sync::atomic::{AtomicI64, Ordering::Relaxed};

static EPOCH: LazyLock<Epoch> = LazyLock::new(|| {
    let read = |_| {
        // The kernel's first, so that its readings err on the late side.
        let epoch = Epoch { coarse: coarse::origin(), instant: std::time::Instant::now().into() };
        (coarse::origin() - epoch.coarse, epoch)
    };
    // The thread may be preempted between the two.
    (0..4).map(read).min_by_key(|(took, _)| *took).expect("four readings").1
});

struct Epoch {
    coarse: i64,
    instant: Instant,
}

/// A moment, in nanoseconds from the process's epoch. Arithmetic saturates at [`Time::NEVER`].
///
/// Signed, because a paused runtime's clock can stand before the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(i64);

impl Time {
    pub(crate) const NEVER: Self = Self(i64::MAX);
    /// Before any runtime's clock, paused or not.
    pub(crate) const LONG_AGO: Self = Self(i64::MIN / 2);

    pub(crate) fn now() -> Self {
        Instant::now().into()
    }

    /// The time from `earlier` to `self`, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// The same moment for tokio's timers.
    pub(crate) fn instant(self) -> Instant {
        let offset = Duration::from_nanos(self.0.unsigned_abs());
        if self.0 < 0 { EPOCH.instant - offset } else { EPOCH.instant + offset }
    }
}

#[inline]
fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl From<Instant> for Time {
    fn from(instant: Instant) -> Self {
        match instant.checked_duration_since(EPOCH.instant) {
            Some(after) => Self(nanos(after)),
            None => Self(-nanos(EPOCH.instant - instant)),
        }
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

/// A [`Time`] that readers share without a lock.
#[derive(Debug)]
pub(crate) struct AtomicTime(AtomicI64);

impl AtomicTime {
    pub(crate) fn new(time: Time) -> Self {
        Self(AtomicI64::new(time.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Time {
        Time(self.0.load(Relaxed))
    }

    pub(crate) fn set(&self, time: Time) {
        self.0.store(time.0, Relaxed);
    }

    /// Sets `new` if the time is still `current`, and says whether it did.
    #[inline]
    pub(crate) fn replace(&self, current: Time, new: Time) -> bool {
        self.0.compare_exchange(current.0, new.0, Relaxed, Relaxed).is_ok()
    }
}

/// Answers "is this deadline still ahead?" for less than a precise reading costs.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    /// What turns a coarse reading into a [`Time`], if it may be used. That is settled by the first
    /// runtime seen: tokio can pause only a current-thread one.
    coarse_epoch: OnceLock<Option<i64>>,
}

impl Clock {
    /// Exactly `Time::now() < deadline`.
    #[inline]
    pub(crate) fn is_before(&self, deadline: Time) -> bool {
        if let Some(Some(epoch)) = self.coarse_epoch.get()
            && coarse::latest().is_some_and(|latest| latest - epoch < deadline.0)
        {
            return true;
        }
        self.now() < deadline
    }

    /// [`now`](Self::now) for a quarter less, read straight from the kernel where tokio's clock cannot be
    /// paused. It may run ahead by the instant between the epoch's two readings.
    #[inline]
    pub(crate) fn quick_now(&self) -> Time {
        match self.coarse_epoch.get() {
            Some(Some(epoch)) if cfg!(target_os = "linux") => Time(coarse::origin() - epoch),
            _ => self.now(),
        }
    }

    pub(crate) fn now(&self) -> Time {
        if self.coarse_epoch.get().is_none()
            && let Ok(runtime) = Handle::try_current()
        {
            let pausable = runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
            self.coarse_epoch.get_or_init(|| (!pausable).then_some(EPOCH.coarse));
        }
        Time::now()
    }
}

#[cfg(target_os = "linux")]
mod coarse {
    use rustix::time::{ClockId, clock_gettime};

    /// The coarse clock trails the true one by a kernel tick, 10 ms at most. This allows for ten.
    const MAX_LAG: i64 = 100_000_000;

    #[inline]
    fn read(clock: ClockId) -> i64 {
        let time = clock_gettime(clock);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }

    #[inline]
    pub(super) fn origin() -> i64 {
        read(ClockId::Monotonic)
    }

    /// A reading that the true time has not reached.
    #[inline]
    pub(super) fn latest() -> Option<i64> {
        Some(read(ClockId::MonotonicCoarse) + MAX_LAG)
    }
}

#[cfg(not(target_os = "linux"))]
mod coarse {
    pub(super) fn origin() -> i64 {
        0
    }

    pub(super) fn latest() -> Option<i64> {
        None
    }
}
