use std::fmt;
use std::sync::Arc;

use tower::util::Either;
use tower_layer::Layer;

use super::Singleflight;
use crate::flight::Flights;
use crate::{Key, Keyspace};

/// Merges concurrent calls for one key. See the [module](super) for an example.
///
/// Its clones, and all services made from them, share their loads.
pub struct SingleflightLayer<K, V> {
    pub(super) flights: Arc<Flights<K, V>>,
}

/// What a [`SingleflightLayer`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SingleflightStats {
    /// Calls to the service beneath.
    pub loads: u64,
    /// Calls that shared another's load.
    pub merged: u64,
}

impl<K: Key, V: Send + Sync + 'static> SingleflightLayer<K, V> {
    /// Makes the layer for the keys of `keyspace`.
    pub fn new(keyspace: &Keyspace<K, V>) -> Self {
        Self { flights: Flights::new(keyspace, "singleflight") }
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> SingleflightStats {
        SingleflightStats { loads: self.flights.loads.get(), merged: self.flights.merged.get() }
    }
}

impl<S, K, V> Layer<S> for SingleflightLayer<K, V> {
    type Service = Singleflight<S, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        Singleflight { inner, layer: self.clone() }
    }
}

impl<K, V> Clone for SingleflightLayer<K, V> {
    fn clone(&self) -> Self {
        Self { flights: self.flights.clone() }
    }
}

impl<K, V> fmt::Debug for SingleflightLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SingleflightLayer").field("keyspace", &self.flights.keyspace).finish()
    }
}

/// A cache layer that configuration can switch off. Without it, concurrent calls are still merged.
///
/// tower's `option_layer` cannot do this, because a cache changes the response type.
///
/// ```
/// use std::time::Duration;
/// use tower::ServiceBuilder;
/// use tower_levee::testing::Origin;
/// use tower_levee::{Keyspace, Levee, LocalHotCacheLayer, optional_cache};
///
/// let items = Keyspace::<u64, u64>::new("items");
/// let ttl: Option<Duration> = None;
/// let stack = ServiceBuilder::new()
///     .layer(optional_cache(&items, ttl.map(|ttl| LocalHotCacheLayer::new(&items, ttl))))
///     .service(Origin::table([(1, 1)]));
/// let levee = Levee::new(&items, stack);
/// ```
pub fn optional_cache<L, K: Key, V: Send + Sync + 'static>(
    keyspace: &Keyspace<K, V>,
    cache: Option<L>,
) -> Either<L, SingleflightLayer<K, V>> {
    cache.map_or_else(|| Either::Right(SingleflightLayer::new(keyspace)), Either::Left)
}
