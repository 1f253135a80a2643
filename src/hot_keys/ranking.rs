//! The sliding window: who was read how often, and who is hot. Time is in ticks from the start.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;

use super::ring::Ring;
use super::tally::Id;

pub(super) const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_SECOND: usize = 4;
const SLICES_PER_WINDOW: usize = 10;
pub(super) const MAX_TRACKED: usize = 16_384;
const MAX_HOT: usize = 4096;
/// Fewer reads are a large share only of an idle service.
const FEWEST_FOR_A_SHARE: u64 = 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Threshold {
    PerSecond(u64),
    Share(f64),
}

impl Threshold {
    /// Whether `reads` out of `total` in one second make a key hot.
    pub(super) fn is_reached(self, reads: u64, total: u64) -> bool {
        match self {
            Self::PerSecond(rate) => reads >= rate,
            Self::Share(share) => reads >= FEWEST_FOR_A_SHARE && reads as f64 >= share * total as f64,
        }
    }
}

/// The window moves a slice at a time, and is its whole slices plus the one under way.
#[derive(Clone, Copy)]
struct Window {
    ticks: u64,
    ticks_per_slice: u64,
}

impl Window {
    fn slice(self, tick: u64) -> u64 {
        tick / self.ticks_per_slice
    }

    fn oldest_slice(self, tick: u64) -> u64 {
        self.slice(tick.saturating_sub(self.ticks))
    }
}

#[derive(Clone, Copy)]
struct Reads {
    by_tick: Ring<TICKS_PER_SECOND>,
    by_slice: Ring<{ SLICES_PER_WINDOW + 1 }>,
}

impl Reads {
    const NONE: Self = Self { by_tick: Ring::EMPTY, by_slice: Ring::EMPTY };

    fn add(&mut self, window: Window, tick: u64, count: u32) {
        self.by_tick.add(tick, count);
        self.by_slice.add(window.slice(tick), count);
    }

    fn in_second(&self, tick: u64) -> u64 {
        self.by_tick.sum_from((tick + 1).saturating_sub(TICKS_PER_SECOND as u64))
    }

    fn in_window(&self, window: Window, tick: u64) -> u64 {
        self.by_slice.sum_from(window.oldest_slice(tick))
    }
}

pub(super) struct Ranking {
    window: Window,
    tick: u64,
    keys: HashMap<Id, Reads>,
    total: Reads,
    /// With the tick at which each cools.
    hot: HashMap<Id, u64>,
}

pub(super) fn ticks(time: Duration) -> u64 {
    (time.as_nanos() / TICK.as_nanos()) as u64
}

impl Ranking {
    pub(super) fn new(window: Duration) -> Self {
        let ticks = ticks(window);
        let window = Window { ticks, ticks_per_slice: ticks.div_ceil(SLICES_PER_WINDOW as u64) };
        Self { window, tick: 0, keys: HashMap::default(), total: Reads::NONE, hot: HashMap::default() }
    }

    /// Adds to the current tick.
    pub(super) fn add(&mut self, id: Id, count: u32) {
        if self.keys.len() >= MAX_TRACKED {
            self.make_room();
        }
        self.keys.entry(id).or_insert(Reads::NONE).add(self.window, self.tick, count);
    }

    /// Keeps the hot keys, the busiest of the window, and the busiest of the last second, which are
    /// new and have yet to catch up. That is three quarters at most.
    fn make_room(&mut self) {
        let (window, tick) = (self.window, self.tick);
        let bar = |reads: &dyn Fn(&Reads) -> u64| {
            let mut counts: Vec<_> = self.keys.values().map(|key| Reverse(reads(key))).collect();
            counts.select_nth_unstable(MAX_TRACKED / 4).1.0
        };
        let (window_bar, second_bar) = (bar(&|key| key.in_window(window, tick)), bar(&|key| key.in_second(tick)));
        self.keys.retain(|id, key| {
            key.in_window(window, tick) > window_bar || key.in_second(tick) > second_bar || self.hot.contains_key(id)
        });
    }

    /// Ends the additions to the current tick, which were out of `total` reads.
    pub(super) fn judge(&mut self, total: u64, threshold: Threshold) {
        let (window, tick) = (self.window, self.tick);
        self.total.add(window, tick, total.try_into().unwrap_or(u32::MAX));
        let (second_total, window_total) = (self.total.in_second(tick), self.total.in_window(window, tick));
        // In light traffic a share shows only over the whole window.
        let is_share = matches!(threshold, Threshold::Share(_));
        for (&id, key) in self.keys.iter().filter(|(_, key)| key.by_tick.sum_from(tick) > 0) {
            if threshold.is_reached(key.in_second(tick), second_total)
                || is_share && threshold.is_reached(key.in_window(window, tick), window_total)
            {
                self.hot.insert(id, tick + 1 + window.ticks);
            }
        }
        if self.hot.len() > MAX_HOT {
            for id in self.hot_by_rank().split_off(MAX_HOT) {
                self.hot.remove(&id);
            }
        }
    }

    pub(super) fn slide_to(&mut self, tick: u64) {
        let (window, tick) = (self.window, tick.max(self.tick));
        self.hot.retain(|_, cools_at| tick < *cools_at);
        if window.oldest_slice(tick) != window.oldest_slice(self.tick) {
            self.keys.retain(|_, key| key.in_window(window, tick) > 0);
        }
        self.tick = tick;
    }

    pub(super) fn tracked(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn tracks(&self, id: Id) -> bool {
        self.keys.contains_key(&id)
    }

    pub(super) fn total_in_second(&self) -> u64 {
        self.total.in_second(self.tick)
    }

    /// The hot keys, busiest first.
    pub(super) fn hot_by_rank(&self) -> Vec<Id> {
        let reads = |key: &Reads| (key.in_second(self.tick), key.in_window(self.window, self.tick));
        let mut hot: Vec<_> = self.hot.keys().copied().collect();
        hot.sort_by_cached_key(|id| Reverse(self.keys.get(id).map(reads)));
        hot
    }

    /// All keys with their reads a second, busiest first.
    pub(super) fn rates(&self, since_start: Duration) -> impl Iterator<Item = (Id, f64)> {
        let first_tick = self.window.oldest_slice(self.tick) * self.window.ticks_per_slice;
        let seconds = (since_start.as_secs_f64() - TICK.as_secs_f64() * first_tick as f64).max(1.0);
        let mut reads: Vec<_> =
            self.keys.iter().map(|(&id, key)| (id, key.in_window(self.window, self.tick))).collect();
        reads.sort_unstable_by_key(|&(_, reads)| Reverse(reads));
        reads.into_iter().map(move |(id, reads)| (id, reads as f64 / seconds))
    }
}
