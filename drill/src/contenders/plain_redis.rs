//! Redis as the two hand-written contenders use it.

use std::time::Duration;

use anyhow::Result;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, Cmd, FromRedisValue};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::SEEDS_AT_ONCE;
use crate::database::Item;
use crate::plan::{NOT_FOUND_TTL, PAUSE, Plan};
use crate::record::{Moment, now};

/// An item, or the fact that there is none.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub item: Option<Item>,
    pub fresh_until: Moment,
}

impl Entry {
    pub fn new(item: Option<Item>) -> Self {
        Self { fresh_until: item.as_ref().map_or_else(|| now() + NOT_FOUND_TTL, |item| item.stamp.expires), item }
    }

    /// The command that stores it until `grace` after it has expired.
    pub fn set(&self, id: u32, grace: Duration) -> Result<Cmd> {
        let life = (self.fresh_until + grace).saturating_sub(now()).as_millis().max(1);
        Ok(Cmd::pset_ex(key(id), rmp_serde::to_vec(self)?, life as u64))
    }
}

pub fn key(id: u32) -> String {
    format!("items:{id}")
}

pub struct PlainRedis {
    connection: ConnectionManager,
    timeout: Duration,
}

impl PlainRedis {
    pub async fn connect(plan: &Plan) -> Result<Self> {
        let config = ConnectionManagerConfig::new().set_max_delay(PAUSE / 4).set_response_timeout(None);
        let connection = Client::open(&*plan.redis_url)?.get_connection_manager_with_config(config).await?;
        Ok(Self { connection, timeout: plan.pace.redis_timeout })
    }

    pub async fn run<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        Ok(timeout(self.timeout, command.query_async(&mut self.connection.clone())).await??)
    }

    pub async fn get(&self, id: u32) -> Result<Option<Entry>> {
        let bytes: Option<Vec<u8>> = self.run(Cmd::get(key(id))).await?;
        Ok(bytes.map(|bytes| rmp_serde::from_slice(&bytes)).transpose()?)
    }

    pub async fn seed(mut self, items: Vec<Item>, grace: Duration) -> Result<()> {
        for items in items.chunks(SEEDS_AT_ONCE) {
            let mut pipeline = redis::pipe();
            for item in items {
                pipeline.add_command(Entry::new(Some(item.clone())).set(item.stamp.id, grace)?);
            }
            pipeline.exec_async(&mut self.connection).await?;
        }
        Ok(())
    }
}
