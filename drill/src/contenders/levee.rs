//! tower-levee's full stack, with and without batching.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use futures::future::BoxFuture;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tower::util::Either;
use tower::{ServiceBuilder, service_fn};
use tower_levee::{
    BatchLayer, BloomGuardLayer, Cached, CircuitBreakerLayer, Keyspace, Levee, LocalHotCacheLayer,
    OriginRateLimitLayer, RedisCacheLayer, RedisStore, lookup_fn,
};

use super::{Contender, Kind, SEEDS_AT_ONCE};
use crate::database::{Database, Item};
use crate::plan::{APPS, CONNECTIONS, LOCAL_CAPACITY, LOCAL_TTL, PAUSE, Plan, REDIS_TTL, ROWS, STALE_WINDOW};
use crate::record::{Stamp, now};

/// The failures in a row that open the circuit.
pub const BREAKER_THRESHOLD: u32 = 5;

/// What one app may send the database.
#[derive(Clone, Copy)]
pub struct Ceiling {
    pub per_second: u32,
    pub burst: u32,
}

impl Ceiling {
    /// The database is allowed a fifth of the load. Single queries get all of that, and batches a tenth.
    pub fn of(plan: &Plan) -> Self {
        let allowed = plan.pace.requests_per_second / 5 / APPS;
        let per_second = if plan.contender == Kind::Levee { allowed / 10 } else { allowed };
        Self { per_second, burst: per_second.div_ceil(10) }
    }
}

pub async fn start(plan: &Plan, database: Database) -> Result<Levee<u32, Item>> {
    let items = Keyspace::new("items");
    let bloom = BloomGuardLayer::with_state(&items, ROWS.into(), database.clone(), |database| {
        database.all_ids().map_ok(|ids| stream::iter(ids).map(anyhow::Ok)).try_flatten_stream().boxed()
    });
    let local = LocalHotCacheLayer::new(&items, LOCAL_TTL)
        .capacity(LOCAL_CAPACITY)
        .refresh_ahead(plan.pace.refresh_ahead)
        .stale_if_error(STALE_WINDOW);
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(BREAKER_THRESHOLD)
        .probes(1)
        .open_for(PAUSE)
        .call_timeout(plan.pace.query_timeout);
    let Ceiling { per_second, burst } = Ceiling::of(plan);
    let limiter = OriginRateLimitLayer::per_second(per_second)
        .burst(burst)
        .max_in_flight(CONNECTIONS as usize)
        .max_wait(plan.pace.patience / 4);

    let guards = ServiceBuilder::new().layer(breaker).layer(limiter);
    let origin = if plan.contender == Kind::Levee {
        let find_many = service_fn(move |ids| {
            let database = database.clone();
            async move { database.find_many(ids).await }
        });
        Either::Left(ServiceBuilder::new().layer(BatchLayer::new()).service(guards.service(find_many)))
    } else {
        Either::Right(guards.service(lookup_fn(async move |id| database.find(id).await)))
    };
    let stack = ServiceBuilder::new().layer(&bloom).layer(local).layer(redis(plan, &items)?).service(origin);
    bloom.wait_until_built().await?;
    Ok(Levee::new(&items, stack))
}

fn redis(plan: &Plan, items: &Keyspace<u32, Item>) -> Result<RedisCacheLayer<u32, Item>> {
    let store = RedisStore::open(&plan.redis_url)?.budget(plan.pace.redis_timeout);
    Ok(RedisCacheLayer::new(items, &store, REDIS_TTL)
        .refresh_ahead(plan.pace.refresh_ahead)
        .stale_if_error(STALE_WINDOW))
}

impl Contender for Levee<u32, Item> {
    fn read(&self, id: u32) -> BoxFuture<'_, Result<Option<Stamp>>> {
        Box::pin(async move { Ok(self.get_optional(id).await?.map(|item| item.stamp)) })
    }

    fn invalidate(&self, id: u32) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.keyspace().invalidate(&id).err_into())
    }
}

pub async fn seed(plan: &Plan, items: Vec<Item>) -> Result<()> {
    let rows: Arc<HashMap<_, _>> = Arc::new(items.into_iter().map(|item| (item.stamp.id, item)).collect());
    let origin = lookup_fn(async move |id| {
        let cached = |item: &Item| Cached::new(item.clone()).with_ttl(item.stamp.expires.saturating_sub(now()));
        Ok::<_, Infallible>(rows.get(&id).map(cached))
    });
    let items = Keyspace::new("items");
    let levee = Levee::new(&items, ServiceBuilder::new().layer(redis(plan, &items)?.jitter(0.0)).service(origin));
    let reads = stream::iter(0..ROWS).map(|id| levee.get(id).map_ok(drop));
    Ok(reads.buffer_unordered(SEEDS_AT_ONCE).try_collect().await?)
}
