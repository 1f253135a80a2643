//! Decides which values stay: a window of newcomers, in front of a main region on moka.
//!
//! A key that leaves the window enters the main region only if it is read more often than the keys
//! that region drops, as in W-TinyLFU. The border between the two moves toward whichever side's
//! recent evictions are asked for again, so the policy suits traffic ruled by recency and by
//! frequency alike. Keys that are read once never reach moka, which keeps a miss cheap.

mod history;
mod main_region;
mod queue;

use self::history::{History, Side};
use self::main_region::MainRegion;
pub(super) use self::queue::Queue;
use crate::clock::Time;

const WINDOW_SHARE_AT_START: f64 = 0.05;
const WINDOW_SHARE_MIN: f64 = 0.01;
const WINDOW_SHARE_MAX: f64 = 0.95;
/// How far one regretted eviction moves the border, as a share and at most in entries.
const BORDER_STEP: f64 = 0.002;
const BORDER_STEP_ENTRIES: f64 = 20.0;
/// A tick lasts for this fraction of the entries in new keys. It is how finely recency is known.
const TICKS_PER_TURNOVER: usize = 16;
/// Bounds the work of one insert into a window that is full of busy keys.
const MAX_PROMOTIONS: usize = 64;

/// An entry, as the policy knows it.
pub(crate) struct Ticket {
    pub(super) weight: u64,
    pub(super) keep_until: Time,
    /// Whether it has been read since it was loaded.
    pub(super) read: bool,
}

/// Keys go by their 64-bit hash, which is never zero.
pub(super) struct Policy {
    capacity: u64,
    /// Takes whatever room the main region does not use.
    window: Queue,
    window_share: f64,
    main: MainRegion,
    history: History,
    last_victim: u64,
    tick: u8,
    new_keys_this_tick: usize,
}

impl Policy {
    pub(super) fn new(capacity: u64) -> Self {
        Self {
            // Leaves room to add two weights.
            capacity: capacity.min(u64::MAX / 2),
            window: Queue::new(),
            window_share: WINDOW_SHARE_AT_START,
            main: MainRegion::new(capacity),
            history: History::for_entries(0),
            last_victim: 0,
            tick: 0,
            new_keys_this_tick: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.window.len() + self.main.len()
    }

    pub(super) fn touch(&mut self, hash: u64) {
        self.history.count_use(hash);
        if !self.window.touch(hash) {
            self.main.touch(hash);
        }
    }

    pub(super) fn tick(&self) -> u8 {
        self.tick
    }

    pub(super) fn remove(&mut self, hash: u64) {
        if !self.window.remove(hash) {
            self.main.remove(hash);
        }
    }

    /// Adds an entry, and hands to `evict` all that must go.
    pub(super) fn add(&mut self, hash: u64, ticket: Ticket, now: Time, evict: &mut impl FnMut(u64)) {
        self.history.count_use(hash);
        self.window.push(hash, ticket, now, evict);
        self.learn_from_miss(hash, evict);
        self.make_room(evict);
    }

    /// Like [`add`](Self::add), for a key that is here. One in the main region stays there.
    pub(super) fn replace(&mut self, hash: u64, ticket: Ticket, now: Time, evict: &mut impl FnMut(u64)) {
        let Some(old_weight) = self.main.touch(hash) else { return self.add(hash, ticket, now, evict) };
        self.history.count_use(hash);
        if old_weight != ticket.weight {
            self.main.remove(hash);
            self.main.add(hash, ticket.weight);
            self.shrink_main(evict);
            self.make_room(evict);
        }
    }

    fn learn_from_miss(&mut self, hash: u64, evict: &mut impl FnMut(u64)) {
        let entries = self.len();
        self.new_keys_this_tick += 1;
        if self.new_keys_this_tick > entries / TICKS_PER_TURNOVER {
            (self.tick, self.new_keys_this_tick) = (self.tick.wrapping_add(1), 0);
        }
        // History costs memory, so it starts when eviction draws near and is sized by what is there.
        if self.weight() > self.capacity / 2 && entries > self.history.entries().saturating_mul(2) {
            let entries_when_full = entries as f64 * self.capacity as f64 / self.weight() as f64;
            self.history = History::for_entries(entries_when_full as usize);
            self.window.hashes().for_each(|hash| self.history.count_use(hash));
        }
        let step = BORDER_STEP.min(BORDER_STEP_ENTRIES / entries.max(1) as f64);
        let step = match self.history.take_regret(hash) {
            Some(Side::Window) => step,
            Some(Side::Main) => -step,
            None => 0.0,
        };
        self.window_share = (self.window_share + step).clamp(WINDOW_SHARE_MIN, WINDOW_SHARE_MAX);
        if self.main.weight() > self.main_room() {
            self.shrink_main(evict);
        }
    }

    fn make_room(&mut self, evict: &mut impl FnMut(u64)) {
        let mut promotions = 0;
        while self.weight() > self.capacity
            && let Some((hash, candidate)) = self.window.pop()
        {
            let has_room = self.main.weight() + candidate.weight <= self.main_room();
            let rival = if has_room { 0 } else { self.history.frequency(self.last_victim) };
            // A lead of one is chance, and would make a loop over too many keys evict itself.
            let frequency = self.history.frequency(hash);
            if frequency > rival + 1 && promotions < MAX_PROMOTIONS {
                promotions += 1;
                self.main.add(hash, candidate.weight);
                self.shrink_main(evict);
            } else {
                // A key that keeps coming back, but not while it is in the window, needs the other side.
                let side = if frequency > 1 && !candidate.read { Side::Main } else { Side::Window };
                self.history.remember(hash, side);
                evict(hash);
            }
        }
    }

    fn shrink_main(&mut self, evict: &mut impl FnMut(u64)) {
        for (hash, _) in self.main.shrink_to(self.main_room()) {
            self.last_victim = hash;
            self.history.remember(hash, Side::Main);
            evict(hash);
        }
    }

    fn main_room(&self) -> u64 {
        self.capacity.saturating_sub((self.capacity as f64 * self.window_share).ceil() as u64)
    }

    fn weight(&self) -> u64 {
        self.window.weight() + self.main.weight()
    }
}
