//! A tonic server protected in two ways: by layers on the server, and by a `Levee` inside a handler.
//!
//! ```text
//! cargo run --features tonic --example tonic_shop
//! ```
//!
//! It serves on a loopback port, calls itself, prints what reached the database, and ends.

mod database;
mod proto;
mod shop;

use std::time::Duration;

use futures::future::try_join_all;
use prost::Message;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tower::ServiceBuilder;
use tower_levee::grpc::{GrpcCacheLayer, GrpcErrors};
use tower_levee::http::RespondLayer;
use tower_levee::{CircuitBreakerLayer, Keyspace, LocalHotCacheLayer, OriginRateLimitLayer};

use crate::database::Database;
use crate::proto::{GET_ITEM, GET_QUOTE, Item, ItemId, Order, Quote, SET_PRICE, call};
use crate::shop::Shop;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let database = Database::default();
    let items = Keyspace::new("items");
    let keyed = LocalHotCacheLayer::new(&items, Duration::from_secs(30));
    let item_id = |_: &_, message: &[u8]| Some(ItemId::decode(message).ok()?.id);
    let layers = ServiceBuilder::new()
        .layer(RespondLayer::grpc())
        .layer(GrpcCacheLayer::with_key(&items, keyed, [GET_ITEM], item_id))
        .layer(CircuitBreakerLayer::new().consecutive_failures(5).classify(GrpcErrors))
        .layer(OriginRateLimitLayer::per_second(500).burst(200));

    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let url = format!("http://{}", incoming.local_addr()?);
    let server = Server::builder().layer(layers).add_service(Shop::new(database.clone(), items));
    tokio::spawn(server.serve_with_incoming(incoming));
    println!("serving on {url}");

    visit(&Channel::from_shared(url)?.connect().await?, &database).await
}

async fn visit(channel: &Channel, database: &Database) -> anyhow::Result<()> {
    let report =
        |what: &str, answer: String| println!("{what:<34}{answer:<34}{} database reads", database.take_reads());
    let get_item = |id| call::<Item>(channel, GET_ITEM, ItemId { id });
    let get_quote = |id, quantity| call::<Quote>(channel, GET_QUOTE, Order { id, quantity });
    let set_price = |id, cents| call::<ItemId>(channel, SET_PRICE, Item { id, cents });

    set_price(1, 2_500).await?;
    let items = try_join_all((0..500).map(|_| get_item(1))).await?;
    report("500 GetItem at once", format!("{} cents", items[0].cents));

    let quotes = try_join_all((1..=100).map(|quantity| get_quote(1, quantity))).await?;
    report("100 different GetQuote at once", format!("{} to {} cents", quotes[0].cents, quotes[99].cents));

    set_price(1, 1_900).await?;
    report("SetPrice, then GetItem", format!("{} cents", get_item(1).await?.cents));
    let unknown = get_quote(2, 1).await.map_or_else(|status| status.code(), |_| tonic::Code::Ok);
    report("GetQuote for an unknown item", format!("{unknown:?}"));

    database.go_down();
    let mut codes = Vec::new();
    for id in 100..200 {
        codes.extend(get_item(id).await.err().map(|status| status.code()));
    }
    let runs: Vec<_> = codes.chunk_by(PartialEq::eq).map(|run| format!("{} {:?}", run.len(), run[0])).collect();
    report("100 GetItem in an outage", runs.join(", "));
    report("the cached item in the outage", format!("{} cents", get_item(1).await?.cents));
    Ok(())
}
