//! The handlers.

use std::time::Duration;

use tonic::Status;
use tower::ServiceBuilder;
use tower_levee::http::StoredResponse;
use tower_levee::{Keyspace, Levee, LocalHotCacheLayer, lookup_fn};

use crate::database::Database;
use crate::proto::{Item, ItemId, Order, Quote};

#[derive(Clone)]
pub struct Shop {
    database: Database,
    /// `GetItem`'s responses, by item.
    items: Keyspace<u64, StoredResponse>,
    prices: Levee<u64, u64>,
}

impl Shop {
    pub fn new(database: Database, items: Keyspace<u64, StoredResponse>) -> Self {
        let (prices, origin) = (Keyspace::new("prices"), database.clone());
        let stack = ServiceBuilder::new()
            .layer(LocalHotCacheLayer::new(&prices, Duration::from_secs(30)))
            .service(lookup_fn(async move |id| origin.price(id).await));
        Self { database, items, prices: Levee::new(&prices, stack) }
    }

    /// Knows nothing of caching: the server's layers protect it.
    pub async fn get_item(&self, ItemId { id }: ItemId) -> Result<Item, Status> {
        let cents = self.database.price(id).await.map_err(|_| Status::internal("the database failed"))?;
        Ok(Item { id, cents: cents.ok_or_else(|| Status::not_found("no such item"))? })
    }

    /// Every quote is different, so this caches the row and not the response. `?` makes the status.
    pub async fn get_quote(&self, order: Order) -> Result<Quote, Status> {
        let price = self.prices.get(order.id).await?;
        let cents = price.checked_mul(order.quantity).ok_or_else(|| Status::out_of_range("the order is too large"))?;
        Ok(Quote { cents })
    }

    /// Invalidates the row, and then the responses.
    pub async fn set_price(&self, Item { id, cents }: Item) -> Result<ItemId, Status> {
        let update = self.prices.keyspace().write(id, self.database.clone().set_price(id, cents));
        self.items.write(id, update).await;
        Ok(ItemId { id })
    }
}
