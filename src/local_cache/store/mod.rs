//! Where entries live. An index answers reads; the eviction policy decides what stays.

mod copies;
mod eviction;
mod index;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use self::copies::{Budget, Copies, Sampler};
use self::eviction::{Policy, Queue, Ticket};
use self::index::Index;
use super::entry::Entry;
use crate::cached::Outcome;
use crate::clock::{Clock, Time};
use crate::flight::Litter;
use crate::sync::Mutex;
use crate::{Cached, Key};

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

struct Slot<V> {
    entry: Entry<V>,
    copies: Copies<V>,
    /// The policy's tick when it last heard of this entry. It needs to hear once a tick.
    reported: AtomicU8,
    last_sampler: Sampler,
}

pub(super) struct Store<K, V> {
    index: Index<K, Slot<V>>,
    tick: AtomicU8,
    /// Held while a key enters or leaves the index, so that the two always agree. A read never waits for it.
    residents: CachePadded<Mutex<Residents>>,
    capacity: Capacity<K, V>,
    copy_budget: Budget,
}

struct Residents {
    values: Policy,
    /// Apart from the values, so that a flood of absent keys pushes none of them out.
    negatives: Queue,
    /// Set during a change. A key's `Hash` that panics leaves it set, and the index may then disagree.
    is_torn: bool,
}

impl<K: Key, V> Store<K, V> {
    pub(super) fn new(capacity: Capacity<K, V>) -> Self {
        Self {
            index: Index::new(capacity.total),
            tick: AtomicU8::new(0),
            residents: Mutex::new(Residents::new(capacity.total)).into(),
            capacity,
            copy_budget: Budget::default(),
        }
    }

    /// The answer that the key's entry gives, which counts as a use of it. An entry that is no longer
    /// plainly fresh is left to `aged`. `count` gives the number of this thread's hits.
    #[inline(always)]
    pub(super) fn hit(
        &self,
        key: &K,
        clock: &Clock,
        aged: impl FnOnce(&Entry<V>) -> Option<Outcome<V>>,
        count: impl FnOnce() -> u64,
    ) -> Option<Outcome<V>> {
        let hash = self.index.hash(key);
        let shard = self.index.read(hash);
        let slot = shard.find(hash, key)?;
        let outcome = match &slot.entry {
            Entry::Value { value, reload_at, stays_fresh: true, .. } if clock.is_before(*reload_at) => {
                Ok(slot.copies.clone_of(value))
            }
            entry => aged(entry)?,
        };
        // One hit in 256 is reported whatever the tick, scattered so that no loop falls in step with it.
        let sampled = count().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56 == 0;
        if sampled || slot.reported.load(Relaxed) != self.tick.load(Relaxed) {
            self.mark(slot, sampled);
            drop(shard);
            if outcome.is_ok() {
                self.report(hash);
            }
        }
        Some(outcome)
    }

    #[cold]
    fn mark(&self, slot: &Slot<V>, sampled: bool) {
        if sampled {
            slot.copies.sample(&slot.last_sampler, &self.copy_budget);
        }
        let tick = self.tick.load(Relaxed);
        if slot.reported.load(Relaxed) != tick {
            slot.reported.store(tick, Relaxed);
        }
    }

    #[cold]
    fn report(&self, hash: u64) {
        if let Some(mut residents) = self.residents.try_lock() {
            residents.values.touch(hash);
        }
    }

    pub(super) fn look<T>(&self, key: &K, look: impl FnOnce(&Entry<V>) -> Option<T>) -> Option<T> {
        let hash = self.index.hash(key);
        look(&self.index.read(hash).find(hash, key)?.entry)
    }

    /// `change` must leave the entry's value or error as it is.
    pub(super) fn change<T>(&self, key: &K, change: impl FnOnce(&mut Entry<V>) -> Option<T>) -> Option<T> {
        self.index.change(self.index.hash(key), key, |slot| change(&mut slot.entry))
    }

    /// Stores `entry`, which is of no use after `keep_until`.
    pub(super) fn insert(&self, key: &K, entry: Entry<V>, keep_until: Time, now: Time, litter: &mut Litter<V>) {
        let weight = match (entry.value(), &self.capacity.weigher) {
            (Some(value), Some(weigh)) => weigh(key, value).max(1) as u64,
            _ => 1,
        };
        if weight > self.capacity.total {
            litter.extend(entry.into_value());
            return litter.extend(self.remove(key));
        }
        let (hash, key, is_value) = (self.index.hash(key), key.clone(), entry.value().is_some());
        let ticket = Ticket::new(weight, keep_until);
        let reported = AtomicU8::new(self.tick.load(Relaxed));
        let slot = Slot { entry, reported, copies: Copies::default(), last_sampler: Sampler::default() };

        let mut residents = self.residents.lock();
        if residents.is_torn {
            let (slots, _) = self.take_all(&mut residents);
            litter.extend(slots.filter_map(|slot| slot.entry.into_value()));
        }
        residents.is_torn = true;
        let replaced = self.index.insert(hash, key, slot).map(|old| old.entry.into_value());
        let replaces_value = matches!(replaced, Some(Some(_)));
        if replaced.is_some() && !(replaces_value && is_value) {
            residents.remove(hash, replaces_value);
        }
        litter.extend(replaced.flatten());
        let mut evict = |hash| litter.extend(self.index.remove(hash).and_then(|slot| slot.entry.into_value()));
        if !is_value {
            let room = if self.capacity.weigher.is_some() { NEGATIVES_BESIDE_WEIGHT } else { self.capacity.total };
            residents.negatives.push(hash, ticket);
            residents.negatives.sweep(now, &mut evict);
            residents.negatives.trim_to(room, &mut evict);
        } else if replaces_value {
            residents.values.replace(hash, ticket, &mut evict);
        } else {
            residents.values.add(hash, ticket, now, &mut evict);
        }
        residents.is_torn = false;
        if self.tick.load(Relaxed) != residents.values.tick() {
            self.tick.store(residents.values.tick(), Relaxed);
        }
    }

    /// Gives the value that it held, for the caller to drop when it holds no lock.
    pub(super) fn remove(&self, key: &K) -> Option<Cached<V>> {
        let hash = self.index.hash(key);
        self.index.read(hash).find(hash, key)?;
        let mut residents = self.residents.lock();
        let was_torn = mem::replace(&mut residents.is_torn, true);
        let removed = self.index.remove(hash);
        residents.is_torn = was_torn;
        let value = removed?.entry.into_value();
        residents.remove(hash, value.is_some());
        value
    }

    /// Gives all that it held, likewise.
    pub(super) fn clear(&self) -> impl Sized + use<K, V> {
        self.take_all(&mut self.residents.lock())
    }

    fn take_all(&self, residents: &mut Residents) -> (impl Iterator<Item = Slot<V>> + use<K, V>, Residents) {
        let slots = self.index.take_all().into_iter().flatten().map(|(_, slot)| slot);
        (slots, mem::replace(residents, Residents::new(self.capacity.total)))
    }

    /// How many values it holds, and how many remembered errors.
    pub(super) fn counts(&self) -> (u64, u64) {
        let residents = self.residents.lock();
        (residents.values.len() as u64, residents.negatives.len() as u64)
    }
}

impl Residents {
    fn new(capacity: u64) -> Self {
        Self { values: Policy::new(capacity), negatives: Queue::default(), is_torn: false }
    }

    fn remove(&mut self, hash: u64, is_value: bool) {
        if is_value {
            self.values.remove(hash);
        } else {
            self.negatives.remove(hash);
        }
    }
}
