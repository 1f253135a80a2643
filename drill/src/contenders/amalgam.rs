//! amalgam-cache with its protections on: the Redis lock and backplane, fail-safe, eager refresh,
//! jitter, soft and hard timeouts, and its Redis circuit breakers.

use std::sync::Arc;
use std::time::Duration;

use amalgam::provider::{MessagePackSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker};
use amalgam::{Cache, CacheBuilder, EagerThreshold, EntryOptions, FactoryError, Timeout, source};
use anyhow::Result;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Contender, SEEDS_AT_ONCE};
use crate::database::{Database, Item};
use crate::plan::{LOCAL_CAPACITY, LOCAL_TTL, NOT_FOUND_TTL, PAUSE, Plan, REDIS_TTL, STALE_WINDOW};
use crate::record::{Stamp, now};

/// After this long, a read that has a stale copy takes it and leaves the query running.
const SOFT_TIMEOUT: Timeout = Timeout::After(Duration::from_millis(50));

type Value = Option<Arc<Item>>;

pub struct Amalgam {
    cache: Cache<Value>,
    database: Database,
}

impl Amalgam {
    pub async fn start(plan: &Plan, database: Database) -> Result<Self> {
        let (query, redis) = (Timeout::After(plan.pace.query_timeout), Timeout::After(plan.pace.redis_timeout));
        let options = options(plan)
            .with_memory_duration(LOCAL_TTL)
            .with_jitter_max(LOCAL_TTL / 10)
            .with_factory_timeouts(SOFT_TIMEOUT, query, true)
            .with_distributed_timeouts(redis, redis)
            .with_distributed_lock_timeout(redis);
        let cache = builder(plan)
            .await?
            .default_options(options)
            .max_capacity(LOCAL_CAPACITY)
            .backplane(Arc::new(RedisBackplane::connect(&plan.redis_url).await?))
            .distributed_locker(Arc::new(RedisDistributedLocker::connect(&plan.redis_url).await?))
            .distributed_circuit_breaker(PAUSE)
            .backplane_circuit_breaker(PAUSE)
            .try_build_ready()
            .await?;
        Ok(Self { cache, database })
    }
}

impl Contender for Amalgam {
    fn read(&self, id: u32) -> BoxFuture<'_, Result<Option<Stamp>>> {
        let database = self.database.clone();
        let load = source::factory(move |mut context: amalgam::FactoryContext<Value>| async move {
            let item = database.find(id).await.map_err(|error| FactoryError::new(error.to_string()))?;
            if item.is_none() {
                context.adapt(|options| options.with_duration(NOT_FOUND_TTL).with_memory_duration(NOT_FOUND_TTL));
            }
            Ok::<_, FactoryError>(item.map(Arc::new))
        });
        Box::pin(async move { Ok(self.cache.get_or_set(id.to_string(), load).await?.map(|item| item.stamp)) })
    }

    fn invalidate(&self, id: u32) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { Ok(self.cache.remove(id.to_string()).await?) })
    }
}

fn options(plan: &Plan) -> EntryOptions {
    EntryOptions::new(REDIS_TTL)
        .with_fail_safe(true, Some(STALE_WINDOW), Some(PAUSE))
        .with_eager_refresh(EagerThreshold::new(1.0 - plan.pace.refresh_ahead as f32))
}

async fn builder(plan: &Plan) -> Result<CacheBuilder<Value>> {
    let redis = Arc::new(RedisDistributedCache::connect(&plan.redis_url).await?);
    // The drills use no tags, and checking for them costs a command per read.
    Ok(Cache::builder().distributed(redis).serializer(Arc::new(MessagePackSerializer)).disable_tagging(true))
}

pub async fn seed(plan: &Plan, items: Vec<Item>) -> Result<()> {
    let cache = builder(plan).await?.default_options(options(plan).with_skip_memory(true, true)).try_build()?;
    let store = async |item: Item| {
        let (key, life) = (item.stamp.id.to_string(), item.stamp.expires.saturating_sub(now()));
        cache.set(key, Some(Arc::new(item))).options(|options| options.with_duration(life)).await
    };
    stream::iter(items).map(store).buffer_unordered(SEEDS_AT_ONCE).try_collect::<()>().await?;
    cache.shutdown().await?;
    Ok(())
}
