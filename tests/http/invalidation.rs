//! Unsafe methods, and the keyspace.

use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use futures::FutureExt;
use http::{Method, StatusCode};
use tower_levee::http::{HttpCacheLayer, UriKey};
use tower_levee::{Keyspace, LocalHotCacheLayer};

use crate::site::*;

const VARIANTS: &[(&str, Fields)] = &[("/a/b", &[("x-theme", "dark")]), ("/a/b", &[("x-theme", "light")])];

/// Its GETs vary, and a write answers with the status and `Location` that it is sent.
async fn site() -> Site {
    let (app, _) = app(cache().public(), async |call, request| {
        let field = |name| request.headers().get(name).map(|value| value.to_str().unwrap().to_owned());
        match field("x-status") {
            None => numbered(call, &[("vary", "x-theme")]),
            Some(status) => {
                (status.parse::<StatusCode>().unwrap(), field("x-location").map(|to| [("location", to)]), ())
                    .into_response()
            }
        }
    });
    let site = Site::serve(app).await;
    assert_eq!(site.bodies(VARIANTS).await, "1 2");
    site
}

#[tokio::test]
async fn a_successful_unsafe_method_invalidates_all_variants() {
    for (method, status, bodies) in [
        ("POST", "200", "4 5"),
        ("PUT", "204", "4 5"),
        ("DELETE", "303", "4 5"),
        ("PATCH", "200", "4 5"),
        ("POST", "403", "1 2"),
        ("OPTIONS", "200", "1 2"),
    ] {
        let site = site().await;
        site.send(&format!("{method} /a/b"), &[("x-status", status), ("authorization", "admin")]).await;
        assert_eq!(site.bodies(VARIANTS).await, bodies, "{method} {status}");
    }
}

#[tokio::test]
async fn it_also_invalidates_its_location_on_the_same_host() {
    for (location, bodies) in [
        ("/a/b", "4 5"),
        ("b#top", "4 5"),
        ("../a/./b", "4 5"),
        ("https://SHOP.test:443/a/b", "4 5"),
        ("//shop.test/a/b", "4 5"),
        ("http://other.test/a/b", "1 2"),
        ("/a/b?c", "1 2"),
    ] {
        let site = site().await;
        site.send("POST /a/new", &[("x-status", "201"), ("x-location", location)]).await;
        assert_eq!(site.bodies(VARIANTS).await, bodies, "{location}");
    }
}

#[tokio::test]
async fn it_reaches_every_spelling_of_its_uri() {
    let spellings: &[(&str, Fields)] =
        &[("/%7e%c3%a9", &[]), ("/~%C3%A9", &[]), ("/~%C3%A9", &[("host", "shop.test:443")])];
    for (target, host) in
        [("/%7E%C3%a9", "shop.test"), ("/~%C3%A9", "Shop.test:443"), ("http://shop.test:80/~%c3%a9", "shop.test")]
    {
        let site = Site::serve(counting(cache(), PUBLIC)).await;
        assert_eq!([site.bodies(spellings).await, site.bodies(spellings).await], ["1 2 3"; 2]);
        site.send(&format!("PUT {target}"), &[("host", host)]).await;
        assert_eq!(site.bodies(spellings).await, "5 6 7", "{target}");
    }
}

#[tokio::test]
async fn a_location_reaches_a_typed_key_in_a_nested_router() {
    for write in ["POST /api/new", "POST /api"] {
        let items = Keyspace::new("items");
        let cache = HttpCacheLayer::with_key(&items, LocalHotCacheLayer::new(&items, TTL), |request| {
            request.uri.path().strip_prefix("/items/")?.parse::<u64>().ok()
        });
        let nested = counting(cache.public(), &[("location", "/api/items/7")]);
        let site = Site::serve(Router::new().nest_service("/api", nested)).await;
        assert_eq!(site.bodies(&[("/api/items/7", &[]), ("/api/items/7", &[])]).await, "1 1");
        site.send(write, &[]).await;
        assert_eq!(site.get("/api/items/7").await.body, "3", "{write}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_client_left_invalidates() {
    let (app, _) = app(cache().public(), async |call, request| {
        if request.method() == Method::POST {
            pass(1.0).await;
        }
        call.to_string()
    });
    let site = Site::InProcess(app);
    site.get("/").await;
    tokio::select! {
        _ = site.send("POST /", &[]) => panic!("the write takes a second"),
        () = pass(0.5) => {}
    }
    assert_eq!(site.get("/").await.body, "3");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_before_an_invalidation_is_not_stored() {
    for slow_call in [1, 2] {
        let pages = Pages::new();
        let (app, _) = app(pages.layer().public(), async move |call, _| {
            pass(if call == slow_call { 1.0 } else { 0.0 }).await;
            numbered(call, &[("vary", "x-theme")])
        });
        let site = Site::InProcess(app);
        tokio::join!(site.bodies(&VARIANTS[..slow_call]), async {
            pass(0.5).await;
            pages.keyspace.invalidate(&UriKey::from(&"http://shop.test/a/b".parse().unwrap())).await.unwrap();
        });
        assert_eq!(site.bodies(VARIANTS).await, format!("{} {}", slow_call + 1, slow_call + 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_response_is_no_stale_fallback() {
    let pages = Pages::new();
    let (app, _) = app(pages.layer(), async |call, _| match call {
        1 => numbered(call, &[("cache-control", "s-maxage=1, stale-if-error=60, stale-while-revalidate=60")]),
        _ => StatusCode::BAD_GATEWAY.into_response(),
    });
    let site = Site::InProcess(app);
    site.get("/").await;
    pass(2.0).await;
    pages.keyspace.clear().await.unwrap();
    assert_eq!(site.get("/").await.status, 502);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_commits_after_it_was_given_up_on_still_invalidates() {
    for (answer, commits_after) in [(None, 0.7), (None, 8.0), (Some(504), 0.7), (Some(502), 8.0), (Some(408), 0.7)] {
        let row = Calls::default();
        let (app, _) = app(cache().public(), async move |_, request| {
            if request.method() == Method::GET {
                return row.count().to_string().into_response();
            }
            // A database goes on with a statement whose sender has left.
            tokio::spawn(pass(commits_after).map(move |()| row.next()));
            pass(if answer.is_some() { 0.0 } else { 60.0 }).await;
            StatusCode::from_u16(answer.unwrap()).unwrap().into_response()
        });
        let site = Site::InProcess(app);
        let _ = tokio::time::timeout(Duration::from_millis(100), site.send("PUT /", &[])).await;
        assert_eq!(site.get("/").await.body, "0");
        pass(1.5).await;
        assert_eq!(site.get("/").await.body, if commits_after < 1.0 { "1" } else { "0" }, "{answer:?}");
        pass(10.0).await;
        assert_eq!(site.get("/").await.body, "1", "{answer:?}");
    }
}

#[tokio::test]
async fn a_location_may_name_the_host_that_a_proxy_reports() {
    let site = site().await;
    let fields = [("x-status", "201"), ("x-location", "https://a.test/a/b"), ("x-forwarded-host", "a.test")];
    site.send("POST /a/new", &fields).await;
    assert_eq!(site.bodies(VARIANTS).await, "4 5");
}
