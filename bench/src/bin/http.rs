//! A cache hit through an axum route, beside the peers and a handler that returns constant bytes.
//! Then one through a tonic method, beside a method that returns a constant message.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::routing::{MethodRouter, get, get_service};
use bytes::Bytes;
use futures::future::try_join_all;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::Status;
use tonic_prost::ProstCodec;
use tower::{Service, ServiceBuilder, service_fn};
use tower_http_cache::prelude::InMemoryBackend;
use tower_levee::grpc::GrpcCacheLayer;
use tower_levee::http::{HttpCacheLayer, RespondLayer};
use tower_levee::{Keyspace, LocalHotCacheLayer};
use tower_levee_bench::{Race, now, runtime, zipf};

const REQUESTS: usize = 10_000;
/// Short enough that most batches run without being preempted.
const BATCH: usize = 100;
const TTL: Duration = Duration::from_secs(600);
const GET_ITEM: &str = "/shop.Shop/GetItem";

/// Counts the calls that get past a cache.
static LOADS: AtomicUsize = AtomicUsize::new(0);

fn main() {
    axum_hits();
    tonic_hits();
}

fn axum_hits() {
    for (size, pages, threads) in [(100, 1, 1), (100_000, 1, 1), (100, 1_000, 1), (100, 1, 2), (100, 1_000, 2)] {
        let runtime = runtime(threads);
        let uris = zipf(pages, REQUESTS, 1).into_iter().map(|id| format!("/items/{id}?view=full").parse().unwrap());
        let uris: Arc<[Uri]> = uris.collect();
        let body = Bytes::from(vec![b'x'; size]);
        let contender = |route: fn(Bytes) -> MethodRouter| {
            let app = Router::new().route("/items/{id}", route(body.clone())).with_state(());
            let (runtime, uris) = (&runtime, uris.clone());
            round(runtime, &app, &uris, 1, size);
            move || {
                let loads = LOADS.load(Relaxed);
                let nanos = round(runtime, &app, &uris, threads, size);
                assert_eq!(LOADS.load(Relaxed), loads, "every request must be a hit");
                nanos
            }
        };
        let medians = Race::new(format!("hit, {size} B, {pages} pages, {threads} threads"), "ns")
            .rounds(21)
            .ours("no cache, constant bytes", contender(|body| get(async move || body)))
            .ours("tower-levee", contender(levee))
            .peer("axum-response-cache", contender(axum_response_cache))
            .peer("axum-response-cache, sending Age", contender(axum_response_cache_with_age))
            .peer("tower-http-cache", contender(tower_http_cache))
            .run();
        if let [floor, ours, ref peers @ ..] = medians[..] {
            let (ours, best) = (ours - floor, peers.iter().copied().fold(f64::MAX, f64::min) - floor);
            println!("  added: {ours:.0} ns against the best peer's {best:.0} ns, a share of {:.2}", ours / best);
        }
    }
}

fn handler(body: Bytes) -> MethodRouter {
    get(async move || {
        LOADS.fetch_add(1, Relaxed);
        body
    })
}

fn levee(body: Bytes) -> MethodRouter {
    let pages = Keyspace::new("pages");
    let cache = HttpCacheLayer::new(&pages, LocalHotCacheLayer::new(&pages, TTL)).public();
    handler(body).route_layer(ServiceBuilder::new().layer(RespondLayer::http()).layer(cache))
}

fn axum_response_cache(body: Bytes) -> MethodRouter {
    handler(body).route_layer(axum_response_cache::CacheLayer::with_lifespan(TTL))
}

fn axum_response_cache_with_age(body: Bytes) -> MethodRouter {
    handler(body).route_layer(axum_response_cache::CacheLayer::with_lifespan(TTL).add_response_headers())
}

/// It needs a `Sync` body, which axum's is not, so it wraps a plain service. That spares it some of axum's work.
fn tower_http_cache(body: Bytes) -> MethodRouter {
    let cache = tower_http_cache::CacheLayer::builder(InMemoryBackend::new(10_000)).ttl(TTL).build();
    let service = ServiceBuilder::new().map_err(|error| -> Infallible { panic!("{error}") }).layer(cache).service_fn(
        move |_: Request<Body>| {
            LOADS.fetch_add(1, Relaxed);
            let response = Response::builder().header("content-type", "application/json");
            std::future::ready(response.body(Full::new(body.clone())))
        },
    );
    get_service(service)
}

/// The median time for each request on one of `threads`, from building it to reading its body.
fn round(runtime: &Runtime, app: &Router, uris: &Arc<[Uri]>, threads: usize, size: usize) -> f64 {
    let client = |_| {
        let (mut app, uris) = (app.clone(), uris.clone());
        runtime.spawn(async move {
            let mut times = Vec::new();
            for batch in uris.chunks_exact(BATCH) {
                let started = Instant::now();
                for uri in batch {
                    let Ok(mut response) = app.call(request(uri)).await;
                    let frame = response.body_mut().frame().await.unwrap().unwrap();
                    assert_eq!(black_box(frame).data_ref().unwrap().len(), size);
                }
                times.push(started.elapsed());
            }
            times
        })
    };
    median_each(runtime.block_on(try_join_all((0..threads).map(client))).unwrap().concat())
}

/// The nanoseconds for each request of the median batch.
fn median_each(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_nanos() as f64 / BATCH as f64
}

fn request(uri: &Uri) -> Request<Body> {
    let mut request = Request::new(Body::empty());
    // Parsed afresh, as a server would, so that threads share no reference count.
    *request.uri_mut() = uri.path_and_query().unwrap().as_str().parse().unwrap();
    let fields = [(HOST, "shop.example"), (USER_AGENT, "curl/8.5.0"), (ACCEPT, "*/*"), (ACCEPT_ENCODING, "gzip, br")];
    request.headers_mut().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
    request
}

fn tonic_hits() {
    for (size, items) in [(100, 1), (100_000, 1), (100, 1_000)] {
        let runtime = runtime(1);
        let frame = |id: u64| [&[0, 0, 0, 0, id.encoded_len() as u8], &*id.encode_to_vec()].concat().into();
        let messages: Vec<Bytes> = zipf(items, REQUESTS, 1).into_iter().map(|rank| frame(rank + 1)).collect();
        let answer = Bytes::from(vec![b'x'; size]);
        let method = service_fn(move |_: tonic::Request<u64>| {
            LOADS.fetch_add(1, Relaxed);
            std::future::ready(Ok::<_, Status>(tonic::Response::new(answer.clone())))
        });
        let shop = service_fn(move |request: Request<tonic::body::Body>| {
            let method = method.clone();
            async { Ok::<_, Infallible>(tonic::server::Grpc::new(ProstCodec::default()).unary(method, request).await) }
        });
        let (by_digest, by_id) = (Keyspace::new("by_digest"), Keyspace::new("by_id"));
        let by_digest = GrpcCacheLayer::new(&by_digest, LocalHotCacheLayer::new(&by_digest, TTL), [GET_ITEM]);
        let id = |_: &_, message: &[u8]| u64::decode(message).ok();
        let by_id = GrpcCacheLayer::with_key(&by_id, LocalHotCacheLayer::new(&by_id, TTL), [GET_ITEM], id);
        let layers = || ServiceBuilder::new().layer(RespondLayer::grpc());
        let (by_digest, by_id) =
            (layers().layer(by_digest).service(shop.clone()), layers().layer(by_id).service(shop.clone()));
        Race::new(format!("tonic hit, {size} B, {items} items"), "ns")
            .rounds(21)
            .ours("no cache, constant message", calls(&runtime, shop, &messages, REQUESTS))
            .ours("tower-levee, default key", calls(&runtime, by_digest, &messages, 0))
            .ours("tower-levee, typed key", calls(&runtime, by_id, &messages, 0))
            .run();
    }
}

/// Times calls from building each to reading its trailers. Once warm, `loads` of them must reach the method.
fn calls<'a, S, B>(runtime: &'a Runtime, server: S, messages: &'a [Bytes], loads: usize) -> impl FnMut() -> f64 + 'a
where
    S: Service<Request<tonic::body::Body>, Response = Response<B>, Error = Infallible> + Clone + 'a,
    B: BodyExt<Error: std::fmt::Debug> + Unpin,
{
    let round = move || {
        let mut times = Vec::new();
        for batch in messages.chunks_exact(BATCH) {
            let started = Instant::now();
            runtime.block_on(async {
                for message in batch {
                    // tonic's server clones its service for each call.
                    let Ok(mut response) = server.clone().call(unary(message)).await;
                    assert!(now(response.body_mut().frame()).unwrap().unwrap().is_data());
                    assert!(now(response.body_mut().frame()).unwrap().unwrap().is_trailers());
                }
            });
            times.push(started.elapsed());
        }
        median_each(times)
    };
    round();
    move || {
        let before = LOADS.load(Relaxed);
        let nanos = round();
        assert_eq!(LOADS.load(Relaxed) - before, loads);
        nanos
    }
}

fn unary(message: &Bytes) -> Request<tonic::body::Body> {
    let request = Request::post(Uri::from_static(GET_ITEM));
    let mut request = request.body(tonic::body::Body::new(Full::new(message.clone()))).unwrap();
    let fields = [(CONTENT_TYPE, "application/grpc"), (TE, "trailers"), (USER_AGENT, "tonic/0.14")];
    request.headers_mut().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
    request
}
