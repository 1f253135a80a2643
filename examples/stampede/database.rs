//! An embedded SQLite database that counts its queries, behind a pool like a remote one's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

pub const CONNECTIONS: usize = 10;
/// SQLite has no network and answers in microseconds. This stands in for a server's round trip.
pub const ROUND_TRIP: Duration = Duration::from_millis(5);
pub const POOL_TIMEOUT: Duration = Duration::from_secs(1);

/// An item's name.
pub type Item = String;

/// A query that was sent, whether or not it got a connection.
pub struct Query {
    pub sent_at: Instant,
    pub keys: usize,
}

#[derive(Clone)]
pub struct Database {
    sqlite: Arc<Mutex<Connection>>,
    pool: Arc<Semaphore>,
    log: Arc<Mutex<Vec<Query>>>,
}

impl Database {
    /// A database of the items `0..count`.
    pub fn with_items(count: u32) -> Result<Self> {
        let sqlite = Connection::open_in_memory()?;
        sqlite.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT NOT NULL)", ())?;
        sqlite.execute(
            "WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id + 1 < ?1)
             INSERT INTO items SELECT id, 'item ' || id FROM ids",
            [count],
        )?;
        Ok(Self {
            sqlite: Arc::new(Mutex::new(sqlite)),
            pool: Arc::new(Semaphore::new(CONNECTIONS)),
            log: Arc::default(),
        })
    }

    pub async fn find(&self, id: u32) -> Result<Option<Item>> {
        Ok(self.find_many(vec![id]).await?.remove(&id))
    }

    pub async fn find_many(&self, ids: Vec<u32>) -> Result<HashMap<u32, Item>> {
        self.query(ids.len(), move |sqlite| {
            let sql = "SELECT id, name FROM items WHERE id IN (SELECT value FROM json_each(?1))";
            let ids = serde_json::Value::from(ids).to_string();
            sqlite.prepare_cached(sql)?.query_map([ids], |row| row.try_into())?.collect()
        })
        .await
    }

    pub async fn all_ids(&self) -> Result<Vec<u32>> {
        self.query(0, |sqlite| sqlite.prepare("SELECT id FROM items")?.query_map((), |row| row.get(0))?.collect()).await
    }

    /// Takes the table away, so that every query fails, or brings it back.
    pub fn set_down(&self, down: bool) -> Result<()> {
        let sql = if down { "ALTER TABLE items RENAME TO away" } else { "ALTER TABLE away RENAME TO items" };
        Ok(self.sqlite.lock().execute_batch(sql)?)
    }

    /// The queries since the last call.
    pub fn take_log(&self) -> Vec<Query> {
        mem::take(&mut self.log.lock())
    }

    async fn query<T, F>(&self, keys: usize, run: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    {
        self.log.lock().push(Query { sent_at: Instant::now(), keys });
        let connection = tokio::time::timeout(POOL_TIMEOUT, self.pool.clone().acquire_owned());
        let connection = connection.await.context("no free connection")??;
        let sqlite = self.sqlite.clone();
        let rows = tokio::task::spawn_blocking(move || {
            let _held = connection;
            thread::sleep(ROUND_TRIP);
            run(&sqlite.lock())
        });
        Ok(rows.await??)
    }
}
