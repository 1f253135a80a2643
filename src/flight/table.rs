//! The running flights of a keyspace.

use std::hash::BuildHasher;
use std::ops::DerefMut;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tokio::sync::SetOnce;

use crate::Key;
use crate::cached::Outcome;
use crate::context::Urgency;
use crate::sync::Mutex;

const SHARDS: usize = 64;
/// About a million flights in all. Past that, a hung origin would hold too much memory.
const MAX_FLIGHTS_PER_SHARD: usize = 16_384;
/// An idle shard gives back room for more than this many.
const IDLE_CAPACITY: usize = 64;

/// One load, and the place where its callers wait.
pub(crate) struct Flight<K, V> {
    pub(super) key: K,
    pub(super) hash: u64,
    layer: usize,
    pub(super) urgency: Urgency,
    pub(super) outcome: SetOnce<Outcome<V>>,
}

type Shard<K, V> = HashTable<Arc<Flight<K, V>>>;
type LockedShard<K, V> = CachePadded<Mutex<Shard<K, V>>>;

/// One table serves all layers, so that an invalidation fences them all under one lock. Were it to
/// go layer by layer, a read could carry the old value from one not yet reached into one already done.
pub(crate) struct Table<K, V> {
    shards: Box<[LockedShard<K, V>]>,
    hasher: RandomState,
}

impl<K: Key, V> Table<K, V> {
    pub(crate) fn new() -> Self {
        Self { shards: (0..SHARDS).map(|_| CachePadded::default()).collect(), hasher: RandomState::default() }
    }

    /// Detaches the key's flights in every layer and runs `forget`, as one step.
    pub(crate) fn detach<T>(&self, key: &K, forget: impl FnOnce() -> T) -> T {
        let mut gate = self.gate(key);
        while gate.remove(|flight| flight.key == *key) {}
        forget()
    }

    /// Detaches every flight and runs `forget`, as one step.
    pub(crate) fn detach_all<T>(&self, forget: impl FnOnce() -> T) -> T {
        let mut shards: Vec<_> = self.shards.iter().map(|shard| shard.lock()).collect();
        shards.iter_mut().for_each(|shard| **shard = Shard::new());
        forget()
    }

    pub(super) fn gate(&self, key: &K) -> Gate<impl DerefMut<Target = Shard<K, V>> + use<'_, K, V>> {
        self.gate_at(self.hasher.hash_one(key))
    }

    pub(super) fn gate_at(&self, hash: u64) -> Gate<impl DerefMut<Target = Shard<K, V>> + use<'_, K, V>> {
        // Middle bits: a shard's own table uses the highest and the lowest.
        Gate { shard: self.shards[(hash >> 32) as usize % SHARDS].lock(), hash }
    }
}

/// While it is held, no flight of its key starts, lands or is detached.
pub(super) struct Gate<Guard> {
    shard: Guard,
    hash: u64,
}

impl<K: Key, V, Guard: DerefMut<Target = Shard<K, V>>> Gate<Guard> {
    pub(super) fn find(&self, layer: usize, key: &K) -> Option<Arc<Flight<K, V>>> {
        self.shard.find(self.hash, |flight| flight.layer == layer && flight.key == *key).cloned()
    }

    /// `None` if the table is full.
    pub(super) fn register(&mut self, layer: usize, key: &K, urgency: Urgency) -> Option<Arc<Flight<K, V>>> {
        if self.shard.len() >= MAX_FLIGHTS_PER_SHARD {
            return None;
        }
        let flight = Arc::new(Flight { key: key.clone(), hash: self.hash, layer, urgency, outcome: SetOnce::new() });
        self.shard.insert_unique(self.hash, flight.clone(), |flight| flight.hash);
        Some(flight)
    }

    /// Says whether the flight was still attached.
    pub(super) fn unregister(&mut self, flight: &Flight<K, V>) -> bool {
        self.remove(|registered| std::ptr::eq(registered, flight))
    }

    fn remove(&mut self, matches: impl Fn(&Flight<K, V>) -> bool) -> bool {
        let removed = self.shard.find_entry(self.hash, |flight| matches(flight)).map(|entry| entry.remove()).is_ok();
        if self.shard.is_empty() && self.shard.capacity() > IDLE_CAPACITY {
            *self.shard = Shard::new();
        }
        removed
    }
}
