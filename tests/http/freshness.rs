//! Lifetimes, validation and stale windows.

use std::time::Duration;

use axum::response::IntoResponse;
use futures::future::join_all;
use http::StatusCode;
use tokio::time::Instant;
use tower_levee::http::HttpCacheLayer;

use crate::site::*;

/// Answers once with `fields`, and with 503 from then on.
fn failing_after_one(cache: HttpCacheLayer, fields: Fields) -> (Site, Calls) {
    let (app, calls) = app(cache, async move |call, _| match call {
        1 => numbered(call, fields),
        _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    });
    (Site::InProcess(app), calls)
}

#[tokio::test(start_paused = true)]
async fn the_shorter_of_the_responses_lifetime_and_the_ttl_holds() {
    let cases: [(Fields, f64); 4] = [
        (&[("cache-control", "max-age=100, s-maxage=10")], 10.0),
        (&[("cache-control", "public, max-age=10"), ("age", "4")], 6.0),
        (&[("cache-control", "public, max-age=99999999999999999999999")], 600.0),
        (PUBLIC, 600.0),
    ];
    for (fields, seconds) in cases {
        let site = Site::InProcess(counting(cache(), fields));
        site.get("/").await;
        pass(seconds - 0.1).await;
        assert_eq!(site.get("/").await.body, "1", "{fields:?}");
        pass(0.1).await;
        assert_eq!(site.get("/").await.body, "2", "{fields:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_gives_its_age_and_follows_other_caches_in_cache_status() {
    let site = Site::InProcess(counting(cache().public(), &[("age", "30"), ("cache-status", "inner; hit")]));
    let labels = |page: &Page| page.headers.get_all("cache-status").iter().cloned().collect::<Vec<_>>();
    assert_eq!(labels(&site.get("/").await), ["inner; hit", "levee; fwd=miss"]);
    pass(5.5).await;
    let hit = site.get("/").await;
    assert_eq!(hit.header("age"), "35");
    assert_eq!(labels(&hit), ["inner; hit", "levee; hit"]);
}

#[tokio::test(start_paused = true)]
async fn a_public_route_remembers_a_missing_page_briefly_and_a_refusal_not_at_all() {
    for (status, bodies) in [(StatusCode::NOT_FOUND, ["1 1", "2 2"]), (StatusCode::FORBIDDEN, ["1 2", "3 4"])] {
        let site = Site::InProcess(app(cache().public(), async move |call, _| (status, call.to_string())).0);
        assert_eq!(site.twice().await, bodies[0]);
        pass(5.0).await;
        assert_eq!(site.twice().await, bodies[1]);
    }
}

#[tokio::test]
async fn a_clients_conditions_are_answered_by_the_cache() {
    const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";
    let (app, calls) = app(cache().public(), async |call, request| {
        assert!(!request.headers().contains_key("if-none-match"));
        numbered(call, &[("etag", "\"a,b\""), ("last-modified", MODIFIED)])
    });
    let site = Site::serve(app).await;
    let cases: [(Fields, u16); 6] = [
        (&[("if-none-match", "\"a,b\"")], 304),
        (&[], 200),
        (&[("if-none-match", "\"c\", W/\"a,b\"")], 304),
        (&[("if-none-match", "\"a\""), ("if-modified-since", MODIFIED)], 200),
        (&[("if-modified-since", MODIFIED)], 304),
        (&[("if-modified-since", "Tue, 31 Dec 2019 00:00:00 GMT")], 200),
    ];
    for (fields, status) in cases {
        let page = site.send("GET /", fields).await;
        assert_eq!((page.status.as_u16(), page.header("etag")), (status, "\"a,b\""), "{fields:?}");
        assert_eq!([&page.body, page.header("content-length")], [if status == 200 { "1" } else { "" }; 2]);
    }
    assert_eq!(calls.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_expired_response_is_revalidated_once_for_all_its_callers() {
    let (app, calls) = app(cache(), async |call, request| {
        pass(0.1).await;
        match request.headers().get("if-none-match") {
            Some(_) => (StatusCode::NOT_MODIFIED, [("cache-control", "s-maxage=20")]).into_response(),
            None => numbered(call, &[("cache-control", "s-maxage=10"), ("etag", "\"a\"")]),
        }
    });
    let site = Site::InProcess(app);
    site.get("/").await;
    pass(11.0).await;
    let pages = join_all((0..20).map(|_| site.get("/"))).await;
    assert!(pages.iter().all(|page| page.status == 200 && page.body == "1"));
    assert_eq!(pages[0].header("cache-status"), "levee; fwd=stale; fwd-status=304");
    pass(19.0).await;
    assert_eq!((site.get("/").await.header("age"), calls.count()), ("19", 2));
}

#[tokio::test(start_paused = true)]
async fn a_304_that_sets_a_cookie_or_names_another_version_renews_nothing() {
    let cases: [(Fields, &str, &str); 2] =
        [(&[("set-cookie", "a=b")], "1", "a=b"), (&[("etag", "\"other\"")], "3", "")];
    for (fields, body, cookie) in cases {
        let (app, _) = app(cache(), async move |call, _| match call {
            2 => (StatusCode::NOT_MODIFIED, numbered(call, fields)).into_response(),
            _ => numbered(call, &[("cache-control", "s-maxage=10"), ("etag", "\"a\"")]),
        });
        let site = Site::InProcess(app);
        site.get("/").await;
        pass(11.0).await;
        let (leader, next) = (site.get("/").await, site.get("/").await);
        assert_eq!((&*leader.body, leader.header("set-cookie")), (body, cookie));
        assert_eq!((&*next.body, next.header("set-cookie")), ("3", ""));
    }
}

#[tokio::test(start_paused = true)]
async fn stale_while_revalidate_answers_at_once_and_refreshes_once() {
    let (app, calls) = app(cache(), async |call, _| {
        pass(2.0).await;
        numbered(call, &[("cache-control", "s-maxage=1, stale-while-revalidate=10")])
    });
    let site = Site::InProcess(app);
    site.get("/").await;
    pass(2.0).await;
    let started = Instant::now();
    for page in join_all((0..10).map(|_| site.get("/"))).await {
        assert_eq!((&*page.body, page.header("cache-status")), ("1", "levee; hit; detail=stale"));
    }
    assert_eq!(started.elapsed(), Duration::ZERO);
    pass(2.1).await;
    assert_eq!((&*site.get("/").await.body, calls.count()), ("2", 2));
    pass(11.0).await;
    assert_eq!(site.get("/").await.body, "3");
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_a_server_error_until_its_window_ends() {
    let (site, calls) = failing_after_one(cache(), &[("cache-control", "public, max-age=1, stale-if-error=10")]);
    site.get("/").await;
    pass(2.0).await;
    for _ in 0..300 {
        assert_eq!(site.get("/").await.body, "1");
        pass(0.01).await;
    }
    assert!(calls.count() <= 5, "{} calls", calls.count());
    pass(6.0).await;
    assert_eq!(site.get("/").await.status, 503);
}

#[tokio::test(start_paused = true)]
async fn the_caches_own_stale_window_applies_unless_the_response_forbids_it() {
    let cases: [(Fields, u16); 3] = [
        (&[("cache-control", "s-maxage=1")], 200),
        (&[("cache-control", "s-maxage=1, stale-if-error=1")], 503),
        (&[("cache-control", "s-maxage=1, must-revalidate")], 503),
    ];
    for (fields, status) in cases {
        let mut pages = Pages::new();
        pages.local = pages.local.stale_if_error(TTL);
        let (site, _) = failing_after_one(pages.layer(), fields);
        site.get("/").await;
        pass(5.0).await;
        assert_eq!(site.get("/").await.status, status, "{fields:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_slower_than_its_own_lifetime_is_still_shielded() {
    let (app, calls) = app(cache(), async |call, _| {
        pass(3.0).await;
        numbered(call, &[("cache-control", "s-maxage=1")])
    });
    let site = Site::InProcess(app);
    join_all((0..20).map(|_| site.get("/"))).await;
    assert_eq!(calls.count(), 1);
}
