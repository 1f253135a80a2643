//! The shop's SQL. It knows nothing of caches.

use std::collections::HashMap;
use std::path::Path;

use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Result, SqlitePool};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS items (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, price INTEGER NOT NULL, stock INTEGER NOT NULL, sold INTEGER NOT NULL
    );
    WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 10000)
    INSERT OR IGNORE INTO items SELECT id, 'Item ' || id, 100 + id * 37 % 9900, 100, id * 7919 % 1000 FROM ids;
";

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub id: i64,
    pub name: String,
    /// In cents.
    pub price: u32,
}

#[derive(Deserialize)]
pub struct NewItem {
    name: String,
    price: u32,
    stock: u32,
}

#[derive(Clone)]
pub struct Database(SqlitePool);

// The methods take `self`, so that their futures can outlive the request that began them.
impl Database {
    pub async fn open(file: &Path) -> Result<Self> {
        let options =
            SqliteConnectOptions::new().filename(file).create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let pool = SqlitePool::connect_with(options).await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        Ok(Self(pool))
    }

    pub fn all_ids(&self) -> BoxStream<'_, Result<i64>> {
        sqlx::query_scalar("SELECT id FROM items").fetch(&self.0)
    }

    pub async fn items(self, ids: Vec<i64>) -> Result<HashMap<i64, Item>> {
        let sql = "SELECT id, name, price FROM items WHERE id IN (SELECT value FROM json_each(?))";
        let rows = sqlx::query_as(sql).bind(serde_json::Value::from(ids).to_string()).fetch_all(&self.0).await?;
        Ok(rows.into_iter().map(|(id, name, price)| (id, Item { id, name, price })).collect())
    }

    pub async fn stock(self, id: i64) -> Result<Option<u32>> {
        sqlx::query_scalar("SELECT stock FROM items WHERE id = ?").bind(id).fetch_optional(&self.0).await
    }

    pub async fn bestsellers(self) -> Result<Vec<i64>> {
        sqlx::query_scalar("SELECT id FROM items ORDER BY sold DESC, id LIMIT 10").fetch_all(&self.0).await
    }

    /// Gives the new item's id.
    pub async fn insert(self, item: NewItem) -> Result<i64> {
        let insert = sqlx::query("INSERT INTO items (name, price, stock, sold) VALUES (?, ?, ?, 0)");
        Ok(insert.bind(item.name).bind(item.price).bind(item.stock).execute(&self.0).await?.last_insert_rowid())
    }

    /// False if there is no such item.
    pub async fn set_price(self, id: i64, price: u32) -> Result<bool> {
        let update = sqlx::query("UPDATE items SET price = ? WHERE id = ?").bind(price).bind(id);
        Ok(update.execute(&self.0).await?.rows_affected() > 0)
    }

    /// False if there is none to sell.
    pub async fn sell(self, id: i64) -> Result<bool> {
        let update = sqlx::query("UPDATE items SET stock = stock - 1, sold = sold + 1 WHERE id = ? AND stock > 0");
        Ok(update.bind(id).execute(&self.0).await?.rows_affected() > 0)
    }
}
