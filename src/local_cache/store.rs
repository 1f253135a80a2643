//! Where entries live. moka decides what stays; a lock-free index answers reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::fast::RandomState;
use moka::policy::EvictionPolicy;

use super::entry::Entry;
use crate::Key;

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
    id: u64,
    hits: AtomicU8,
}

type Index<K, V> = papaya::HashMap<K, Slot<V>, RandomState>;
type Residents<K> = moka::sync::Cache<K, (u64, u32), RandomState>;

pub(super) struct Store<K, V> {
    index: Arc<Index<K, V>>,
    values: Residents<K>,
    negatives: Residents<K>,
    capacity: Capacity<K, V>,
    next_id: AtomicU64,
}

impl<K: Key, V: Send + Sync + 'static> Store<K, V> {
    pub(super) fn new(capacity: Capacity<K, V>, value_life: Duration, negative_life: Duration) -> Self {
        let index = Arc::new(Index::default());
        let residents = |total, life: Duration| {
            let index = index.clone();
            moka::sync::Cache::builder()
                .max_capacity(total)
                .eviction_policy(EvictionPolicy::lru())
                .weigher(|_, ticket: &(u64, u32)| ticket.1)
                .time_to_live(life.min(Duration::from_secs(1 << 31)) + Duration::from_secs(10))
                .eviction_listener(move |key: Arc<K>, (id, _), _| {
                    let _ = index.pin().remove_if(&*key, |_, slot: &Slot<V>| slot.id == id);
                })
                .build_with_hasher(RandomState::default())
        };
        let negatives = if capacity.weigher.is_some() { 10_000 } else { capacity.total };
        let (values, negatives) = (residents(capacity.total, value_life), residents(negatives, negative_life));
        Self { index, values, negatives, capacity, next_id: AtomicU64::new(0) }
    }

    /// Looks at the key's entry, and counts that as a use of it.
    #[inline]
    pub(super) fn read<T>(&self, key: &K, look: impl FnOnce(&Entry<V>) -> Option<T>) -> Option<T> {
        let index = self.index.pin();
        let slot = index.get(key)?;
        let hits = slot.hits.load(Relaxed);
        if hits < 4 || fastrand::u8(..64) == 0 {
            slot.hits.store(4.min(hits + 1), Relaxed);
            self.residents(&slot.entry).get(key);
        }
        look(&slot.entry)
    }

    pub(super) fn peek<T>(&self, key: &K, look: impl FnOnce(&Entry<V>) -> Option<T>) -> Option<T> {
        look(&self.index.pin().get(key)?.entry)
    }

    pub(super) fn insert(&self, key: &K, entry: Entry<V>) {
        let weight = match (&entry.outcome, &self.capacity.weigher) {
            (Ok(value), Some(weigh)) => weigh(key, value).try_into().unwrap_or(u32::MAX).max(1),
            _ => 1,
        };
        let id = self.next_id.fetch_add(1, Relaxed);
        let residents = self.residents(&entry);
        let index = self.index.pin();
        if let Some(old) = index.insert(key.clone(), Slot { entry, id, hits: AtomicU8::new(0) })
            && !std::ptr::eq(self.residents(&old.entry), residents)
        {
            self.residents(&old.entry).invalidate(key);
        }
        residents.insert(key.clone(), (id, weight));
    }

    pub(super) fn remove(&self, key: &K) {
        if let Some(old) = self.index.pin().remove(key) {
            self.residents(&old.entry).invalidate(key);
        }
    }

    pub(super) fn clear(&self) {
        self.index.pin().clear();
        self.values.invalidate_all();
        self.negatives.invalidate_all();
    }

    pub(super) fn settled_counts(&self) -> (u64, u64) {
        self.values.run_pending_tasks();
        self.negatives.run_pending_tasks();
        (self.values.entry_count(), self.negatives.entry_count())
    }

    fn residents(&self, entry: &Entry<V>) -> &Residents<K> {
        if entry.outcome.is_ok() { &self.values } else { &self.negatives }
    }
}
