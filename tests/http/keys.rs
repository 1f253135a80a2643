//! Different requests never have one entry.

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tower::ServiceBuilder;
use tower_levee::http::{HttpCacheLayer, RespondLayer, UriKey};
use tower_levee::{Keyspace, LocalHotCacheLayer};

use crate::site::*;

#[tokio::test]
async fn nested_routers_do_not_collide() {
    let layers = ServiceBuilder::new().layer(RespondLayer::http()).layer(cache().public());
    let nested = |body: &'static str| Router::new().route("/x", get(async move || body).route_layer(layers.clone()));
    let site = Site::serve(Router::new().nest("/a", nested("a")).nest("/b", nested("b"))).await;
    assert_eq!(site.bodies(&[("/a/x", &[]), ("/b/x", &[]), ("/a/x", &[])]).await, "a b a");
    assert_eq!(site.get("/b/x").await.header("cache-status"), "levee; hit");
}

#[tokio::test]
async fn queries_and_hosts_are_told_apart() {
    let site = Site::serve(counting(cache(), PUBLIC)).await;
    assert_eq!(site.bodies(&[("/?p=q%3Dr", &[]), ("/?p%3Dq=r", &[]), ("/?", &[]), ("/", &[])]).await, "1 2 3 4");
    let hosts: &[(&str, Fields)] = &[
        ("/", &[("host", "other.test")]),
        ("/", &[("host", "shop.test:8080")]),
        ("/", &[("host", "SHOP.test:80")]),
        ("http://shop.test", &[]),
    ];
    assert_eq!(site.bodies(hosts).await, "5 6 4 4");
}

#[tokio::test]
async fn a_request_that_is_unclear_about_its_host_fills_nothing() {
    let site = Site::serve(counting(cache(), PUBLIC)).await;
    let requests: &[(&str, Fields)] = &[
        ("/b", &[("host", "shop.test/a")]),
        ("http://shop.test/a/b", &[("host", "other.test")]),
        ("/a/b", &[("host", "shop.test"), ("host", "other.test")]),
        ("/a/b", &[]),
    ];
    assert_eq!(site.bodies(requests).await, "1 2 3 4");
}

#[tokio::test]
async fn a_request_that_spells_out_anothers_key_does_not_get_its_response() {
    let site = Site::serve(counting(cache(), PUBLIC)).await;
    let pairs: [[(&str, Fields); 2]; 6] = [
        [("/a/b", &[]), ("/b", &[("host", "shop.test/a")])],
        [("/c", &[]), ("/c", &[("host", "other.test"), ("host", "shop.test")])],
        [("/d", &[]), ("http://other.test/d", &[])],
        [("/e", &[("host", "shop.test:80:80")]), ("/e", &[("host", "shop.test:80")])],
        [("/%%34%31", &[]), ("/%41", &[])],
        [("/%61dmin", &[]), ("/admin", &[])],
    ];
    for (pair, first) in pairs.iter().zip((1..).step_by(2)) {
        assert_eq!(site.bodies(pair).await, format!("{first} {}", first + 1), "{pair:?}");
    }
}

#[test]
fn a_key_is_serialised_as_its_text() {
    let key = UriKey::from(&"http://Shop.test:80/%7ea%2f?b".parse().unwrap());
    let text = serde_json::to_string(&key).unwrap();
    assert_eq!(text, r#""shop.test/~a%2F?b""#);
    assert_eq!(serde_json::from_str::<UriKey>(&text).unwrap(), key);
}

#[tokio::test]
async fn a_very_long_uri_bypasses() {
    let site = Site::serve(counting(cache(), PUBLIC)).await;
    assert_eq!(site.get(&"/a".repeat(5_000)).await.header("cache-status"), "levee; fwd=bypass");
}

#[tokio::test]
async fn a_get_after_a_head_has_a_body() {
    let layers = ServiceBuilder::new().layer(RespondLayer::http()).layer(cache().public());
    let route = get(async || "page").head(async || ()).route_layer(layers);
    let site = Site::serve(Router::new().route("/", route)).await;
    site.send("HEAD /", &[]).await;
    assert_eq!(site.send("HEAD /", &[]).await.header("cache-status"), "levee; hit");
    assert_eq!(site.get("/").await.body, "page");
    let again = site.get("/").await;
    assert_eq!((&*again.body, again.header("cache-status")), ("page", "levee; hit"));
}

#[tokio::test]
async fn a_head_after_a_get_is_a_hit_with_its_length() {
    let site = Site::serve(counting(cache(), PUBLIC)).await;
    site.get("/").await;
    let head = site.send("HEAD /", &[]).await;
    assert_eq!((&*head.body, head.header("content-length"), head.header("cache-status")), ("", "1", "levee; hit"));
}

#[tokio::test]
async fn a_typed_key_merges_queries_keeps_paths_apart_and_invalidates_them_all() {
    let items = Keyspace::new("items");
    let cache = HttpCacheLayer::with_key(&items, LocalHotCacheLayer::new(&items, TTL), |request| {
        request.uri.path().split('/').nth(1)?.parse::<u64>().ok()
    });
    let site = Site::serve(counting(cache, PUBLIC)).await;
    let requests: &[(&str, Fields)] = &[("/42", &[]), ("/42?from=mail", &[]), ("/42/reviews", &[]), ("/7", &[])];
    assert_eq!(site.bodies(requests).await, "1 1 2 3");
    assert_eq!(site.bodies(requests).await, "1 1 2 3");
    items.invalidate(&42).await.unwrap();
    assert_eq!(site.bodies(requests).await, "4 4 5 3");
    assert_eq!(site.bodies(&[("/no-key", &[]), ("/no-key", &[])]).await, "6 7");
}

#[tokio::test]
async fn the_hosts_and_schemes_that_a_proxy_reports_are_told_apart() {
    let site = Site::serve(counting(cache(), PUBLIC)).await;
    let requests: &[(&str, Fields)] = &[
        ("/", &[]),
        ("/", &[("x-forwarded-host", "a.test"), ("x-forwarded-proto", "https")]),
        ("/", &[("x-forwarded-host", "b.test"), ("x-forwarded-proto", "https")]),
        ("/", &[("x-forwarded-host", "b.test"), ("x-forwarded-proto", "http")]),
        ("/", &[("forwarded", "for=192.0.2.1;host=a.test")]),
        ("/", &[("forwarded", "for=192.0.2.1;host=b.test")]),
        ("/", &[("forwarded", "For=192.0.2.2; host=b.test")]),
        ("/", &[("x-forwarded-for", "192.0.2.1"), ("forwarded", "for=192.0.2.1")]),
    ];
    assert_eq!([site.bodies(requests).await, site.bodies(requests).await], ["1 2 3 4 5 6 6 1"; 2]);
    site.send("PUT /", &[]).await;
    assert_eq!(site.bodies(&[requests[1], requests[0]]).await, "8 9");
}

#[tokio::test]
async fn a_redirect_to_https_is_not_served_to_the_client_that_followed_it() {
    for (location, bodies) in [("https://shop.test/", "1 2"), ("https://shop.test/a", "1 1")] {
        let (app, _) = app(cache().public(), async move |call, _| {
            (StatusCode::MOVED_PERMANENTLY, [("location", location)], call.to_string())
        });
        assert_eq!(Site::serve(app).await.twice().await, bodies, "{location}");
    }
}
