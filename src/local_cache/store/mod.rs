//! Where entries live. A lock-free index answers reads; the eviction policy decides what stays.

mod copies;
mod eviction;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use papaya::Guard;

use self::copies::{Budget, Copies, Sampler};
use self::eviction::{Policy, Queue, Ticket};
use super::entry::Entry;
use crate::Key;
use crate::cached::Outcome;
use crate::clock::Time;
use crate::sync::Mutex;

/// The room for absences beside a capacity that is a weight.
const NEGATIVES_BESIDE_WEIGHT: u64 = 10_000;

type Weigher<K, V> = Arc<dyn Fn(&K, &V) -> usize + Send + Sync>;

pub(super) struct Capacity<K, V> {
    pub(super) total: u64,
    pub(super) weigher: Option<Weigher<K, V>>,
}

impl<K, V> Clone for Capacity<K, V> {
    fn clone(&self) -> Self {
        Self { total: self.total, weigher: self.weigher.clone() }
    }
}

/// In this order, what a hit reads lies next to the key, most often in its cache line.
#[repr(C)]
pub(super) struct Slot<V> {
    copies: Copies<V>,
    /// The policy's tick when it last heard of this entry. It needs to hear once a tick.
    reported: AtomicU8,
    last_sampler: Sampler,
    pub(super) entry: Entry<V>,
}

pub(super) struct Store<K, V> {
    index: papaya::HashMap<K, Slot<V>, RandomState>,
    /// The policy indexes by parts of a hash, so all its bits must be good.
    hasher: foldhash::quality::RandomState,
    tick: AtomicU8,
    /// Held for every change to the index, so that the two always agree. A read never waits for it.
    residents: CachePadded<Mutex<Residents<K>>>,
    capacity: Capacity<K, V>,
    copy_budget: Budget,
}

struct Residents<K> {
    values: Policy<K>,
    /// Apart from the values, so that a flood of absent keys pushes none of them out.
    negatives: Queue<K>,
    /// The weight that has left the index since it last freed memory.
    unfreed: u64,
}

impl<K: Key, V: Send + Sync + 'static> Store<K, V> {
    pub(super) fn new(capacity: Capacity<K, V>) -> Self {
        Self {
            index: papaya::HashMap::default(),
            hasher: Default::default(),
            tick: AtomicU8::new(0),
            residents: Mutex::new(Residents::new(capacity.total)).into(),
            capacity,
            copy_budget: Budget::default(),
        }
    }

    #[inline(always)]
    pub(super) fn look<T>(&self, key: &K, look: impl FnOnce(&Slot<V>) -> Option<T>) -> Option<T> {
        look(self.index.pin().get(key)?)
    }

    /// Counts a use of the entry. `nth` numbers this thread's hits.
    #[inline]
    pub(super) fn used(&self, key: &K, slot: &Slot<V>, nth: u64) {
        // One hit in 256 is reported whatever the tick, scattered so that no loop falls in step with it.
        let sampled = nth.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56 == 0;
        if sampled || slot.reported.load(Relaxed) != self.tick.load(Relaxed) {
            self.report(key, slot, sampled);
        }
    }

    #[cold]
    fn report(&self, key: &K, slot: &Slot<V>, sampled: bool) {
        if sampled {
            slot.copies.sample(&slot.last_sampler, &self.copy_budget);
        }
        let tick = self.tick.load(Relaxed);
        if slot.reported.load(Relaxed) != tick {
            slot.reported.store(tick, Relaxed);
        }
        if slot.entry.outcome.is_ok()
            && let Some(mut residents) = self.residents.try_lock()
        {
            residents.values.touch(self.hash(key));
        }
    }

    /// Stores `entry`, which is of no use after `keep_until`.
    pub(super) fn insert(&self, key: &K, entry: Entry<V>, keep_until: Time, now: Time) {
        let weight = match (&entry.outcome, &self.capacity.weigher) {
            (Ok(value), Some(weigh)) => weigh(key, value).max(1) as u64,
            _ => 1,
        };
        if weight > self.capacity.total {
            return self.remove(key);
        }
        let (hash, is_value) = (self.hash(key), entry.outcome.is_ok());
        let ticket = Ticket { key: key.clone(), weight, keep_until, read: false };
        let slot = Slot {
            entry,
            reported: AtomicU8::new(self.tick.load(Relaxed)),
            copies: Copies::default(),
            last_sampler: Sampler::default(),
        };

        let guard = self.index.guard();
        let residents = &mut *self.residents.lock();
        if let Some(old) = self.index.insert(key.clone(), slot, &guard) {
            residents.unfreed = residents.unfreed.saturating_add(weight);
            if old.entry.outcome.is_ok() != is_value {
                residents.remove(hash, old);
            }
        }
        let mut evict = |ticket: Ticket<K>| {
            residents.unfreed = residents.unfreed.saturating_add(ticket.weight);
            self.index.remove(&ticket.key, &guard);
        };
        if is_value {
            let tick = residents.values.insert(hash, ticket, now, &mut evict);
            if self.tick.load(Relaxed) != tick {
                self.tick.store(tick, Relaxed);
            }
        } else {
            let room = if self.capacity.weigher.is_some() { NEGATIVES_BESIDE_WEIGHT } else { self.capacity.total };
            residents.negatives.push(hash, ticket, now, &mut evict);
            residents.negatives.trim_to(room, &mut evict);
        }
        self.free_if_heavy(residents, &guard);
    }

    pub(super) fn remove(&self, key: &K) {
        let guard = self.index.guard();
        if self.index.contains_key(key, &guard) {
            let residents = &mut *self.residents.lock();
            if let Some(old) = self.index.remove(key, &guard) {
                residents.remove(self.hash(key), old);
            }
            self.free_if_heavy(residents, &guard);
        }
    }

    pub(super) fn clear(&self) {
        let guard = self.index.guard();
        let mut residents = self.residents.lock();
        self.index.clear(&guard);
        *residents = Residents::new(self.capacity.total);
        guard.flush();
    }

    /// How many values it holds, and how many remembered errors.
    pub(super) fn counts(&self) -> (u64, u64) {
        let residents = self.residents.lock();
        (residents.values.len() as u64, residents.negatives.len() as u64)
    }

    fn hash(&self, key: &K) -> u64 {
        self.hasher.hash_one(key).max(1)
    }

    /// The index frees removed entries by the dozen, which is too late for large values.
    fn free_if_heavy(&self, residents: &mut Residents<K>, guard: &impl Guard) {
        if self.capacity.weigher.is_some() && residents.unfreed > self.capacity.total / 32 {
            residents.unfreed = 0;
            guard.flush();
        }
    }
}

impl<K: Key> Residents<K> {
    fn new(capacity: u64) -> Self {
        Self { values: Policy::new(capacity), negatives: Queue::new(), unfreed: 0 }
    }

    fn remove<V>(&mut self, hash: u64, slot: &Slot<V>) {
        let ticket = if slot.entry.outcome.is_ok() { self.values.remove(hash) } else { self.negatives.remove(hash) };
        self.unfreed = self.unfreed.saturating_add(ticket.map_or(0, |ticket| ticket.weight));
    }
}

impl<V> Slot<V> {
    /// A clone of the entry's outcome.
    #[inline]
    pub(super) fn outcome(&self) -> Outcome<V> {
        match &self.entry.outcome {
            Ok(value) => Ok(self.copies.clone_of(value)),
            Err(error) => Err(error.clone()),
        }
    }
}
