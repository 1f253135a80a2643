//! The ways to read an item that are compared.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryFutureExt, stream};
use tower::util::Either;
use tower::{ServiceBuilder, service_fn};
use tower_levee::{
    BatchLayer, BloomGuardLayer, CircuitBreakerLayer, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer,
    lookup_fn,
};

use crate::database::{CONNECTIONS, Database, Item};

pub const CAPACITY: u64 = 10_000;
pub const QUERIES_PER_SECOND: u32 = 1_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Unprotected,
    Protected,
    ProtectedWithoutBatching,
}

#[derive(Clone)]
pub enum Reader {
    CacheAside(moka::sync::Cache<u32, Option<Item>>, Database),
    Levee(Levee<u32, Item>),
}

/// How a read ended. "There is no such item" is an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Fresh,
    Stale,
    Failed,
}

impl Reader {
    pub async fn new(setup: Setup, database: Database, rows: u32, ttl: Duration) -> Result<Self> {
        Ok(match setup {
            Setup::Unprotected => Self::CacheAside(
                moka::sync::Cache::builder().max_capacity(CAPACITY).time_to_live(ttl).build(),
                database,
            ),
            _ => Self::Levee(protect(database, rows, ttl, setup == Setup::Protected).await?),
        })
    }

    pub async fn read(&self, id: u32) -> Outcome {
        match self {
            Self::CacheAside(cache, _) if cache.get(&id).is_some() => Outcome::Fresh,
            Self::CacheAside(cache, database) => database.find(id).await.map_or(Outcome::Failed, |found| {
                cache.insert(id, found);
                Outcome::Fresh
            }),
            Self::Levee(levee) => match levee.get_optional(id).await {
                Ok(Some(item)) if item.is_stale() => Outcome::Stale,
                Ok(_) => Outcome::Fresh,
                Err(_) => Outcome::Failed,
            },
        }
    }
}

async fn protect(database: Database, rows: u32, ttl: Duration, batching: bool) -> Result<Levee<u32, Item>> {
    let items = Keyspace::<u32, Item>::new("items");
    let bloom = BloomGuardLayer::with_state(&items, rows.into(), database.clone(), |database| {
        database.all_ids().map_ok(|ids| stream::iter(ids).map(anyhow::Ok)).try_flatten_stream().boxed()
    });
    let guards = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new().open_for(Duration::from_millis(500)))
        .layer(OriginRateLimitLayer::per_second(QUERIES_PER_SECOND).burst(100).max_in_flight(CONNECTIONS));
    let origin = if batching {
        let find_many = service_fn(move |ids| {
            let database = database.clone();
            async move { database.find_many(ids).await }
        });
        Either::Left(ServiceBuilder::new().layer(BatchLayer::new()).service(guards.service(find_many)))
    } else {
        Either::Right(guards.service(lookup_fn(async move |id| database.find(id).await)))
    };
    let stack = ServiceBuilder::new()
        .layer(&bloom)
        .layer(LocalHotCacheLayer::new(&items, ttl).capacity(CAPACITY).stale_if_error(Duration::from_secs(600)))
        .service(origin);
    bloom.wait_until_built().await?;
    Ok(Levee::new(&items, stack))
}
