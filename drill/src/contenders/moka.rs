//! moka's `try_get_with` over Redis, as a careful engineer would write it: merged misses, jitter,
//! remembered absences, timeouts, a pause for a failing Redis, stale copies when a query fails, and
//! invalidation by pub/sub.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::StreamExt;
use futures::future::BoxFuture;
use moka::Expiry;
use moka::future::Cache;
use parking_lot::Mutex;
use redis::{Client, Cmd};
use tokio::time::{sleep, timeout};

use super::Contender;
use super::plain_redis::{Entry, PlainRedis, key};
use crate::database::{Database, Item};
use crate::plan::{LOCAL_CAPACITY, LOCAL_TTL, PAUSE, Plan, STALE_WINDOW};
use crate::record::{Moment, Stamp, now};

const CHANNEL: &str = "invalidations";

pub struct Moka {
    local: Cache<u32, Arc<Entry>>,
    redis: PlainRedis,
    redis_paused_until: Mutex<Moment>,
    database: Database,
    query_timeout: Duration,
}

impl Moka {
    pub async fn start(plan: &Plan, database: Database) -> Result<Self> {
        let local = Cache::builder().max_capacity(LOCAL_CAPACITY).expire_after(LocalLife).build();
        let (client, follower) = (Client::open(&*plan.redis_url)?, local.clone());
        tokio::spawn(async move {
            loop {
                let _disconnected = follow_invalidations(&client, &follower).await;
                sleep(PAUSE).await;
            }
        });
        let (redis, query_timeout) = (PlainRedis::connect(plan).await?, plan.pace.query_timeout);
        Ok(Self { local, redis, redis_paused_until: Mutex::default(), database, query_timeout })
    }

    async fn load(&self, id: u32) -> Result<Arc<Entry>> {
        let stale = match self.unless_paused(self.redis.get(id)).await.flatten() {
            Some(entry) if now() < entry.fresh_until => return Ok(Arc::new(entry)),
            stale => stale,
        };
        let entry = match async { timeout(self.query_timeout, self.database.find(id)).await? }.await {
            Ok(item) => {
                let mut entry = Entry::new(item);
                entry.fresh_until = now() + jittered(entry.fresh_until.saturating_sub(now()));
                self.unless_paused(self.redis.run::<()>(entry.set(id, STALE_WINDOW)?)).await;
                entry
            }
            Err(error) => Entry { fresh_until: now() + PAUSE, ..stale.ok_or(error)? },
        };
        Ok(Arc::new(entry))
    }

    async fn unless_paused<T>(&self, command: impl Future<Output = Result<T>>) -> Option<T> {
        if now() < *self.redis_paused_until.lock() {
            return None;
        }
        command.await.inspect_err(|_| *self.redis_paused_until.lock() = now() + PAUSE).ok()
    }
}

impl Contender for Moka {
    fn read(&self, id: u32) -> BoxFuture<'_, Result<Option<Stamp>>> {
        Box::pin(async move {
            let entry = self.local.try_get_with(id, self.load(id)).await.map_err(|error| anyhow!(error))?;
            Ok(entry.item.as_ref().map(|item| item.stamp))
        })
    }

    fn invalidate(&self, id: u32) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.redis.run::<()>(Cmd::del(key(id))).await?;
            self.local.invalidate(&id).await;
            self.redis.run(Cmd::publish(CHANNEL, id)).await
        })
    }
}

async fn follow_invalidations(client: &Client, local: &Cache<u32, Arc<Entry>>) -> Result<()> {
    let mut subscription = client.get_async_pubsub().await?;
    subscription.subscribe(CHANNEL).await?;
    let mut messages = subscription.into_on_message();
    while let Some(message) = messages.next().await {
        local.invalidate(&message.get_payload::<u32>()?).await;
    }
    Ok(())
}

struct LocalLife;

impl Expiry<u32, Arc<Entry>> for LocalLife {
    fn expire_after_create(&self, _: &u32, entry: &Arc<Entry>, _: Instant) -> Option<Duration> {
        Some(jittered(LOCAL_TTL).min(entry.fresh_until.saturating_sub(now())))
    }

    fn expire_after_update(&self, id: &u32, entry: &Arc<Entry>, at: Instant, _: Option<Duration>) -> Option<Duration> {
        self.expire_after_create(id, entry, at)
    }
}

fn jittered(ttl: Duration) -> Duration {
    ttl.mul_f64(1.0 - 0.1 * fastrand::f64())
}

pub async fn seed(plan: &Plan, items: Vec<Item>) -> Result<()> {
    PlainRedis::connect(plan).await?.seed(items, STALE_WINDOW).await
}
