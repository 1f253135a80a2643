use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tower_layer::Layer;

use super::Batch;
use super::batcher::{Batcher, Settings};
use crate::Key;

/// Merges concurrent calls for single keys into one query. See the [module](super) for an example.
///
/// Its clones, and all services made from them, share their batches, and a batch goes to the
/// service of its first caller. So make one layer for each origin. Changing a setting starts another.
pub struct BatchLayer<K, V> {
    name: Arc<str>,
    settings: Settings,
    batcher: Arc<OnceLock<Arc<Batcher<K, V>>>>,
}

/// What a [`BatchLayer`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchStats {
    /// Batches that the service beneath has answered, failed or refused.
    pub batches: u64,
    /// The keys in those batches.
    pub keys: u64,
}

impl<K: Key, V> BatchLayer<K, V> {
    /// Makes the layer with the [default settings](super#defaults).
    pub fn new() -> Self {
        let settings = Settings { max_size: 100, max_wait: Duration::from_millis(5) };
        Self { name: "origin".into(), settings, batcher: Arc::default() }
    }

    /// Names the layer in the metrics' `layer` label. Default `origin`.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with(|layer| layer.name = name.into().into())
    }

    /// Puts at most this many keys in one query. Default 100.
    ///
    /// # Panics
    /// If `keys` is zero.
    #[must_use]
    #[track_caller]
    pub fn max_size(self, keys: usize) -> Self {
        assert!(keys > 0, "max_size must be at least 1");
        self.with(|layer| layer.settings.max_size = keys)
    }

    /// Gathers keys for at most this long [under load](super#when-a-batch-is-sent). A lone key on an
    /// idle origin never waits. Default 5 ms.
    #[must_use]
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(|layer| layer.settings.max_wait = wait)
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> BatchStats {
        BatchStats { batches: self.batcher().batches.get(), keys: self.batcher().keys.get() }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self.batcher = Arc::default();
        self
    }

    fn batcher(&self) -> &Arc<Batcher<K, V>> {
        self.batcher.get_or_init(|| Batcher::new(&self.name, self.settings))
    }
}

impl<K: Key, V> Default for BatchLayer<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S, K: Key, V> Layer<S> for BatchLayer<K, V> {
    type Service = Batch<S, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        Batch { inner, batcher: self.batcher().clone() }
    }
}

impl<K, V> Clone for BatchLayer<K, V> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), settings: self.settings, batcher: self.batcher.clone() }
    }
}

impl<K, V> fmt::Debug for BatchLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchLayer").field("name", &self.name).field("settings", &self.settings).finish()
    }
}
