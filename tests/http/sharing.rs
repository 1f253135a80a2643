//! Who may have whose response.

use std::collections::HashSet;
use std::sync::Arc;

use axum::body::Body;
use axum::response::IntoResponse;
use futures::future::join_all;
use http::header::SET_COOKIE;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use tokio::sync::Barrier;
use tower_levee::http::HttpCacheLayer;
use tower_levee::{Keyspace, SingleflightLayer};

use crate::site::*;

#[tokio::test]
async fn a_stampede_of_connections_runs_the_handler_once() {
    let pages = Pages::new();
    let (cache, local) = (pages.layer(), pages.local);
    let (app, calls) = app(cache.clone(), async move |call, _| {
        until(move || local.stats().merged == 99).await;
        numbered(call, PUBLIC)
    });
    let site = Site::serve(app).await;

    let pages = join_all((0..100).map(|_| site.get("/"))).await;
    assert!(pages.iter().all(|page| page.body == "1"));
    assert_eq!(site.get("/").await.header("cache-status"), "levee; hit");
    let stats = cache.stats();
    assert_eq!((calls.count(), stats.misses, stats.collapsed, stats.hits), (1, 1, 99, 1));
}

#[tokio::test]
async fn waiters_of_an_unshareable_response_run_their_own_requests_in_parallel() {
    let cases: [(u16, Fields); 8] = [
        (200, &[("cache-control", "public"), ("set-cookie", "session=1")]),
        (200, &[("cache-control", "public, Private")]),
        (200, &[("cache-control", "public"), ("cache-control", "NO-STORE")]),
        (200, &[("cache-control", "public"), ("vary", "accept, *")]),
        (200, &[("cache-control", "public, no-cache"), ("etag", "\"a\"")]),
        (200, &[("cache-control", "public"), ("vary", "x-user")]),
        (200, &[("cache-control", "max-age=60")]),
        (500, &[("cache-control", "public, max-age=60")]),
    ];
    for (status, fields) in cases {
        let pages = Pages::new();
        let (local, together) = (pages.local.clone(), Arc::new(Barrier::new(2)));
        let (app, _) = app(pages.layer(), async move |call, _| {
            match call {
                1 => until(move || local.stats().merged == 2).await,
                _ => _ = together.wait().await,
            }
            (StatusCode::from_u16(status).unwrap(), numbered(call, fields))
        });
        let site = Site::serve(app).await;

        let pages = join_all(["a", "b", "c"].map(async |user| site.send("GET /", &[("x-user", user)]).await)).await;
        assert!(pages.iter().all(|page| page.status == status));
        assert_eq!(pages.iter().map(|page| &page.body).collect::<HashSet<_>>().len(), 3, "{fields:?}");
    }
}

#[tokio::test]
async fn a_response_is_stored_only_if_it_or_the_route_is_declared_public() {
    let cases: [(bool, Fields, &str); 8] = [
        (false, PUBLIC, "1 1"),
        (false, &[("cache-control", "s-maxage=60")], "1 1"),
        (false, &[], "1 2"),
        (false, &[("cache-control", "note=\"a, public, b\"")], "1 2"),
        (true, &[], "1 1"),
        (true, &[("set-cookie", "a=b")], "1 2"),
        (true, &[("cache-control", "private=\"x-user\"")], "1 2"),
        (true, &[("cache-control", "no-store")], "1 2"),
    ];
    for (declared, fields, bodies) in cases {
        let cache = if declared { cache().public() } else { cache() };
        assert_eq!(Site::serve(counting(cache, fields)).await.twice().await, bodies, "{fields:?}");
    }
}

#[tokio::test]
async fn requests_with_credentials_neither_read_nor_fill_the_cache() {
    for name in ["Authorization", "cookie", "proxy-authorization", "x-api-key", "api-key", "x-auth-token", "x-token"] {
        let site = Site::serve(counting(cache().public().credential("X-Token"), PUBLIC)).await;
        assert_eq!(site.send("GET /", &[(name, "secret")]).await.body, "1");
        assert_eq!(site.twice().await, "2 2");
        let page = site.send("GET /", &[(name, "secret")]).await;
        assert_eq!((&*page.body, page.header("cache-status")), ("3", "levee; fwd=bypass"));
    }
}

#[tokio::test]
async fn credentials_can_be_allowed_but_are_never_stored() {
    let requests: &[(&str, Fields)] = &[("/", &[("cookie", "a")]), ("/", &[("cookie", "a")])];
    let site = Site::serve(counting(cache().allow_credentials(), PUBLIC)).await;
    assert_eq!(site.bodies(requests).await, "1 1");
    let site = Site::serve(counting(cache().allow_credentials().public(), &[("vary", "cookie")])).await;
    assert_eq!(site.bodies(requests).await, "1 2");
}

#[tokio::test]
async fn each_variant_is_loaded_once() {
    let site = Site::serve(counting(cache().public(), &[("vary", "Accept-Language"), ("vary", "x-theme")])).await;
    let requests: &[(&str, Fields)] = &[
        ("/", &[("accept-language", "en, fr")]),
        ("/", &[("accept-language", "de")]),
        ("/", &[("accept-language", "de"), ("x-theme", "")]),
        ("/", &[]),
        ("/", &[("accept-language", "EN"), ("accept-language", "fr")]),
    ];
    assert_eq!(site.bodies(requests).await, "1 2 3 4 1");
    assert_eq!(site.bodies(requests).await, "1 2 3 4 1");
}

#[tokio::test(start_paused = true)]
async fn a_stampede_over_variants_makes_one_call_for_each() {
    let (app, calls) = app(cache().public(), async |_, request| {
        pass(0.1).await;
        ([("vary", "x-theme")], request.headers()["x-theme"].to_str().unwrap().to_owned())
    });
    let site = Site::InProcess(app);
    let themes = ["dark", "light", "plain"].repeat(30);
    let pages = join_all(themes.iter().map(async |theme| site.send("GET /", &[("x-theme", theme)]).await.body)).await;
    assert_eq!(pages, themes);
    assert_eq!(calls.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_load_outlives_the_caller_that_started_it() {
    let keyspace = Keyspace::new("pages");
    let (app, calls) = app(HttpCacheLayer::new(&keyspace, SingleflightLayer::new(&keyspace)), async |call, _| {
        pass(0.1).await;
        numbered(call, PUBLIC)
    });
    let site = Site::InProcess(app);
    tokio::select! {
        _ = site.get("/") => panic!("the handler takes 100 ms"),
        () = pass(0.02) => {}
    }
    assert_eq!((&*site.get("/").await.body, calls.count()), ("1", 1));
}

#[tokio::test]
async fn only_the_leader_gets_the_responses_extensions() {
    let (app, _) = app(cache().public(), async |_, _| (axum::Extension(7_u8), "page").into_response());
    let site = Site::InProcess(app);
    assert_eq!(site.open("GET /", &[]).await.extensions().get(), Some(&7_u8));
    assert_eq!(site.open("GET /", &[]).await.extensions().get::<u8>(), None);
}

#[test]
#[should_panic(expected = "credential takes a header name")]
fn a_bad_header_name_fails_when_the_layer_is_built() {
    let _ = cache().credential("x token");
}

#[tokio::test]
async fn a_malformed_cache_control_is_not_shared() {
    let cases: [(Fields, &str); 5] = [
        (&[("cache-control", "private; max-age=60")], "1 2"),
        (&[("cache-control", "no-store no-cache")], "1 2"),
        (&[("cache-control", "note=a; private")], "1 2"),
        (&[("cache-control", "note=\"a, private")], "1 2"),
        (&[("cache-control", "note=\"a; private\", max-age = 60")], "1 1"),
    ];
    for (fields, bodies) in cases {
        assert_eq!(Site::serve(counting(cache().public(), fields)).await.twice().await, bodies, "{fields:?}");
    }
}

#[tokio::test]
async fn a_cookie_in_the_trailers_is_not_shared() {
    let (app, _) = app(cache().public(), async |call, _| {
        let trailers = HeaderMap::from_iter([(SET_COOKIE, call.into())]);
        Body::new(Body::from(call.to_string()).with_trailers(async { Some(Ok(trailers)) }))
    });
    assert_eq!(Site::serve(app).await.twice().await, "1 2");
}

#[tokio::test]
async fn a_compressed_response_varies_on_accept_encoding_even_if_it_does_not_say_so() {
    let site = Site::serve(counting(cache().public(), &[("content-encoding", "br")])).await;
    let accepting: (_, Fields) = ("/", &[("accept-encoding", "br")]);
    assert_eq!(site.bodies(&[accepting, ("/", &[]), accepting]).await, "1 2 1");
}
