//! Sizes the window: small for traffic ruled by frequency, large for traffic ruled by recency.
//!
//! It starts small, because a window that is too small shows within a few reads, while what a large one
//! has pushed out may not be missed for long. Two signals then move it. A miss on a key that one side has
//! just evicted gives that side more room. That only finds the nearest peak, so the window also grows
//! whenever the cache falls behind a plain LRU, which is simulated on a sample of the keys.

use super::sketch::place;
use super::{Queue, Ticket};
use crate::clock::Time;

const MIN_SHARE: f64 = 0.01;
const MAX_SHARE: f64 = 0.99;
/// How far one regretted eviction moves the border, as a share and at most in entries.
const STEP: f64 = 0.002;
const STEP_ENTRIES: f64 = 20.0;
/// Each side remembers its latest evictions, one for this many entries. Those of the main region take
/// longer to come back.
const ENTRIES_PER_GHOST: [usize; 2] = [20, 4];
/// The size of the simulated LRU.
const SAMPLE_ENTRIES: usize = 500;
/// The steps for each hit that only the LRU had.
const STEPS_WHEN_BEHIND: f64 = 1.5;
/// A lead over the LRU counts up to this many hits for each entry, so that a change in the traffic soon uses it up.
const MAX_LEAD: f64 = 0.3;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Window,
    Main,
}

pub(super) struct Border {
    window_share: f64,
    step: f64,
    /// Hashes lately evicted, by side. A newer one takes the place.
    ghosts: [Vec<u64>; 2],
    /// Holds one key in `sampling`.
    lru: Queue,
    lru_room: u64,
    sampling: u32,
    /// Sampled hits that the cache is ahead of the LRU.
    lead: u32,
    max_lead: u32,
}

impl Border {
    pub(super) fn new(entries: usize, capacity: u64) -> Self {
        let sampling = (entries / SAMPLE_ENTRIES).clamp(1, u32::MAX as usize);
        Self {
            window_share: MIN_SHARE,
            step: STEP.min(STEP_ENTRIES / entries as f64),
            ghosts: ENTRIES_PER_GHOST.map(|share| vec![0; entries / share + 1]),
            lru: Queue::default(),
            lru_room: capacity / sampling as u64,
            sampling: sampling as u32,
            lead: 0,
            max_lead: ((entries / sampling) as f64 * MAX_LEAD) as u32,
        }
    }

    pub(super) fn window_share(&self) -> f64 {
        self.window_share
    }

    pub(super) fn limit_window(&mut self, share: f64) {
        self.window_share = self.window_share.min(share);
    }

    pub(super) fn evicted(&mut self, hash: u64, side: Side) {
        *self.ghost(hash, side) = hash;
    }

    /// For a key that left for no want of room.
    pub(super) fn forget(&mut self, hash: u64) {
        self.lru.remove(hash);
    }

    pub(super) fn hit(&mut self, hash: u64, ticket: Ticket) {
        if self.is_sampled(hash) && self.read_lru(hash, ticket).is_none() {
            self.lead = self.max_lead.min(self.lead + 1);
        }
    }

    pub(super) fn miss(&mut self, hash: u64, ticket: Ticket, now: Time) {
        for (side, steps) in [(Side::Window, 1.0), (Side::Main, -1.0)] {
            if *self.ghost(hash, side) == hash {
                *self.ghost(hash, side) = 0;
                self.grow_window(steps);
            }
        }
        if self.is_sampled(hash) && self.read_lru(hash, ticket).is_some_and(|held| now < held.keep_until) {
            match self.lead.checked_sub(1) {
                Some(lead) => self.lead = lead,
                None => self.grow_window(STEPS_WHEN_BEHIND * f64::from(self.sampling)),
            }
        }
    }

    /// For a key that was here before there was a border.
    pub(super) fn adopt(&mut self, hash: u64, ticket: Ticket) {
        if self.is_sampled(hash) {
            self.read_lru(hash, ticket);
        }
    }

    fn is_sampled(&self, hash: u64) -> bool {
        self.lru_room > 0 && ((hash >> 8) as u32).is_multiple_of(self.sampling)
    }

    /// Gives what the LRU held for the key.
    fn read_lru(&mut self, hash: u64, ticket: Ticket) -> Option<Ticket> {
        let held = self.lru.remove(hash);
        self.lru.push(hash, ticket);
        self.lru.trim_to(self.lru_room, &mut drop);
        held
    }

    fn grow_window(&mut self, steps: f64) {
        self.window_share = (self.window_share + steps * self.step).clamp(MIN_SHARE, MAX_SHARE);
    }

    fn ghost(&mut self, hash: u64, side: Side) -> &mut u64 {
        let ghosts = &mut self.ghosts[side as usize];
        let at = place(hash, ghosts.len());
        &mut ghosts[at]
    }
}
