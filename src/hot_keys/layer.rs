use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::detector::Detector;
use super::ranking::Threshold;
use super::{ColdKeysLayer, HotKeys, Refresher};
use crate::per_thread::Spread;
use crate::{Key, Keyspace, Levee};

const DEFAULT_WINDOW: Duration = Duration::from_secs(10);

/// Counts reads by key, and knows which keys are hot. See the [module](super) for an example.
///
/// Its clones, and all that is made from them, share one detector. Changing the window starts another.
pub struct HotKeysLayer<K, V> {
    keyspace: Keyspace<K, V>,
    threshold: Threshold,
    detector: Arc<Detector<K>>,
}

/// A row of [`HotKeysLayer::hottest`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HotKey<K> {
    /// The key that was read.
    pub key: K,
    /// Its reads a second, averaged over the window.
    pub per_second: f64,
    /// Whether it has reached the threshold.
    pub is_hot: bool,
}

/// What a [`HotKeysLayer`] has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HotKeysStats {
    /// Reads so far.
    pub reads: u64,
    /// Keys that are hot now.
    pub hot_keys: u64,
    /// Keys whose reads are being counted now.
    pub tracked_keys: u64,
}

impl<K: Key, V: Send + Sync + 'static> HotKeysLayer<K, V> {
    /// A key is hot once this process reads it this many times in a second.
    ///
    /// # Panics
    /// If `reads` is zero.
    #[track_caller]
    pub fn per_second(keyspace: &Keyspace<K, V>, reads: u64) -> Self {
        assert!(reads > 0, "per_second must be at least 1");
        Self::new(keyspace, Threshold::PerSecond(reads), DEFAULT_WINDOW)
    }

    /// A key is hot once it has this fraction of the reads in a second or in the window, and at least 10.
    ///
    /// # Panics
    /// Unless `fraction` is above 0.0 and at most 1.0.
    #[track_caller]
    pub fn share(keyspace: &Keyspace<K, V>, fraction: f64) -> Self {
        assert!(fraction > 0.0 && fraction <= 1.0, "share must be above 0.0 and at most 1.0, not {fraction}");
        Self::new(keyspace, Threshold::Share(fraction), DEFAULT_WINDOW)
    }

    fn new(keyspace: &Keyspace<K, V>, threshold: Threshold, window: Duration) -> Self {
        Self { keyspace: keyspace.clone(), threshold, detector: Detector::new(keyspace.name(), threshold, window) }
    }

    /// How far back rates reach, and how long a key stays hot after its traffic drops. Default 10 s.
    ///
    /// # Panics
    /// Unless `window` is from a second to a day.
    #[must_use]
    #[track_caller]
    pub fn window(self, window: Duration) -> Self {
        let accepted = Duration::from_secs(1)..=Duration::from_secs(86_400);
        assert!(accepted.contains(&window), "window must be from a second to a day, not {window:?}");
        Self::new(&self.keyspace, self.threshold, window)
    }

    /// The `count` keys that were read most in the window, hot or not, busiest first.
    pub fn hottest(&self, count: usize) -> Vec<HotKey<K>> {
        self.detector.hottest(count)
    }

    /// Whether `key` is hot now.
    pub fn is_hot<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + ?Sized,
    {
        self.detector.is_hot(self.detector.id(key))
    }

    /// A layer that keeps the values of other keys out of every cache above it.
    ///
    /// Between the local cache and Redis, it leaves memory to the hot keys and the rest to Redis.
    pub fn store_only_hot(&self) -> ColdKeysLayer<K, V> {
        self.cold_ttl(Duration::ZERO)
    }

    /// A layer that limits the values of other keys to `ttl` in every cache above it. Only hot keys
    /// then get a cache's full TTL, from their next load on. Zero stores nothing.
    pub fn cold_ttl(&self, ttl: Duration) -> ColdKeysLayer<K, V> {
        ColdKeysLayer::new(self.detector.clone(), ttl)
    }

    /// Reads each hot key through `levee` at least once a `period`, and more often as its value nears
    /// its end, so that the caches refresh it ahead even if users pause. After a
    /// [`clear`](Keyspace::clear), or when Redis comes back empty, it reads them all at once, busiest
    /// first. These reads yield to live ones at the limiter.
    ///
    /// # Panics
    /// If `period` is zero, or outside a tokio runtime.
    #[track_caller]
    pub fn keep_fresh(&self, levee: &Levee<K, V>, period: Duration) -> Refresher {
        assert!(!period.is_zero(), "keep_fresh's period must be longer than zero");
        Refresher::start(self.detector.clone(), levee.clone(), period)
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> HotKeysStats {
        self.detector.stats()
    }
}

impl<S, K, V> Layer<S> for HotKeysLayer<K, V> {
    type Service = HotKeys<S, K>;

    fn layer(&self, inner: S) -> Self::Service {
        HotKeys { inner, detector: Spread::new(self.detector.clone()) }
    }
}

impl<K, V> Clone for HotKeysLayer<K, V> {
    fn clone(&self) -> Self {
        Self { keyspace: self.keyspace.clone(), threshold: self.threshold, detector: self.detector.clone() }
    }
}

impl<K, V> fmt::Debug for HotKeysLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HotKeysLayer")
            .field("keyspace", &self.keyspace)
            .field("threshold", &self.threshold)
            .finish_non_exhaustive()
    }
}
