//! The endpoints. `?` on a read gives 404, 503 with `Retry-After`, 504 or 500.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use tower_levee::{Cached, Error};

use crate::database::NewItem;
use crate::shop::Shop;

pub const TOUR: &str = r#"  curl -i URL/items/42                # twice: see x-source change
  curl -i URL/items/99999
  curl -X PUT URL/items/42/price --json '{"price": 999}'
  curl -i URL/items --json '{"name": "Kettle", "price": 2500, "stock": 3}'
  curl -X POST URL/items/42/buy
  curl URL/items/42/stock
  curl URL/bestsellers
  curl URL/metrics"#;

pub fn router(shop: Shop) -> Router {
    Router::new()
        .route("/items", post(create))
        .route("/items/{id}", get(item))
        .route("/items/{id}/price", put(set_price))
        .route("/items/{id}/stock", get(stock))
        .route("/items/{id}/buy", post(buy))
        .route("/bestsellers", get(bestsellers))
        .with_state(shop)
}

async fn item(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<impl IntoResponse, Error> {
    let item = shop.items.get(id).await?;
    let source = format!("{:?}{}", Cached::source(&item), if item.is_stale() { ", stale" } else { "" });
    Ok(([("x-source", source.to_lowercase())], Json(item)))
}

async fn stock(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<impl IntoResponse, Error> {
    // Stock has no Bloom guard or cache of its own, so the item's stack turns absent ids away.
    shop.items.get(id).await?;
    Ok(Json(json!({ "stock": shop.stock.get(id).await? })))
}

/// An item that cannot be read just now is left out.
async fn bestsellers(State(shop): State<Shop>) -> Result<impl IntoResponse, Error> {
    let ids = shop.bestsellers.get(()).await?;
    Ok(Json(shop.items.get_many(ids.iter().copied()).await.into_iter().flatten().collect::<Vec<_>>()))
}

/// The id is known only after the insert. Adding it tells the Bloom guard, and drops a cached "not found".
async fn create(State(shop): State<Shop>, Json(item): Json<NewItem>) -> Result<impl IntoResponse, Error> {
    let insert = shop.database.insert(item);
    let write = shop.items.keyspace().write_with(async |touched| insert.await.inspect(|&id| touched.add(id)));
    let id = write.await.map_err(Error::new)?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/items/{id}"))], Json(json!({ "id": id }))))
}

#[derive(Deserialize)]
struct NewPrice {
    price: u32,
}

async fn set_price(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
    Json(new): Json<NewPrice>,
) -> Result<StatusCode, Error> {
    // A write tells the Bloom guard that its key may exist, so made-up ids are turned away first.
    shop.items.get(id).await?;
    let changed = shop.items.keyspace().write(id, shop.database.set_price(id, new.price)).await.map_err(Error::new)?;
    Ok(if changed { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}

/// Even with nothing stored, `write` keeps a later read from joining a query that began before the sale.
async fn buy(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<impl IntoResponse, Error> {
    shop.items.get(id).await?;
    let sold = shop.stock.keyspace().write(id, shop.database.sell(id)).await.map_err(Error::new)?;
    Ok(if sold { (StatusCode::OK, "bought\n") } else { (StatusCode::CONFLICT, "sold out\n") })
}
