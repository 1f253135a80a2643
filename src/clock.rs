//! The one clock. It is tokio's, so `tokio::time::pause` drives it.

use std::ops::{Add, Sub};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::time::Instant;

use crate::sync::atomic::{AtomicI64, Ordering::Relaxed};

static EPOCH: LazyLock<Epoch> = LazyLock::new(|| {
    let read = |_| {
        // The kernel's first, so that its readings err on the late side.
        let epoch = Epoch { kernel: kernel::now(), instant: std::time::Instant::now().into() };
        (kernel::now() - epoch.kernel, epoch)
    };
    // The thread may be preempted between the two.
    (0..4).map(read).min_by_key(|(took, _)| *took).expect("four readings").1
});

struct Epoch {
    kernel: i64,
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
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// The same moment for tokio's timers.
    pub(crate) fn instant(self) -> Instant {
        let offset = Duration::from_nanos(self.0.unsigned_abs());
        if self.0 < 0 { EPOCH.instant - offset } else { EPOCH.instant + offset }
    }
}

/// Saturates, at 292 years.
#[inline]
pub(crate) fn nanos(duration: Duration) -> i64 {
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
///
/// It reads the kernel's clocks directly once it knows that tokio's cannot be paused.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    /// The kernel's reading at the epoch, or zero while its clocks may not be used.
    kernel_epoch: std::sync::atomic::AtomicI64,
    /// Settled by the first runtime seen.
    settled: OnceLock<()>,
}

impl Clock {
    /// Exactly `Time::now() < deadline`.
    #[inline(always)]
    pub(crate) fn is_before(&self, deadline: Time) -> bool {
        let epoch = self.kernel_epoch.load(Relaxed);
        (epoch != 0 && kernel::not_yet() - epoch < deadline.0) || self.now() < deadline
    }

    /// `Time::now()`, but it may run ahead by the instant between the epoch's two readings.
    pub(crate) fn now(&self) -> Time {
        match self.kernel_epoch.load(Relaxed) {
            0 => self.settle(),
            epoch => Time(kernel::now() - epoch),
        }
    }

    fn settle(&self) -> Time {
        if self.settled.get().is_none()
            && let Some(pausable) = tokio_can_pause()
        {
            self.settled.get_or_init(|| self.kernel_epoch.store(if pausable { 0 } else { EPOCH.kernel }, Relaxed));
        }
        Time::now()
    }
}

/// tokio can pause only a current-thread runtime, and only if it was built with its `test-util` feature.
/// `None` if that depends on a runtime that is yet to come.
fn tokio_can_pause() -> Option<bool> {
    /// Its method is found only if the feature has not given the builder one of that name.
    #[allow(dead_code)]
    trait WithoutTestUtil {
        fn start_paused(&mut self, _: bool) {}
    }
    impl WithoutTestUtil for Builder {}

    fn gives_nothing<'a, T>(_: impl FnOnce(&'a mut Builder) -> T) -> bool {
        size_of::<T>() == 0
    }

    if gives_nothing(|builder| builder.start_paused(false)) {
        return Some(false);
    }
    Some(Handle::try_current().ok()?.runtime_flavor() == RuntimeFlavor::CurrentThread)
}

#[cfg(target_os = "linux")]
mod kernel {
    use rustix::time::{ClockId, clock_gettime};

    /// The coarse clock trails the true one by a kernel tick, 10 ms at most. This allows for ten.
    const MAX_LAG: i64 = 100_000_000;

    #[inline]
    fn read(clock: ClockId) -> i64 {
        let time = clock_gettime(clock);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }

    #[inline]
    pub(super) fn now() -> i64 {
        read(ClockId::Monotonic)
    }

    /// A reading that the true time has not reached.
    #[inline]
    pub(super) fn not_yet() -> i64 {
        read(ClockId::MonotonicCoarse) + MAX_LAG
    }
}

/// An epoch of zero keeps [`Clock`] on tokio's.
#[cfg(not(target_os = "linux"))]
mod kernel {
    pub(super) use now as not_yet;

    pub(super) fn now() -> i64 {
        0
    }
}
