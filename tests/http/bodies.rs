//! Bodies that are too big, endless or cut short.

use std::io;

use axum::body::{Body, Bytes, to_bytes};
use axum::response::IntoResponse;
use futures::{StreamExt, stream};
use http::StatusCode;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;
use tower::ServiceExt;

use crate::site::*;

/// Each chunk comes after `gap` seconds. `None` is a failure.
fn trickle(gap: f64, chunks: impl IntoIterator<Item = Option<String>, IntoIter: Send + 'static>) -> Body {
    Body::from_stream(stream::iter(chunks).then(move |chunk| async move {
        if gap > 0.0 {
            pass(gap).await;
        }
        chunk.ok_or_else(|| io::Error::other("cut"))
    }))
}

#[tokio::test]
async fn a_body_past_the_limit_passes_whole_and_is_not_stored() {
    let chunks = || (0..10).map(|digit| Some(digit.to_string().repeat(512)));
    let whole: String = chunks().flatten().collect();
    for gap in [None, Some(0.0), Some(0.001)] {
        let (app, calls) = app(cache().public().max_body_size(1024), async move |_, _| {
            let body = gap.map_or_else(|| chunks().flatten().collect::<String>().into(), |gap| trickle(gap, chunks()));
            (StatusCode::NON_AUTHORITATIVE_INFORMATION, body)
        });
        let site = Site::serve(app).await;
        for _ in 0..2 {
            let page = site.get("/").await;
            assert_eq!((page.status.as_u16(), &page.body), (203, &whole));
        }
        assert_eq!(calls.count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_chunked_body_of_exactly_the_limit_is_shared_and_stored() {
    let chunks = || ["ab", "cd"].map(|chunk| Some(chunk.to_owned()));
    let (app, calls) = app(cache().public().max_body_size(4), async move |_, _| trickle(0.1, chunks()));
    let site = Site::InProcess(app);
    let (leader, waiter) = tokio::join!(site.get("/"), site.get("/"));
    assert_eq!([leader.body, waiter.body, site.get("/").await.body], ["abcd"; 3]);
    assert_eq!(calls.count(), 1);
}

#[tokio::test]
async fn an_endless_stream_delivers_its_first_event_at_once() {
    for media_type in ["text/event-stream", "application/x-ndjson"] {
        let cache = cache().public().max_stream_wait(TTL);
        let (app, _) = app(cache, async move |_, _| {
            let events = stream::iter([io::Result::Ok("first")]).chain(stream::pending());
            ([("content-type", media_type)], Body::from_stream(events))
        });
        let site = Site::serve(app).await;
        let first = async { site.open("GET /", &[]).await.into_body().into_data_stream().next().await };
        let first = tokio::time::timeout(std::time::Duration::from_secs(20), first).await.expect(media_type);
        assert_eq!(first.unwrap().unwrap(), "first");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_stream_outlasts_the_load_timeout_and_frees_its_waiters() {
    let (app, calls) = app(cache().public(), async |_, _| trickle(10.0, vec![Some("x".to_owned()); 10]));
    let (site, started) = (Site::InProcess(app), Instant::now());
    let (leader, waiter) = tokio::join!(site.get("/"), site.get("/"));
    assert_eq!([leader.body, waiter.body], ["x".repeat(10), "x".repeat(10)]);
    assert_eq!((calls.count(), started.elapsed().as_secs()), (2, 101));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fails_or_falls_short_is_neither_stored_nor_shared() {
    for (stated_length, fails) in [(false, true), (true, true), (true, false)] {
        let (app, calls) = app(cache().public(), async move |call, _| {
            if call > 1 {
                return "whole".into_response();
            }
            let body = trickle(0.1, [Some("x".repeat(500))].into_iter().chain(fails.then_some(None)));
            (stated_length.then_some([("content-length", "1000")]), body).into_response()
        });
        let site = Site::InProcess(app);
        let (leader, waiter) = tokio::join!(biased; site.open("GET /", &[]), site.get("/"));
        let read = to_bytes(leader.into_body(), usize::MAX).await;
        assert_eq!(read.ok().map(|body| body.len()), (!fails).then_some(500));
        assert_eq!([waiter.body, site.get("/").await.body], ["whole"; 2]);
        assert_eq!(calls.count(), 3);
    }
}

#[tokio::test]
async fn an_upgrade_passes_through() {
    let (app, _) = app(cache().public(), async |_, request| {
        if !request.headers().contains_key("upgrade") {
            return "page".into_response();
        }
        tokio::spawn(async { TokioIo::new(hyper::upgrade::on(request).await.unwrap()).write_u8(7).await });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "bytes")]).into_response()
    });
    let site = Site::serve(app).await;
    site.get("/").await;
    let response = site.open("GET /", &[("connection", "upgrade"), ("upgrade", "bytes")]).await;
    assert_eq!(TokioIo::new(hyper::upgrade::on(response).await.unwrap()).read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn a_hit_does_not_copy_the_body() {
    let site = Site::InProcess(app(cache().public(), async |_, _| vec![7_u8; 100_000]).0);
    let mut bodies: Vec<Bytes> = Vec::new();
    for _ in 0..3 {
        bodies.push(site.open("GET /", &[]).await.into_body().into_data_stream().next().await.unwrap().unwrap());
    }
    assert_eq!((bodies[1].as_ptr(), bodies[1].len()), (bodies[2].as_ptr(), 100_000));
}

#[tokio::test]
async fn one_range_of_a_stored_body_is_a_hit() {
    let (app, calls) = app(cache().public(), async |_, _| ([("etag", "\"a\"")], "0123456789"));
    let site = Site::serve(app).await;
    assert_eq!(site.send("GET /", &[("range", "bytes=0-1")]).await.header("cache-status"), "levee; fwd=bypass");
    site.get("/").await;
    for (range, version, content_range, body) in [
        ("bytes=2-4", "\"a\"", "bytes 2-4/10", "234"),
        ("bytes=8-", "\"a\"", "bytes 8-9/10", "89"),
        ("bytes=-3", "\"a\"", "bytes 7-9/10", "789"),
        ("bytes=9-99999999999999999999999", "\"a\"", "bytes 9-9/10", "9"),
        ("bytes=2-4", "\"b\"", "", "0123456789"),
        ("bytes=10-", "\"a\"", "", "0123456789"),
        ("bytes=0-1,4-5", "\"a\"", "", "0123456789"),
    ] {
        let page = site.send("GET /", &[("range", range), ("if-range", version)]).await;
        assert_eq!((page.header("content-range"), &*page.body), (content_range, body));
        assert_eq!(page.status, if content_range.is_empty() { 200 } else { 206 });
    }
    assert_eq!(calls.count(), 2);
}

#[tokio::test]
async fn the_default_capacity_bounds_the_bytes_too() {
    let (pages, megabyte) = (Pages::new(), Bytes::from(vec![b'x'; 1_000_000]));
    let (app, _) = app(pages.layer().public(), async move |_, _| megabyte);
    for page in 0..400 {
        let request = http::Request::get(format!("/{page}")).body(Body::empty()).unwrap();
        let response = app.clone().oneshot(request).await.unwrap();
        to_bytes(response.into_body(), usize::MAX).await.unwrap();
    }
    assert!((200..=250).contains(&pages.local.stats().entries), "{:?}", pages.local.stats());
}
