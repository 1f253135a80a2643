//! Two instances with a Redis cache in their keyed stacks.

#[path = "../redis/support/server.rs"]
#[allow(dead_code)]
mod server;

use std::time::Duration;

use axum::response::IntoResponse;
use http::HeaderValue;
use tower::ServiceBuilder;
use tower_levee::http::HttpCacheLayer;
use tower_levee::redis::{RedisCacheLayer, RedisStore};

use self::server::Server;
use crate::site::*;

const VARIANTS: &[(&str, Fields)] = &[("/", &[("x-theme", "dark")]), ("/", &[("x-theme", "light")])];

/// Numbers its bodies by `calls`, and sets a cookie on `/login`.
async fn instance(server: &Server, calls: &Calls) -> (Site, RedisStore) {
    let store = RedisStore::open(server.url()).unwrap().budget(Duration::from_secs(10));
    let Pages { keyspace, local } = Pages::new();
    let keyed = ServiceBuilder::new().layer(local).layer(RedisCacheLayer::new(&keyspace, &store, TTL));
    let calls = calls.clone();
    let (app, _) = app(HttpCacheLayer::new(&keyspace, keyed).public(), async move |_, request| {
        let cookie = (request.uri() == "/login").then_some([("set-cookie", "a=b")]);
        let raw = [("x-raw", HeaderValue::from_bytes(b"caf\xe9").unwrap())];
        (cookie, raw, numbered(calls.next(), &[("vary", "x-theme"), ("link", "<a>"), ("link", "<b>")])).into_response()
    });
    let site = Site::serve(app).await;
    store.ping().await.unwrap();
    until(|| store.stats().stream_is_current).await;
    (site, store)
}

#[tokio::test]
async fn a_response_loaded_by_one_instance_is_a_hit_on_another_and_a_private_one_is_not() {
    let (server, calls) = (Server::start(), Calls::default());
    let ((a, _), (b, _)) = (instance(&server, &calls).await, instance(&server, &calls).await);
    a.get("/").await;
    let page = b.get("/").await;
    assert_eq!((&*page.body, page.header("cache-status")), ("1", "levee; hit"));
    assert_eq!(page.headers["x-raw"].as_bytes(), b"caf\xe9");
    assert_eq!(page.headers.get_all("link").iter().collect::<Vec<_>>(), ["<a>", "<b>"]);
    assert_eq!([a.get("/login").await.body, b.get("/login").await.body], ["2", "3"]);
}

#[tokio::test]
async fn a_write_on_one_instance_invalidates_every_variant_on_another() {
    let (server, calls) = (Server::start(), Calls::default());
    let ((a, _), (b, b_store)) = (instance(&server, &calls).await, instance(&server, &calls).await);
    assert_eq!([a.bodies(VARIANTS).await, b.bodies(VARIANTS).await, b.bodies(VARIANTS).await], ["1 2", "1 3", "1 3"]);
    a.send("PUT /", &[]).await;
    until(|| b_store.stats().invalidations_received > 0).await;
    assert_eq!([b.bodies(VARIANTS).await, a.bodies(VARIANTS).await], ["5 6", "5 7"]);
}
