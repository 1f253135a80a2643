//! The breaker, the limiter and the Bloom guard, with axum building a service for each connection.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::routing::{MethodRouter, get};
use futures::future::join_all;
use http::StatusCode;
use tower::ServiceBuilder;
use tower_levee::http::{HttpCacheLayer, RespondLayer, ServerErrors};
use tower_levee::{
    BloomGuardLayer, CircuitBreakerLayer, Keyspace, LocalHotCacheLayer, OriginRateLimitLayer, SingleflightLayer,
};

use crate::site::*;

/// Routes `/a` and `/b` behind one layer value, in each way that axum offers.
macro_rules! placements {
    ($layer:expr, $route:expr) => {{
        let both = |route: MethodRouter| Router::new().route("/a", route.clone()).route("/b", route);
        let place = |way| {
            let calls = Calls::default();
            let (layer, route): (_, MethodRouter) =
                (ServiceBuilder::new().layer(RespondLayer::http()).layer($layer), $route(calls.clone()));
            match way {
                0 => (both(route).layer(layer), calls),
                1 => (both(route).route_layer(layer), calls),
                _ => (both(route.layer(layer)), calls),
            }
        };
        [0, 1, 2].map(place)
    }};
}

fn answering(status: StatusCode) -> impl Fn(Calls) -> MethodRouter {
    move |calls| get(async move || (status, calls.next().to_string()))
}

fn twenty() -> impl Iterator<Item = &'static str> {
    ["/a", "/b"].into_iter().cycle().take(20)
}

fn limiter(burst: u32) -> OriginRateLimitLayer {
    OriginRateLimitLayer::per_second(1).burst(burst as _).max_wait(Duration::ZERO)
}

#[tokio::test]
async fn connections_and_routes_share_one_limiter() {
    for (app, calls) in placements!(limiter(5), answering(StatusCode::OK)) {
        let (site, started) = (Site::serve(app).await, std::time::Instant::now());
        let pages = join_all(twenty().map(|path| site.get(path))).await;
        let refused = pages.iter().filter(|page| page.status == 503 && page.header("retry-after") == "1").count();
        assert!((5..=5 + started.elapsed().as_secs() as usize).contains(&calls.count()), "{}", calls.count());
        assert_eq!(refused, 20 - calls.count());
    }
}

#[tokio::test]
async fn connections_and_routes_share_one_breaker() {
    let breaker = || CircuitBreakerLayer::new().consecutive_failures(3).open_for(TTL).classify(ServerErrors);
    for (status, reached) in
        [(StatusCode::BAD_GATEWAY, 3), (StatusCode::NOT_FOUND, 20), (StatusCode::NOT_IMPLEMENTED, 20)]
    {
        for (app, calls) in placements!(breaker(), answering(status)) {
            let site = Site::serve(app).await;
            for (sent, path) in twenty().enumerate() {
                let page = site.get(path).await;
                assert_eq!(page.status, if sent < reached { status } else { StatusCode::SERVICE_UNAVAILABLE });
                assert_eq!(page.headers.contains_key("retry-after"), sent >= reached);
            }
            assert_eq!(calls.count(), reached);
        }
    }
}

#[tokio::test]
async fn connections_share_one_cache_and_routes_share_no_entry() {
    for (app, calls) in placements!(cache().public(), answering(StatusCode::OK)) {
        let site = Site::serve(app).await;
        let pages = join_all(twenty().map(|path| site.get(path))).await;
        assert_ne!(pages[0].body, pages[1].body);
        assert_eq!(calls.count(), 2);
    }
}

#[tokio::test]
async fn connections_share_one_flight_table() {
    let keyspace = Keyspace::new("pages");
    let flights = SingleflightLayer::new(&keyspace);
    let mut merged = 0;
    let route = |calls: Calls| {
        merged += 18;
        let (flights, merged) = (flights.clone(), merged);
        get(async move || {
            calls.next();
            until(move || flights.stats().merged == merged).await;
        })
    };
    let route = std::cell::RefCell::new(route);
    for (app, calls) in placements!(HttpCacheLayer::new(&keyspace, flights.clone()).public(), route.borrow_mut()) {
        let site = Site::serve(app).await;
        assert!(join_all(twenty().map(|path| site.get(path))).await.iter().all(|page| page.status == 200));
        assert_eq!(calls.count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn traffic_that_bypasses_is_limited_and_a_refusal_is_covered_by_a_stale_response() {
    let layers = ServiceBuilder::new().layer(RespondLayer::http()).layer(cache()).layer(limiter(1));
    let page = async || numbered(1, &[("cache-control", "s-maxage=1, stale-if-error=60")]);
    let site = Site::InProcess(Router::new().route("/", get(page).route_layer(layers)));
    site.get("/").await;
    pass(2.0).await;
    assert_eq!(site.send("GET /", &[("cookie", "a")]).await.status, 200);
    assert_eq!(site.send("GET /", &[("cookie", "a")]).await.status, 503);
    assert_eq!(site.get("/").await.header("cache-status"), "levee; hit; detail=stale");
}

#[tokio::test]
async fn a_bloom_guard_turns_unknown_keys_away_until_a_write_makes_them() {
    let items = Keyspace::new("items");
    let guard =
        BloomGuardLayer::new(&items, 1_000, || futures::stream::iter([Ok::<u64, Infallible>(1)])).verify_per_second(0);
    guard.wait_until_built().await.unwrap();
    let keyed = ServiceBuilder::new().layer(guard).layer(LocalHotCacheLayer::new(&items, TTL));
    let cache = HttpCacheLayer::with_key(&items, keyed, |request| request.uri.path()[1..].parse().ok());
    let site = Site::serve(counting(cache.public(), &[("vary", "x-theme")])).await;

    let requests: &[(&str, Fields)] = &[("/1", &[]), ("/1", &[("x-theme", "dark")]), ("/1", &[]), ("/2", &[])];
    assert_eq!(site.bodies(requests).await, "1 2 1 Not Found");
    site.send("PUT /2", &[]).await;
    assert_eq!(site.bodies(requests).await, "1 2 1 4");
}
