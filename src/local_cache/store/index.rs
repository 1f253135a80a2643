//! Finds a key's slot: hash tables, with the slots inline, under locks that favour readers.
//!
//! A lock-free map boxes each entry, which costs a hit one more cache miss and an insert an allocation.
//! Here a reader takes only its own thread's part of a lock, and readers never wait for each other.

use std::hash::{BuildHasher, Hash};
use std::mem;
use std::ops::{Deref, DerefMut};

use foldhash::quality::RandomState;
use hashbrown::HashTable;

use crate::sync::ReadMostly;

/// A table's size is a power of two. This many keys, or this many doubled, fill one to two thirds.
const KEYS_PER_SHARD: u64 = 700;
/// Many small shards keep short the wait behind one that is being resized.
const MAX_SHARDS: u64 = 32;

type Table<K, S> = HashTable<(K, S)>;

/// It holds one key for each 64-bit hash, so that the eviction policy can go by hashes alone.
pub(super) struct Index<K, S> {
    shards: Box<[ReadMostly<Table<K, S>>]>,
    hasher: RandomState,
}

impl<K: Hash + Eq, S> Index<K, S> {
    pub(super) fn new(capacity: u64) -> Self {
        let least = capacity.div_ceil(KEYS_PER_SHARD);
        let shards = least.div_ceil(least.div_ceil(MAX_SHARDS).next_power_of_two());
        Self { shards: (0..shards).map(|_| ReadMostly::default()).collect(), hasher: RandomState::default() }
    }

    /// Never zero.
    #[inline(always)]
    pub(super) fn hash(&self, key: &K) -> u64 {
        self.hasher.hash_one(key) | 1 << 48
    }

    #[inline(always)]
    pub(super) fn read(&self, hash: u64) -> Reader<impl Deref<Target = Table<K, S>>> {
        Reader(self.shard(hash).read())
    }

    pub(super) fn change<T>(&self, hash: u64, key: &K, change: impl FnOnce(&mut S) -> Option<T>) -> Option<T> {
        change(&mut self.write(hash).find_mut(hash, |(held, _)| held == key)?.1)
    }

    /// Gives what it replaced.
    pub(super) fn insert(&self, hash: u64, key: K, slot: S) -> Option<S> {
        let mut table = self.write(hash);
        if let Some(old) = table.find_mut(hash, |(held, _)| self.hash(held) == hash) {
            return Some(mem::replace(old, (key, slot)).1);
        }
        // Removals leave tombstones, and left to itself the table would double to be rid of them.
        if table.len() == table.capacity() {
            self.rebuild(&mut table);
        }
        table.insert_unique(hash, (key, slot), |(key, _)| self.hash(key));
        None
    }

    pub(super) fn remove(&self, hash: u64) -> Option<S> {
        let mut table = self.write(hash);
        let ((_, removed), _) = table.find_entry(hash, |(held, _)| self.hash(held) == hash).ok()?.remove();
        if table.capacity() > 8 * table.len().max(16) {
            self.rebuild(&mut table);
        }
        Some(removed)
    }

    /// Empties the index, and gives what it held.
    pub(super) fn take_all(&self) -> Vec<Table<K, S>> {
        self.shards.iter().map(|shard| mem::take(&mut *shard.write())).collect()
    }

    /// Leaves room for at least an eighth more.
    #[cold]
    fn rebuild(&self, table: &mut Table<K, S>) {
        let roomier = Table::with_capacity(table.len() + table.len() / 8 + 1);
        for (key, slot) in mem::replace(table, roomier) {
            table.insert_unique(self.hash(&key), (key, slot), |(key, _)| self.hash(key));
        }
    }

    fn write(&self, hash: u64) -> impl DerefMut<Target = Table<K, S>> {
        self.shard(hash).write()
    }

    #[inline(always)]
    fn shard(&self, hash: u64) -> &ReadMostly<Table<K, S>> {
        // Middle bits: a shard's own table uses the highest and the lowest.
        &self.shards[(usize::from((hash >> 32) as u16) * self.shards.len()) >> 16]
    }
}

/// A view of one shard. A thread that holds one must not use the index again until it has dropped it.
pub(super) struct Reader<Guard>(Guard);

impl<K: Eq, S, Guard: Deref<Target = Table<K, S>>> Reader<Guard> {
    #[inline(always)]
    pub(super) fn find<'a>(&'a self, hash: u64, key: &'a K) -> Option<&'a S> {
        self.0.find(hash, |(held, _)| held == key).map(|(_, slot)| slot)
    }
}
