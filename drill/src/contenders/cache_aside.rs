//! Plain cache-aside: look in Redis, query on a miss, store. It has timeouts and remembers absences.

use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use redis::Cmd;
use tokio::time::timeout;

use super::Contender;
use super::plain_redis::{Entry, PlainRedis, key};
use crate::database::{Database, Item};
use crate::plan::Plan;
use crate::record::Stamp;

pub struct CacheAside {
    redis: PlainRedis,
    database: Database,
    query_timeout: Duration,
}

impl CacheAside {
    pub async fn start(plan: &Plan, database: Database) -> Result<Self> {
        Ok(Self { redis: PlainRedis::connect(plan).await?, database, query_timeout: plan.pace.query_timeout })
    }

    async fn entry(&self, id: u32) -> Result<Entry> {
        let stored = self.redis.get(id).await;
        if let Ok(Some(entry)) = stored {
            return Ok(entry);
        }
        let entry = Entry::new(timeout(self.query_timeout, self.database.find(id)).await??);
        if stored.is_ok() {
            // A failed store is no reason to fail the read.
            let _ = self.redis.run::<()>(entry.set(id, Duration::ZERO)?).await;
        }
        Ok(entry)
    }
}

impl Contender for CacheAside {
    fn read(&self, id: u32) -> BoxFuture<'_, Result<Option<Stamp>>> {
        Box::pin(async move { Ok(self.entry(id).await?.item.map(|item| item.stamp)) })
    }

    fn invalidate(&self, id: u32) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.redis.run(Cmd::del(key(id))))
    }
}

pub async fn seed(plan: &Plan, items: Vec<Item>) -> Result<()> {
    PlainRedis::connect(plan).await?.seed(items, Duration::ZERO).await
}
