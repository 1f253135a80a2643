//! An app's pool of PostgreSQL connections, which records every read query.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::tokio_postgres::{NoTls, Row};
use deadpool_postgres::{Client, Config, Pool, PoolConfig};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::plan::{CONNECTIONS, REDIS_TTL};
use crate::record::{Query, Stamp, now};

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    pub stamp: Stamp,
    pub body: String,
}

#[derive(Clone)]
pub struct Database {
    pool: Pool,
    delay: Duration,
    queries: Arc<Mutex<Vec<Query>>>,
}

impl Database {
    /// Each look-up takes `delay` longer, inside the server, after it has taken its snapshot.
    pub async fn connect(url: &str, delay: Duration) -> Result<Self> {
        let config =
            Config { url: Some(url.into()), pool: Some(PoolConfig::new(CONNECTIONS as usize)), ..Config::new() };
        let pool = config.create_pool(None, NoTls)?;
        try_join_all((0..CONNECTIONS).map(|_| pool.get())).await?;
        Ok(Self { pool, delay, queries: Arc::default() })
    }

    pub async fn find(&self, id: u32) -> Result<Option<Item>> {
        Ok(self.find_many(vec![id]).await?.remove(&id))
    }

    pub async fn find_many(&self, ids: Vec<u32>) -> Result<HashMap<u32, Item>> {
        let wanted: Vec<_> = ids.iter().copied().map(i64::from).collect();
        let select = "SELECT id, version, body FROM items";
        let delay = self.delay.as_secs_f64();
        let rows = self.recorded(ids, async |client| {
            let (test, argument) = match &wanted[..] {
                [id] => ("$1", id as _),
                _ => ("ANY($1)", &wanted as _),
            };
            let sleep = if delay > 0.0 { format!("AND (SELECT pg_sleep({delay})::text) = ''") } else { String::new() };
            let statement = client.prepare_cached(&format!("{select} WHERE id = {test} {sleep}")).await?;
            Ok(client.query(&statement, &[argument]).await?)
        });
        let (rows, loaded) = (rows.await?, now());
        let item = |row: &Row| {
            let stamp = Stamp { id: id_of(row), version: row.get(1), loaded, expires: loaded + REDIS_TTL };
            (stamp.id, Item { stamp, body: row.get(2) })
        };
        Ok(rows.iter().map(item).collect())
    }

    pub async fn all_ids(&self) -> Result<Vec<u32>> {
        let rows = self.recorded(Vec::new(), async |client| Ok(client.query("SELECT id FROM items", &[]).await?));
        Ok(rows.await?.iter().map(id_of).collect())
    }

    /// Gives the row's new version.
    pub async fn update(&self, id: u32) -> Result<i32> {
        let sql = "UPDATE items SET version = version + 1 WHERE id = $1 RETURNING version";
        Ok(self.pool.get().await?.query_one(sql, &[&i64::from(id)]).await?.get(0))
    }

    pub fn take_queries(&self) -> Vec<Query> {
        mem::take(&mut self.queries.lock())
    }

    /// A query counts once it has left the pool's queue: only then does the server see it.
    async fn recorded(&self, ids: Vec<u32>, run: impl AsyncFnOnce(Client) -> Result<Vec<Row>>) -> Result<Vec<Row>> {
        let client = self.pool.get().await;
        let index = {
            let mut queries = self.queries.lock();
            queries.push(Query { sent: now(), ids, rows: None });
            queries.len() - 1
        };
        let rows = run(client?).await?;
        if let Some(query) = self.queries.lock().get_mut(index) {
            query.rows = Some(rows.len());
        }
        Ok(rows)
    }
}

fn id_of(row: &Row) -> u32 {
    row.get::<_, i64>(0) as u32
}
