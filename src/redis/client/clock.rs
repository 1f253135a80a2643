//! Redis's time, in which stored deadlines are written, so that no host's wall clock matters.

use std::time::Duration;

use crate::clock::Time;

/// Redis's clock showed `millis` at some local moment from `earliest` to `latest`.
///
/// Both conversions err towards the past, so neither extends a deadline.
#[derive(Clone, Copy, Debug)]
pub(in crate::redis) struct RedisClock {
    millis: u64,
    earliest: Time,
    latest: Time,
}

impl RedisClock {
    /// From the answer to a `TIME`.
    pub(super) fn sample((seconds, micros): (u64, u64), sent: Time, received: Time) -> Self {
        let fraction = Duration::from_micros(micros % 1_000);
        let millis = seconds.saturating_mul(1_000).saturating_add(micros / 1_000);
        Self { millis, earliest: sent - fraction, latest: received - fraction }
    }

    /// Narrows by a new sample, or takes it whole if the clocks have drifted apart.
    pub(super) fn refined(self, sample: Self) -> Self {
        let earliest = sample.earliest.max(self.shift(self.earliest, sample.millis));
        let latest = sample.latest.min(self.shift(self.latest, sample.millis));
        if earliest <= latest { Self { earliest, latest, ..sample } } else { sample }
    }

    pub(in crate::redis) fn uncertainty(&self) -> Duration {
        self.latest.since(self.earliest)
    }

    pub(in crate::redis) fn local(&self, millis: u64) -> Time {
        self.shift(self.earliest, millis)
    }

    /// For leases, which must not end early.
    pub(in crate::redis) fn has_surely_passed(&self, millis: u64, now: Time) -> bool {
        self.shift(self.latest, millis) <= now
    }

    pub(in crate::redis) fn millis(&self, time: Time) -> u64 {
        let (after, before) = (time.since(self.latest), self.latest.since(time));
        (self.millis + after.as_millis() as u64).saturating_sub(before.as_micros().div_ceil(1_000) as u64)
    }

    fn shift(&self, anchor: Time, millis: u64) -> Time {
        let distance = Duration::from_millis(millis.abs_diff(self.millis));
        if millis < self.millis { anchor - distance } else { anchor + distance }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_deadline_never_grows_on_its_way_through_redis() {
        let start = Time::now();
        let clock = RedisClock::sample((1_000, 700), start, start + 3 * MS);
        for deadline in [start - 50 * MS, start, start + MS / 2, start + 10_000 * MS] {
            let back = clock.local(clock.millis(deadline));
            assert!(back <= deadline && deadline.since(back) <= 4 * MS);
        }
    }

    #[test]
    fn a_late_sample_is_outvoted_but_a_step_of_the_clock_is_followed() {
        let start = Time::now();
        let clock = RedisClock::sample((1_000, 0), start, start + MS);
        let late = clock.refined(RedisClock::sample((1_001, 0), start + 900 * MS, start + 1_500 * MS));
        assert_eq!(late.uncertainty(), MS);
        let stepped = clock.refined(RedisClock::sample((1_301, 0), start + 1_000 * MS, start + 1_001 * MS));
        assert_eq!(stepped.local(1_301_000), start + 1_000 * MS);
    }
}
