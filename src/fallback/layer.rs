use std::fmt;
use std::sync::Arc;

use tower_layer::Layer;

use super::Fallback;
use crate::cached::Outcome;
use crate::call::caught;
use crate::per_thread::{Handle, Handles, Spread};
use crate::telemetry::{Counter, Labels};
use crate::{Cached, Error, Key, Keyspace, Source};

/// Answers a refusal or a failure with a default. See the [module](super) for an example.
pub struct FallbackLayer<K, V>(Spread<Arc<Handles<Defaults<K, V>>>>);

type Compute<K, V> = Box<dyn Fn(&K, &Error) -> V + Send + Sync>;

pub(super) struct Defaults<K, V> {
    compute: Compute<K, V>,
    fallbacks: Counter,
}

/// What a [`FallbackLayer`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FallbackStats {
    /// Errors that were answered with a default. Beneath a cache, the callers of one load share one.
    pub fallbacks: u64,
}

impl<K: Key, V: Send + Sync + 'static> FallbackLayer<K, V> {
    /// Makes the layer. `default` should be quick: it runs when the origin is in trouble.
    pub fn new(keyspace: &Keyspace<K, V>, default: impl Fn(&K, &Error) -> V + Send + Sync + 'static) -> Self {
        let fallbacks = Counter::new("levee_fallbacks_total", &Labels::keyspace(keyspace.name()));
        let defaults = Arc::new(Defaults { compute: Box::new(default), fallbacks });
        Self(Spread::new(Arc::new(Handles::new(defaults))))
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> FallbackStats {
        FallbackStats { fallbacks: self.0.fallbacks.get() }
    }

    #[inline]
    pub(super) fn handle(&self) -> Handle<Defaults<K, V>> {
        self.0.take()
    }
}

impl<K, V> Defaults<K, V> {
    #[cold]
    pub(super) fn answer(&self, key: &K, error: Error) -> Outcome<V> {
        let Ok(default) = caught(|| (self.compute)(key, &error)) else { return Err(error) };
        self.fallbacks.increment();
        Ok(Cached::new(default).no_store().restamp(|stamp| stamp.source = Source::Fallback))
    }
}

impl<S, K, V> Layer<S> for FallbackLayer<K, V> {
    type Service = Fallback<S, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        Fallback { inner, layer: self.clone() }
    }
}

impl<K, V> Clone for FallbackLayer<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for FallbackLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FallbackLayer").finish_non_exhaustive()
    }
}
