//! Decides which values stay. It is W-TinyLFU, with a window that sizes itself.
//!
//! A newcomer waits in the window. It then enters the main region only if it is read more often than
//! the key that would have to leave. There it is on probation, and if it is read again it is protected,
//! in moka. Keys that are read once never reach moka, which keeps a miss cheap.

mod admission;
mod border;
mod protected;
mod queue;
mod sketch;

use self::admission::{TypicalWeight, displaces};
use self::border::{Border, Side};
use self::protected::Protected;
pub(super) use self::queue::Queue;
use self::sketch::Sketch;
use crate::clock::Time;

/// Leaves room to add two weights.
const MAX_WEIGHT: u64 = u64::MAX / 2;
/// The most of the main region that is protected.
const PROTECTED_SHARE: f64 = 0.8;
/// A tick lasts for this fraction of the entries in new keys. It is how finely recency is known.
const TICKS_PER_TURNOVER: usize = 16;
/// Bounds the work of one eviction from a region that is full of busy keys.
const MAX_PROMOTIONS: usize = 64;
/// How often the protected region gives up its least recent keys while the cache turns over once: at
/// rest, and while those turn out to be no longer read.
const FADES_PER_TURNOVER: usize = 2;
const FADES_OF_DEAD_KEYS: usize = 128;

/// An entry, as the policy knows it.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    weight: u64,
    keep_until: Time,
    /// Whether it has been read since it joined its queue.
    read: bool,
    was_protected: bool,
}

impl Ticket {
    pub(super) fn new(weight: u64, keep_until: Time) -> Self {
        Self { weight: weight.min(MAX_WEIGHT), keep_until, read: false, was_protected: false }
    }
}

/// Keys go by their 64-bit hash, which is never zero.
pub(super) struct Policy {
    capacity: u64,
    window: Queue,
    probation: Queue,
    protected: Protected,
    sketch: Sketch,
    border: Border,
    typical: TypicalWeight,
    /// The number of entries that the sketch and the border are sized for.
    expected_entries: usize,
    tick: u8,
    new_keys_this_tick: usize,
    new_keys_until_fade: usize,
}

impl Policy {
    pub(super) fn new(capacity: u64) -> Self {
        let capacity = capacity.min(MAX_WEIGHT);
        Self {
            capacity,
            window: Queue::default(),
            probation: Queue::default(),
            protected: Protected::new(capacity),
            sketch: Sketch::new(0),
            border: Border::new(0, 0),
            typical: TypicalWeight::default(),
            expected_entries: 0,
            tick: 0,
            new_keys_this_tick: 0,
            new_keys_until_fade: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.window.len() + self.probation.len() + self.protected.len()
    }

    pub(super) fn tick(&self) -> u8 {
        self.tick
    }

    pub(super) fn touch(&mut self, hash: u64) {
        let ticket = self.window.touch(hash).or_else(|| self.probation.touch(hash));
        if let Some(ticket) = ticket.or_else(|| self.protected.touch(hash)) {
            self.sketch.count_use(hash);
            self.border.hit(hash, ticket);
        }
    }

    pub(super) fn remove(&mut self, hash: u64) {
        if self.window.remove(hash).or_else(|| self.probation.remove(hash)).is_none() {
            self.protected.remove(hash);
        }
        self.border.forget(hash);
    }

    /// Adds a key that is not here, and hands to `evict` all that must go.
    pub(super) fn add(&mut self, hash: u64, ticket: Ticket, now: Time, evict: &mut impl FnMut(u64)) {
        self.window.sweep(now, evict);
        self.probation.sweep(now, evict);
        self.sketch.count_use(hash);
        let main_room = self.main_room();
        self.border.miss(hash, ticket, now);
        self.typical.add(ticket.weight);
        let total = self.weight() + ticket.weight;
        let fits_window = ticket.weight <= self.capacity - main_room;
        if total <= main_room {
            self.probation.push(hash, ticket);
        } else if total <= self.capacity || (fits_window && !self.typical.is_heavy(ticket.weight)) {
            self.window.push(hash, ticket);
        } else if self.sketch.frequency(hash) >= self.typical.reads_to_enter(ticket.weight) {
            self.admit_heavy(hash, ticket, fits_window, evict);
        } else {
            self.border.evicted(hash, Side::Window);
            evict(hash);
        }
        self.make_room(evict);
        self.count_new_key();
    }

    /// Like [`add`](Self::add), for a key that is here. It keeps its standing.
    pub(super) fn replace(&mut self, hash: u64, ticket: Ticket, evict: &mut impl FnMut(u64)) {
        if self.window.remove(hash).is_some() {
            self.window.push(hash, ticket);
        } else if self.probation.remove(hash).is_some() {
            self.probation.push(hash, Ticket { read: true, ..ticket });
        } else {
            self.protected.remove(hash);
            self.protected.push(hash, ticket);
        }
        self.sketch.count_use(hash);
        self.border.hit(hash, ticket);
        self.make_room(evict);
    }

    /// Protects at once a value that cannot wait in the window, in a cache with no room for it.
    fn admit_heavy(&mut self, hash: u64, ticket: Ticket, fits_window: bool, evict: &mut impl FnMut(u64)) {
        if !fits_window {
            // Such newcomers never push anything out of the window, which would keep its room for good.
            self.window.trim_to(self.capacity.saturating_sub(self.main_weight() + ticket.weight), evict);
        }
        // On probation, or in too small a region, it would be its own victim.
        self.border.limit_window(self.capacity.saturating_sub(ticket.weight + 1) as f64 / self.capacity as f64);
        self.protected.push(hash, ticket);
    }

    fn count_new_key(&mut self) {
        let entries = self.len();
        self.new_keys_this_tick += 1;
        if self.new_keys_this_tick > entries / TICKS_PER_TURNOVER {
            (self.tick, self.new_keys_this_tick) = (self.tick.wrapping_add(1), 0);
        }
        match self.new_keys_until_fade.checked_sub(1) {
            Some(left) => self.new_keys_until_fade = left,
            None => self.fade(),
        }
        // History costs memory, so it starts when eviction draws near and is sized by what is there.
        if self.weight() > self.capacity / 2 && entries > self.expected_entries.saturating_mul(2) {
            self.expected_entries = (entries as f64 * self.capacity as f64 / self.weight() as f64) as usize;
            self.sketch = Sketch::new(self.expected_entries);
            self.border = Border::new(self.expected_entries, self.capacity);
            for (hash, ticket) in self.probation.iter().chain(self.window.iter()) {
                self.sketch.count_use(hash);
                self.border.adopt(hash, ticket);
            }
        }
    }

    /// Puts the least recent protected keys on probation, or dead ones would stay until as many others had
    /// proved themselves.
    fn fade(&mut self) {
        let mut busiest = None;
        self.protected.trim_to(self.protected.weight().saturating_sub(1), |hash, ticket| {
            busiest = busiest.max(Some(self.sketch.frequency(hash)));
            self.probation.push(hash, ticket);
        });
        let fades = if busiest == Some(0) { FADES_OF_DEAD_KEYS } else { FADES_PER_TURNOVER };
        self.new_keys_until_fade = self.len() / fades;
    }

    fn make_room(&mut self, evict: &mut impl FnMut(u64)) {
        while self.weight() > self.capacity {
            let (side, loser) = if self.main_weight() > self.main_room() {
                self.next_victim();
                (Side::Main, self.probation.pop())
            } else {
                (Side::Window, self.admit_or_reject())
            };
            if let Some((hash, _)) = loser {
                self.border.evicted(hash, side);
                evict(hash);
            }
        }
    }

    /// Moves the window's oldest key to the main region, or gives it back if it does not deserve that.
    fn admit_or_reject(&mut self) -> Option<(u64, Ticket)> {
        let (hash, candidate) = self.window.pop()?;
        if self.main_weight() + candidate.weight > self.main_room() {
            let Some((victim, ticket)) = self.next_victim() else { return Some((hash, candidate)) };
            let (frequency, rival) = (self.sketch.frequency(hash), self.sketch.frequency(victim));
            if !displaces(candidate, frequency, ticket, rival) {
                if rival > 1 {
                    // Or one key with old fame would bar the door for all.
                    self.probation.rotate();
                }
                return Some((hash, candidate));
            }
        }
        self.probation.push(hash, Ticket { read: false, ..candidate });
        None
    }

    /// Brings the main region's weakest key to the head of probation.
    ///
    /// Keys are protected only when they get there, so that a cache with room never pays for it.
    fn next_victim(&mut self) -> Option<(u64, Ticket)> {
        for _ in 0..MAX_PROMOTIONS {
            let Some((hash, ticket)) = self.probation.pop_if(|oldest| oldest.read) else { break };
            self.protected.push(hash, ticket);
        }
        let room = (self.main_room() as f64 * PROTECTED_SHARE) as u64;
        self.protected.trim_to(room, |hash, ticket| self.probation.push(hash, ticket));
        self.probation.oldest()
    }

    fn main_room(&self) -> u64 {
        self.capacity.saturating_sub((self.capacity as f64 * self.border.window_share()).ceil() as u64)
    }

    fn main_weight(&self) -> u64 {
        self.probation.weight() + self.protected.weight()
    }

    fn weight(&self) -> u64 {
        self.window.weight() + self.main_weight()
    }
}
