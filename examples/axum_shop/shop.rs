//! The app's state: a stack for each kind of read.

use std::time::Duration;

use futures::TryFutureExt;
use tower::ServiceBuilder;
use tower_levee::{
    BatchLayer, BloomGuardLayer, CircuitBreakerLayer, FallbackLayer, HotKeysLayer, Keyspace, Levee, LocalHotCacheLayer,
    OriginRateLimitLayer, RedisCacheLayer, RedisStore, SingleflightLayer, lookup_fn, optional_cache,
};

use crate::database::{Database, Item};

const HOUR: Duration = Duration::from_secs(3_600);

#[derive(Clone)]
pub struct Shop {
    pub database: Database,
    pub items: Levee<i64, Item>,
    pub stock: Levee<i64, u32>,
    pub bestsellers: Levee<(), Vec<i64>>,
}

/// One breaker and one budget for the one database. Every stack shares them.
type Guards = (CircuitBreakerLayer, OriginRateLimitLayer);

impl Shop {
    pub fn new(database: Database, redis: Option<&RedisStore>) -> Self {
        let guards = (CircuitBreakerLayer::new(), OriginRateLimitLayer::per_second(2_000).max_in_flight(8));
        Self {
            items: items(database.clone(), &guards, redis),
            stock: stock(database.clone(), &guards),
            bestsellers: bestsellers(database.clone(), &guards),
            database,
        }
    }
}

/// Read far more than written, and probed by crawlers: every layer.
fn items(database: Database, guards: &Guards, redis: Option<&RedisStore>) -> Levee<i64, Item> {
    let items = Keyspace::new("items");
    let shared = redis.map(|redis| RedisCacheLayer::new(&items, redis, HOUR / 2).stale_if_error(HOUR));
    let stack = ServiceBuilder::new()
        .layer(BloomGuardLayer::with_state(&items, 100_000, database.clone(), Database::all_ids))
        .layer(HotKeysLayer::per_second(&items, 100))
        .layer(LocalHotCacheLayer::new(&items, Duration::from_secs(30)).stale_if_error(HOUR))
        .layer(optional_cache(&items, shared))
        .layer(BatchLayer::new())
        .layer(guards)
        .service_fn(move |ids| database.clone().items(ids));
    Levee::new(&items, stack)
}

/// Must be current, so nothing is stored. Concurrent reads still share one query.
fn stock(database: Database, guards: &Guards) -> Levee<i64, u32> {
    let stock = Keyspace::new("stock");
    let stack = ServiceBuilder::new()
        .layer(SingleflightLayer::new(&stock))
        .layer(guards)
        .service(lookup_fn(move |id| database.stock(id)));
    Levee::new(&stock, stack)
}

/// Costly, and may lag: only the first reader waits for it, and none ever gets an error.
fn bestsellers(database: Database, guards: &Guards) -> Levee<(), Vec<i64>> {
    let bestsellers = Keyspace::new("bestsellers");
    let stack = ServiceBuilder::new()
        .layer(LocalHotCacheLayer::new(&bestsellers, Duration::from_secs(10)).stale_while_revalidate(Duration::MAX))
        .layer(FallbackLayer::new(&bestsellers, |_, _| Vec::new()))
        .layer(guards)
        .service(lookup_fn(move |()| database.bestsellers().map_ok(Some)));
    Levee::new(&bestsellers, stack)
}
