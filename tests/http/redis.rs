//! Two instances with a Redis cache in their keyed stacks.

#[path = "../redis/support/server.rs"]
#[allow(dead_code)]
mod server;

use std::time::{Duration, UNIX_EPOCH};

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

/// What version 0.1.0 stored for `GET /a` with `x-theme: dark`, from the entry's size on.
const RELEASED: &[u8] =
    b"\x00\x00\x01\x80\x86S7\x9du\xefl\xb8\x87\xa6status\xcc\xc8\xa7headers\x98\x92\xa3age\xc4\x010\
    \x92\xaccontent-type\xc4\x19text/plain; charset=utf-8\x92\xa4vary\xc4\x07x-theme\x92\xa4link\xc4\x03<a>\
    \x92\xa4link\xc4\x03<b>\x92\xa5x-raw\xc4\x04caf\xe9\x92\xaecontent-length\xc4\x011\
    \x92\xaccache-status\xc4\nlevee; hit\xa4body\xc4\x011\xa8trailers\x90\
    \xa5terms\x86\xabinitial_age\x82\xa4secs\x00\xa5nanos\x00\xa8lifetime\xc0\xb6stale_while_revalidate\xc0\
    \xaestale_if_error\xc0\xadhas_validator\xc2\xb5despite_authorization\xc2\
    \xa8selector\x83\xa5scope\xc4\x00\xa9head_only\xc2\xa6fields\x91\x92\xa7x-theme\xc4\x04dark\
    \xaageneration\x92\xcf\x86gk\\\xe6\x80oQ\xcfM\xb4\xfd\x8c9\xa3\xcd@";

#[tokio::test]
async fn a_response_that_the_first_release_stored_is_a_hit() {
    let (server, calls) = (Server::start(), Calls::default());
    let (site, _store) = instance(&server, &calls).await;
    let time = |after: Duration| (UNIX_EPOCH.elapsed().unwrap() + after).as_millis().to_be_bytes()[10..].to_vec();
    let (now, later) = (time(Duration::ZERO), time(TTL));
    let entry = [b"L\x01", &[0; 8][..], &later, b"\x00\x02", &[0; 4], &now, &later, RELEASED].concat();
    server.set("pages:shop.test/a", &entry);

    let page = site.send("GET /a", &[("x-theme", "dark")]).await;
    assert_eq!((&*page.body, page.header("cache-status"), calls.count()), ("1", "levee; hit", 0));
    assert_eq!(page.headers["x-raw"].as_bytes(), b"caf\xe9");
    let proxied = site.send("GET /a", &[("x-theme", "dark"), ("x-forwarded-proto", "https")]).await;
    assert_eq!(proxied.header("cache-status"), "levee; hit");
    assert_eq!(site.send("GET /a", &[("x-theme", "light")]).await.header("cache-status"), "levee; fwd=miss");
}
