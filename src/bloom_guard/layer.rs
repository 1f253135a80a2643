use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tower::BoxError;
use tower_layer::Layer;

use super::guard::Guard;
use super::local::{LocalFilter, MAX_KEYS};
use super::{Backing, BloomGuard};
use crate::per_thread::Spread;
use crate::{Error, Key, Keyspace};

/// Refuses keys that cannot exist. See the [module](super) for an example.
///
/// Its clones, and all services made from them, share one filter and one set of settings.
pub struct BloomGuardLayer<K, V> {
    guard: Arc<Guard<K, V>>,
}

/// What a [`BloomGuardLayer`] has done so far, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct BloomGuardStats {
    /// Whether it lets every key through just now.
    pub open: bool,
    /// Calls answered "not found" by the guard.
    pub refused: u64,
    /// Calls that the filter ruled out, and the self-check let through.
    pub verified: u64,
    /// Verified keys that turned out to exist: some write does not go through the keyspace.
    pub unannounced: u64,
    /// Scans that built a filter.
    pub scans: u64,
    /// Scans that failed, panicked or stalled.
    pub failed_scans: u64,
    /// About how many keys the last scan found.
    pub keys: u64,
    /// `keys` as a share of what the filter has room for.
    pub fill: f64,
    /// About how much memory the filter and the announced keys take.
    pub bytes: u64,
}

impl<K: Key, V: Send + Sync + 'static> BloomGuardLayer<K, V> {
    /// Makes a guard with room for `expected_keys`, which calls `all_keys` for each scan.
    ///
    /// # Panics
    /// If `expected_keys` is over a billion.
    #[track_caller]
    pub fn new<F, Keys, E>(keyspace: &Keyspace<K, V>, expected_keys: u64, all_keys: F) -> Self
    where
        F: Fn() -> Keys + Send + Sync + 'static,
        Keys: Stream<Item = Result<K, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::with_state(keyspace, expected_keys, all_keys, |all_keys| all_keys().boxed())
    }

    /// Like [`new`](Self::new), for a stream that borrows `state`, as sqlx's borrows its pool.
    ///
    /// ```
    /// # use tower_levee::{Keyspace, bloom_guard::BloomGuardLayer};
    /// # fn build(items: &Keyspace<i64, String>, pool: sqlx::SqlitePool) {
    /// let guard = BloomGuardLayer::with_state(items, 5_000_000, pool, |pool| {
    ///     sqlx::query_scalar("SELECT id FROM items").fetch(pool)
    /// });
    /// # }
    /// ```
    ///
    /// # Panics
    /// If `expected_keys` is over a billion.
    #[track_caller]
    pub fn with_state<T, F, E>(keyspace: &Keyspace<K, V>, expected_keys: u64, state: T, all_keys: F) -> Self
    where
        T: Send + Sync + 'static,
        F: Fn(&T) -> BoxStream<'_, Result<K, E>> + Send + Sync + 'static,
        E: Into<BoxError> + 'static,
    {
        assert!(expected_keys <= MAX_KEYS, "expected_keys must be at most {MAX_KEYS}, not {expected_keys}");
        Self::backed_by(keyspace, Arc::new(LocalFilter::new(keyspace.name(), expected_keys, state, all_keys)))
    }

    pub(crate) fn backed_by(keyspace: &Keyspace<K, V>, backing: Arc<dyn Backing<K>>) -> Self {
        Self { guard: Guard::new(keyspace, backing) }
    }

    /// The share of absent keys that the filter may let through. Default 0.001.
    ///
    /// # Panics
    /// Unless `rate` is at least 0.000000001 and below 1.0.
    #[must_use]
    #[track_caller]
    pub fn false_positive_rate(self, rate: f64) -> Self {
        assert!((1e-9..1.0).contains(&rate), "false_positive_rate must be at least 1e-9 and below 1.0, not {rate}");
        self.guard.scans.settings.lock().false_positive_rate = rate;
        self
    }

    /// Lets this many keys a second through although the filter rules them out. If one exists, the
    /// guard opens until it has rescanned. Default 10; 0 is off.
    #[must_use]
    pub fn verify_per_second(self, keys: u32) -> Self {
        self.guard.allowance.set(keys);
        self
    }

    /// The longest pause between scans, which drop deleted keys and add unannounced ones. Default
    /// 1 hour; `Duration::MAX` is off.
    ///
    /// # Panics
    /// If `period` is zero.
    #[must_use]
    #[track_caller]
    pub fn rescan_every(self, period: Duration) -> Self {
        assert!(!period.is_zero(), "rescan_every must be longer than zero");
        self.guard.scans.settings.lock().rescan_every = period;
        self
    }

    /// Promises that a scan shows every key announced at least this long before it began, so that
    /// one it does not show has been deleted and may be refused. Allow for replica lag and for the
    /// longest transaction.
    ///
    /// By default there is no such limit, and a key that is written and deleted between two scans
    /// passes for good. Set it where millions of keys come and go like that.
    #[must_use]
    pub fn max_scan_lag(self, lag: Duration) -> Self {
        self.guard.scans.settings.lock().max_scan_lag = lag;
        self
    }

    /// Waits until the guard has a filter that it trusts.
    ///
    /// # Errors
    /// The error of a scan that fails meanwhile. The guard goes on trying.
    pub async fn wait_until_built(&self) -> Result<(), Error> {
        self.guard.scans.wait_until_built().await
    }

    /// Scans as soon as any running scan has ended, and waits for the new filter. The old one
    /// serves meanwhile. Concurrent calls share a scan, which goes on if they are dropped.
    ///
    /// # Errors
    /// The scan's error. The old filter stays, and the guard goes on trying.
    pub async fn rebuild(&self) -> Result<(), Error> {
        self.guard.scans.rebuild().await
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> BloomGuardStats {
        self.guard.stats()
    }
}

impl<S, K: Key, V> Layer<S> for BloomGuardLayer<K, V> {
    type Service = BloomGuard<S, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        self.guard.scans.keep_running();
        BloomGuard { inner, guard: Spread::new(self.guard.clone()) }
    }
}

impl<K, V> Clone for BloomGuardLayer<K, V> {
    fn clone(&self) -> Self {
        Self { guard: self.guard.clone() }
    }
}

impl<K, V> fmt::Debug for BloomGuardLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomGuardLayer")
            .field("keyspace", &self.guard.keyspace)
            .field("settings", &*self.guard.scans.settings.lock())
            .finish_non_exhaustive()
    }
}
