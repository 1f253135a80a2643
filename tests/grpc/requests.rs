//! Requests that are not one plain message, sent in-process.

use std::convert::Infallible;
use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use futures::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tonic::body::Body;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::grpc::{GrpcCacheLayer, GrpcKey};
use tower_levee::{Key, Keyspace, LocalHotCacheLayer};

use crate::server::*;

/// Gives the call's `cache-status`. The method answers with the request's first frame.
async fn send<K: Key>(cache: &GrpcCacheLayer<K>, encoding: &str, body: Body) -> String {
    let echo = service_fn(async |mut request: Request<Body>| {
        let first = request.body_mut().frame().await.unwrap().unwrap().into_data().unwrap();
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        Ok::<_, Infallible>(Response::new(Full::new(first).with_trailers(async { Some(Ok(trailers)) })))
    });
    let request = Request::post(GET).header("content-type", "application/grpc").header("grpc-encoding", encoding);
    let response = cache.layer(echo).oneshot(request.body(body).unwrap()).await.unwrap();
    response.headers()["cache-status"].to_str().unwrap().into()
}

fn framed(is_compressed: bool, message: &[u8]) -> Bytes {
    [&[is_compressed.into()], &(message.len() as u32).to_be_bytes()[..], message].concat().into()
}

async fn send_compressed<K: Key>(cache: &GrpcCacheLayer<K>, encoding: &str, message: &[u8]) -> String {
    let mut compressed = Vec::new();
    match encoding {
        "gzip" => GzEncoder::new(message, Compression::fast()).read_to_end(&mut compressed).unwrap(),
        _ => ZlibEncoder::new(message, Compression::fast()).read_to_end(&mut compressed).unwrap(),
    };
    send(cache, encoding, Body::new(Full::new(framed(true, &compressed)))).await
}

#[tokio::test]
async fn an_invalidation_reaches_a_compressed_call() {
    async fn check<K: Key>(cache: GrpcCacheLayer<K>, invalidate: impl Fn()) {
        for encoding in ["gzip", "deflate"] {
            assert_eq!(send_compressed(&cache, encoding, b"a").await, "levee; fwd=miss");
            assert_eq!(send_compressed(&cache, encoding, b"a").await, "levee; hit");
            invalidate();
            assert_eq!(send_compressed(&cache, encoding, b"a").await, "levee; fwd=miss");
        }
    }
    let answers = Answers::new();
    check(answers.layer(), || drop(answers.keyspace.invalidate(&GrpcKey::new(GET, b"a")))).await;

    let typed = Keyspace::new("typed");
    let first_byte = |_: &_, message: &[u8]| message.first().copied();
    let cache = GrpcCacheLayer::with_key(&typed, LocalHotCacheLayer::new(&typed, TTL), [GET], first_byte);
    check(cache, || drop(typed.invalidate(&b'a'))).await;
}

#[tokio::test]
async fn a_message_that_does_not_inflate_within_the_limit_bypasses() {
    let cache = Answers::new().layer().max_request_size(100);
    assert_eq!(send_compressed(&cache, "gzip", &[0; 100]).await, "levee; fwd=miss");
    assert_eq!(send_compressed(&cache, "gzip", &[0; 101]).await, "levee; fwd=bypass");
    assert_eq!(send_compressed(&cache, "snappy", b"a").await, "levee; fwd=bypass");
    assert_eq!(send(&cache, "gzip", Body::new(Full::new(framed(true, b"damaged")))).await, "levee; fwd=bypass");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_was_listed_by_mistake_passes_through() {
    let first = Ok::<_, Infallible>(Frame::data(framed(false, b"a")));
    let endless = Body::new(StreamBody::new(stream::iter([first]).chain(stream::pending())));
    let answer = tokio::time::timeout(Duration::from_secs(2), send(&Answers::new().layer(), "identity", endless)).await;
    assert_eq!(answer.unwrap(), "levee; fwd=bypass");
}
