use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tower_layer::Layer;

use super::LocalHotCache;
use super::cache::{Cache, Settings};
use super::store::Capacity;
use crate::freshness::{Freshness, freshness_setters};
use crate::{Key, Keyspace};

const DEFAULT_CAPACITY: u64 = 10_000;
/// By default, a value of known size counts once for each this many bytes.
const BYTES_PER_VALUE: usize = 25_000;

/// A read-through cache in this process's memory. See the [module](super) for an example.
///
/// Its clones, and all services made from them, share one cache. Changing a setting starts another.
pub struct LocalHotCacheLayer<K, V> {
    keyspace: Keyspace<K, V>,
    settings: Settings<K, V>,
    cache: Arc<OnceLock<Arc<Cache<K, V>>>>,
}

/// What a [`LocalHotCacheLayer`] has done so far, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalHotCacheStats {
    /// Reads answered from memory without waiting, with a value or a remembered error.
    pub hits: u64,
    /// Reads that waited for a load.
    pub misses: u64,
    /// Answers, to hits or to misses, that were marked stale.
    pub stale: u64,
    /// Misses that shared another's load.
    pub merged: u64,
    /// Calls to the service beneath, refreshes included.
    pub loads: u64,
    /// Values held now.
    pub entries: u64,
    /// Absences and failures remembered now.
    pub negative_entries: u64,
}

impl<K: Key, V: Send + Sync + 'static> LocalHotCacheLayer<K, V> {
    /// Makes a cache whose values are fresh for at most `ttl`. With zero it stores nothing.
    pub fn new(keyspace: &Keyspace<K, V>, ttl: Duration) -> Self {
        let sizes = keyspace.clone();
        let weigh = move |_: &K, value: &V| sizes.size_of(value).div_ceil(BYTES_PER_VALUE);
        let settings = Settings {
            freshness: Freshness::new(ttl),
            failure_ttl: Duration::ZERO,
            capacity: Capacity { total: DEFAULT_CAPACITY, weigher: Some(Arc::new(weigh)) },
        };
        Self { keyspace: keyspace.clone(), settings, cache: Arc::default() }
    }

    /// Holds at most this many values, and as many absences beside them. The default is 10,000, and
    /// for HTTP and gRPC responses also at most 250 MB.
    ///
    /// # Panics
    /// If `values` is zero.
    #[must_use]
    #[track_caller]
    pub fn capacity(self, values: u64) -> Self {
        assert!(values > 0, "capacity must be at least 1");
        self.with(|settings| settings.capacity = Capacity { total: values, weigher: None })
    }

    /// Holds values whose weights, such as their sizes in bytes, add up to at most `total`, and
    /// 10,000 absences beside them. A value that alone outweighs `total` is served and not stored.
    /// In a full cache, one that would push out many others must first be read up to 15 times.
    ///
    /// # Panics
    /// If `total` is zero.
    #[must_use]
    #[track_caller]
    pub fn capacity_by_weight(self, total: u64, weigh: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        assert!(total > 0, "capacity_by_weight must be at least 1");
        self.with(|settings| settings.capacity = Capacity { total, weigher: Some(Arc::new(weigh)) })
    }

    /// Answers with the same error for this long after a load failed or timed out, unless there is
    /// a stale value to serve. Refusals by the breaker or the limiter are never remembered. Off by default.
    #[must_use]
    pub fn failure_ttl(self, ttl: Duration) -> Self {
        self.with(|settings| settings.failure_ttl = ttl)
    }

    freshness_setters!();

    /// A snapshot of the counts.
    pub fn stats(&self) -> LocalHotCacheStats {
        self.cache().stats()
    }

    fn with_freshness(self, change: impl FnOnce(&mut Freshness)) -> Self {
        self.with(|settings| change(&mut settings.freshness))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings<K, V>)) -> Self {
        change(&mut self.settings);
        self.cache = Arc::default();
        self
    }

    fn cache(&self) -> &Arc<Cache<K, V>> {
        self.cache.get_or_init(|| Cache::new(&self.keyspace, self.settings.clone()))
    }
}

impl<S, K: Key, V: Send + Sync + 'static> Layer<S> for LocalHotCacheLayer<K, V> {
    type Service = LocalHotCache<S, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        LocalHotCache::new(inner, self.cache().clone())
    }
}

impl<K, V> Clone for LocalHotCacheLayer<K, V> {
    fn clone(&self) -> Self {
        Self { keyspace: self.keyspace.clone(), settings: self.settings.clone(), cache: self.cache.clone() }
    }
}

impl<K, V> fmt::Debug for LocalHotCacheLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalHotCacheLayer")
            .field("keyspace", &self.keyspace)
            .field("freshness", &self.settings.freshness)
            .field("capacity", &self.settings.capacity.total)
            .finish_non_exhaustive()
    }
}
