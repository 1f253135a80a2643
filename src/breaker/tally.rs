//! Decides when failures are too many. A success costs it nothing: each failure notes how many
//! successes there have been, which places it among the calls.

use std::collections::VecDeque;

use super::Settings;

/// So many failures among the last so many calls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FailureRate {
    pub(super) failures: u32,
    calls: u32,
}

impl FailureRate {
    pub(crate) fn new(share: f64, calls: u32) -> Self {
        // 0.07 × 100 comes out a hair over 7.
        let failures = (share * f64::from(calls) - 1e-9).ceil() as u32;
        Self { failures: failures.clamp(1, calls), calls }
    }
}

/// Events with no success between them.
#[derive(Debug, Default)]
pub(super) struct Streak {
    length: u32,
    successes_at_last: u64,
}

impl Streak {
    /// Adds one that came after `successes` in all, and gives the length.
    pub(super) fn extend(&mut self, successes: u64) -> u32 {
        self.length = if successes == self.successes_at_last { self.length.saturating_add(1) } else { 1 };
        self.successes_at_last = successes;
        self.length
    }
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    streak: Streak,
    /// For each failure in the window, the successes before it.
    window: VecDeque<u64>,
}

impl Tally {
    /// Adds a failure that came after `successes` in all, and says whether it is one too many.
    pub(super) fn fail(&mut self, successes: u64, settings: &Settings) -> bool {
        let in_a_row = self.streak.extend(successes);
        settings.consecutive_failures.is_some_and(|limit| in_a_row >= limit)
            || settings.failure_rate.is_some_and(|rate| self.slide(successes, rate.calls) >= rate.failures as usize)
    }

    /// Gives the failures among the last `calls`.
    fn slide(&mut self, successes: u64, calls: u32) -> usize {
        self.window.push_back(successes);
        while self.window.front().is_some_and(|first| successes - first + self.window.len() as u64 > calls.into()) {
            self.window.pop_front();
        }
        self.window.len()
    }
}
