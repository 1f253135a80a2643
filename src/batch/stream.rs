//! Whether more keys are about to come, although the origin has no batch just now.

use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::clock::Time;

/// A pause this long ends a stream of keys.
const GAP: Duration = Duration::from_millis(1);
/// A flood may go on after a pause this long, in which its thread was off the CPU.
const HICCUP: Duration = Duration::from_millis(20);
/// So many batches back to back are a flood, or one caller in a loop. Only a trial wait can tell.
const RUN: u32 = 4;
/// Keeps the trials' share of a looping caller's time below a hundredth.
const BETWEEN_TRIALS: Duration = Duration::from_millis(250);

pub(super) struct Stream {
    until: Time,
    last_left: Time,
    last_filled: Time,
    /// How many batches have left back to back.
    run: u32,
    next_trial: Time,
}

impl Stream {
    pub(super) fn new() -> Self {
        let never = Time::LONG_AGO;
        Self { until: never, last_left: never, last_filled: never, run: 0, next_trial: never }
    }

    /// Until when another key is expected.
    pub(super) fn until(&self) -> Time {
        self.until
    }

    /// A key that comes while the origin is `busy` was not waiting for its answer, so more may follow.
    pub(super) fn key_came(&mut self, now: Time, busy: bool) {
        if busy || now < self.until || (self.suspects_flood(now) && batches_overtake_callers()) {
            self.until = now + GAP;
        }
    }

    pub(super) fn batch_left(&mut self, now: Time) {
        self.run = if now < self.last_left + GAP { self.run.saturating_add(1) } else { 1 };
        self.last_left = now;
    }

    pub(super) fn batch_filled(&mut self, now: Time) {
        self.last_filled = now;
        self.next_trial = now;
    }

    fn suspects_flood(&mut self, now: Time) -> bool {
        let trial = self.run >= RUN && now < self.last_left + GAP && now >= self.next_trial;
        if trial {
            self.next_trial = now + BETWEEN_TRIALS;
        }
        trial || now < self.last_filled + HICCUP
    }
}

/// On a single thread, a batch that yields has let every caller that is ready join it.
fn batches_overtake_callers() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() != RuntimeFlavor::CurrentThread)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the keys that come at `micros` wait, when the origin answers each before the next.
    fn waiters(stream: &mut Stream, start: Time, micros: impl Iterator<Item = u64>) -> Vec<u64> {
        let waits = |&micros: &u64| {
            let now = start + Duration::from_micros(micros);
            stream.key_came(now, false);
            let waits = now < stream.until();
            stream.batch_left(now.max(stream.until()));
            waits
        };
        micros.filter(waits).collect()
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_flood_that_the_origin_keeps_up_with_is_gathered_from_its_fifth_key() {
        assert_eq!(waiters(&mut Stream::new(), Time::now(), 0..8), [4, 5, 6, 7]);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_flood_is_gathered_again_after_a_hiccup_but_a_later_key_is_alone() {
        let (mut stream, start) = (Stream::new(), Time::now());
        stream.batch_filled(start);
        assert_eq!(waiters(&mut stream, start, [10_000, 30_000].into_iter()), [10_000]);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_caller_in_a_loop_waits_four_times_a_second_and_spaced_keys_never() {
        let (mut stream, start) = (Stream::new(), Time::now());
        let mut waits = 0;
        let mut now = start;
        while now < start + Duration::from_secs(1) {
            waits += waiters(&mut stream, now, 0..1).len();
            now = now.max(stream.until()) + Duration::from_micros(100);
        }
        assert_eq!(waits, 4);
        assert!(waiters(&mut Stream::new(), start, (0..1_000_000).step_by(1_000)).is_empty());
    }

    #[tokio::test]
    async fn on_a_single_thread_nothing_is_suspected() {
        assert!(waiters(&mut Stream::new(), Time::now(), 0..8).is_empty());
    }
}
