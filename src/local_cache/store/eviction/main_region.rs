//! The entries that have proved themselves, in moka.

use std::mem;
use std::sync::Arc;

use foldhash::fast::FixedState;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

/// moka's capacity is fixed and this region's is not, so one entry of ballast takes up the difference.
const BALLAST: u64 = 0;

/// Hashes with their weights.
type Victims = Vec<(u64, u64)>;

pub(super) struct MainRegion {
    /// From hash to weight.
    moka: moka::sync::Cache<u64, u64, FixedState>,
    victims: Arc<Mutex<Victims>>,
    capacity: u64,
    weight: u64,
    len: usize,
}

impl MainRegion {
    pub(super) fn new(capacity: u64) -> Self {
        // moka's weights are 32 bits wide. Rounding them up errs toward holding less.
        let unit = capacity.div_ceil(u32::MAX.into());
        let victims = Arc::new(Mutex::new(Vec::new()));
        let evicted = victims.clone();
        let moka = moka::sync::Cache::builder()
            .max_capacity(capacity / unit)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(move |_, weight: &u64| weight.div_ceil(unit).try_into().unwrap_or(u32::MAX))
            .eviction_listener(move |hash, weight, cause| {
                if *hash != BALLAST && cause == RemovalCause::Size {
                    evicted.lock().push((*hash, weight));
                }
            })
            .build_with_hasher(FixedState::default());
        Self { moka, victims, capacity, weight: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    /// Marks the entry as just used, if it is here, and gives its weight.
    pub(super) fn touch(&self, hash: u64) -> Option<u64> {
        if self.len == 0 { None } else { self.moka.get(&hash) }
    }

    /// Follow it with [`shrink_to`](Self::shrink_to).
    pub(super) fn add(&mut self, hash: u64, weight: u64) {
        self.weight += weight;
        self.len += 1;
        self.moka.insert(hash, weight);
    }

    pub(super) fn remove(&mut self, hash: u64) {
        if let Some(weight) = self.moka.remove(&hash) {
            self.forget(weight);
        }
    }

    /// Evicts the least recently used entries until the rest fit in `room`.
    pub(super) fn shrink_to(&mut self, room: u64) -> Victims {
        let ballast = self.capacity - room;
        // Reading it also keeps it from being the least recently used.
        if self.moka.get(&BALLAST) != Some(ballast) {
            self.moka.insert(BALLAST, ballast);
        }
        self.moka.run_pending_tasks();
        let victims = mem::take(&mut *self.victims.lock());
        victims.iter().for_each(|&(_, weight)| self.forget(weight));
        victims
    }

    fn forget(&mut self, weight: u64) {
        self.weight -= weight;
        self.len -= 1;
    }
}
