use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tower_layer::Layer;

use super::Batch;
use super::batcher::{Batcher, Counts, Settings};
use super::members::CopyRow;
use crate::Key;

/// Merges concurrent calls for single keys into one query. See the [module](super) for an example.
///
/// Each service that it makes batches for its own origin, together with that service's clones. So
/// build the stack once and clone it. The counts cover all the services of the layer and its clones.
pub struct BatchLayer<K, V> {
    name: Arc<str>,
    settings: Settings,
    copy: Option<CopyRow<V>>,
    counts: Arc<OnceLock<Arc<Counts>>>,
    key: PhantomData<fn(K)>,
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
        Self { name: "origin".into(), settings, copy: None, counts: Arc::default(), key: PhantomData }
    }

    /// Names the layer in the metrics' `layer` label. Default `origin`.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into().into(), counts: Arc::default(), ..self }
    }

    /// Puts at most this many keys in one query. Default 100.
    ///
    /// # Panics
    /// If `keys` is zero.
    #[must_use]
    #[track_caller]
    pub fn max_size(mut self, keys: usize) -> Self {
        assert!(keys > 0, "max_size must be at least 1");
        self.settings.max_size = keys;
        self
    }

    /// Gathers keys for at most this long [under load](super#when-a-batch-is-sent). A lone key on an
    /// idle origin never waits. Default 5 ms.
    #[must_use]
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.settings.max_wait = wait;
        self
    }

    /// Gives a clone of a row to each caller in the batch that wants it. For a stack with no cache or
    /// singleflight above this layer: see [repeated keys](super#repeated-keys).
    #[must_use]
    pub fn clone_rows(self) -> Self
    where
        V: Clone,
    {
        Self { copy: Some(V::clone), ..self }
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> BatchStats {
        BatchStats { batches: self.counts().batches.get(), keys: self.counts().keys.get() }
    }

    fn counts(&self) -> &Arc<Counts> {
        self.counts.get_or_init(|| Counts::new(&self.name))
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
        Batch { inner, batcher: Batcher::new(self.settings, self.copy, self.counts().clone()) }
    }
}

impl<K, V> Clone for BatchLayer<K, V> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), counts: self.counts.clone(), ..*self }
    }
}

impl<K, V> fmt::Debug for BatchLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchLayer").field("name", &self.name).field("settings", &self.settings).finish()
    }
}
