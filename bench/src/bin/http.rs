//! A cache hit through an axum route and a tonic method: by the adapters, and by a `Levee` in the handler.
//! Each is timed beside a handler that returns constant bytes, and beside the peers.

use std::convert::Infallible;
use std::fmt::{self, Debug};
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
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
use tower_levee::{
    BloomGuardLayer, CircuitBreakerLayer, Error, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer,
    SingleflightLayer, lookup_fn,
};
use tower_levee_bench::{Race, runtime, selected, zipf};

const REQUESTS: usize = 10_000;
const ROUNDS: usize = 21;
/// Short enough that most batches run without being preempted.
const BATCH: usize = 100;
const TTL: Duration = Duration::from_secs(600);
const GET_ITEM: &str = "/shop.Shop/GetItem";

/// Counts the calls that get past a cache.
static LOADS: AtomicUsize = AtomicUsize::new(0);

type Contenders = for<'a> fn(&'a Case, Race<'a>) -> Race<'a>;

fn main() {
    let jobs: [(&str, Contenders, bool); 4] = [
        ("axum, HttpCacheLayer", axum_layers, true),
        ("axum, Levee in the handler", axum_handlers, true),
        ("tonic, GrpcCacheLayer", tonic_layers, false),
        ("tonic, Levee in the handler", tonic_handlers, true),
    ];
    for (job, contenders, has_peers) in jobs {
        for (size, items, threads) in [(100, 1, 1), (100_000, 1, 1), (100, 1_000, 1), (100, 1, 2), (100, 1_000, 2)] {
            let case = Case { body: vec![b'x'; size].into(), items, threads, runtime: runtime(threads) };
            let job = format!("{job}, {case}");
            if selected(&job)
                && let [floor, ours, ref peers @ ..] = contenders(&case, Race::new(job, "ns").rounds(ROUNDS)).run()[..]
                && has_peers
            {
                let (ours, best) = (ours - floor, peers.iter().copied().fold(f64::MAX, f64::min) - floor);
                println!("  added: {ours:.0} ns against the best peer's {best:.0} ns, a share of {:.2}", ours / best);
            }
        }
    }
}

fn axum_layers<'a>(case: &'a Case, race: Race<'a>) -> Race<'a> {
    let (body, origin) = (case.body.clone(), case.origin());
    let handler = get(async move || origin());
    let pages = Keyspace::new("pages");
    let ours = HttpCacheLayer::new(&pages, LocalHotCacheLayer::new(&pages, TTL)).public();
    let ours = ServiceBuilder::new().layer(RespondLayer::http()).layer(ours);
    let peer = || axum_response_cache::CacheLayer::with_lifespan(TTL);
    race.ours("no cache, constant bytes", case.axum(get(async move || body)))
        .ours("tower-levee", case.axum(handler.clone().route_layer(ours)))
        .peer("axum-response-cache", case.axum(handler.clone().route_layer(peer())))
        .peer("axum-response-cache, sending Age", case.axum(handler.route_layer(peer().add_response_headers())))
        .peer("tower-http-cache", case.axum(tower_http_cache(case)))
}

/// It needs a `Sync` body, which axum's is not, so it wraps a plain service. That spares it some of axum's work.
fn tower_http_cache(case: &Case) -> MethodRouter {
    let cache = tower_http_cache::CacheLayer::builder(InMemoryBackend::new(10_000)).ttl(TTL).build();
    let origin = case.origin();
    let handler = move |_: Request<Body>| {
        std::future::ready(Response::builder().header("content-type", "application/json").body(Full::new(origin())))
    };
    let layers = ServiceBuilder::new().map_err(|error| -> Infallible { panic!("{error}") }).layer(cache);
    get_service(layers.service_fn(handler))
}

fn axum_handlers<'a>(case: &'a Case, race: Race<'a>) -> Race<'a> {
    let (body, levee, moka) = (case.body.clone(), case.full_stack(), case.moka());
    race.ours("no cache, constant bytes", case.axum(get(async move |Path(_): Path<u64>| body)))
        .ours("tower-levee, full stack", case.axum(get(async move |Path(id)| read_levee(&levee, id).await)))
        .peer("moka::future", case.axum(get(async move |Path(id)| moka.read(id).await)))
}

fn tonic_layers<'a>(case: &'a Case, race: Race<'a>) -> Race<'a> {
    let (body, origin) = (case.body.clone(), case.origin());
    let method = unary(async move |_| Ok(origin()));
    let (by_digest, by_id) = (Keyspace::new("by_digest"), Keyspace::new("by_id"));
    let by_digest = GrpcCacheLayer::new(&by_digest, LocalHotCacheLayer::new(&by_digest, TTL), [GET_ITEM]);
    let id = |_: &_, message: &[u8]| u64::decode(message).ok();
    let by_id = GrpcCacheLayer::with_key(&by_id, LocalHotCacheLayer::new(&by_id, TTL), [GET_ITEM], id);
    let layers = || ServiceBuilder::new().layer(RespondLayer::grpc());
    race.ours("no cache, constant message", case.tonic(unary(async move |_| Ok(body))))
        .ours("tower-levee, default key", case.tonic(layers().layer(by_digest).service(method.clone())))
        .ours("tower-levee, typed key", case.tonic(layers().layer(by_id).service(method)))
}

fn tonic_handlers<'a>(case: &'a Case, race: Race<'a>) -> Race<'a> {
    let (body, levee, moka) = (case.body.clone(), case.full_stack(), case.moka());
    race.ours("no cache, constant message", case.tonic(unary(async move |_| Ok(body))))
        .ours("tower-levee, full stack", case.tonic(unary(async move |id| read_levee(&levee, id).await)))
        .peer("moka::future", case.tonic(unary(async move |id| moka.read(id).await)))
}

async fn read_levee(levee: &Levee<u64, Bytes>, id: u64) -> Result<Bytes, Error> {
    Ok(Bytes::clone(&*levee.get(id).await?))
}

/// Shared through one `Arc`, because cloning the cache itself touches several.
struct Moka {
    cache: moka::future::Cache<u64, Bytes, foldhash::fast::RandomState>,
    origin: Box<dyn Fn() -> Bytes + Send + Sync>,
}

impl Moka {
    async fn read(&self, id: u64) -> Result<Bytes, Error> {
        self.cache
            .try_get_with(id, async { Ok::<_, Infallible>((self.origin)()) })
            .await
            .map_err(|never| match *never {})
    }
}

type Call = Request<tonic::body::Body>;

/// What tonic generates for a unary method from an id to bytes.
fn unary<F: Future<Output = Result<Bytes, Error>> + Send + 'static>(
    handler: impl FnOnce(u64) -> F + Clone + Send + Sync + 'static,
) -> impl Service<Call, Response = Response<tonic::body::Body>, Error = Infallible, Future: Send> + Clone + Send + Sync
{
    service_fn(move |call: Call| {
        let mut handler = Some(handler.clone());
        let method = service_fn(move |request: tonic::Request<u64>| {
            let answer = handler.take().expect("one message")(request.into_inner());
            async { Ok::<_, Status>(tonic::Response::new(answer.await?)) }
        });
        async { Ok(tonic::server::Grpc::new(ProstCodec::default()).unary(method, call).await) }
    })
}

/// Requests for `items` answers of one size, Zipf-distributed.
struct Case {
    body: Bytes,
    items: usize,
    threads: usize,
    runtime: Runtime,
}

impl Case {
    fn origin(&self) -> impl Fn() -> Bytes + Clone + Send + Sync + use<> {
        let body = self.body.clone();
        move || {
            LOADS.fetch_add(1, Relaxed);
            body.clone()
        }
    }

    fn full_stack(&self) -> Levee<u64, Bytes> {
        let (items, count, origin) = (Keyspace::new("items"), self.items as u64, self.origin());
        let ids = move || futures::stream::iter((1..=count).map(Ok::<_, Infallible>));
        let bloom = BloomGuardLayer::new(&items, count, ids);
        self.runtime.block_on(async { bloom.wait_until_built().await }).unwrap();
        let stack = ServiceBuilder::new()
            .layer(bloom)
            .layer(LocalHotCacheLayer::new(&items, TTL))
            .layer(SingleflightLayer::new(&items))
            .layer(CircuitBreakerLayer::new())
            .layer(OriginRateLimitLayer::per_second(1_000_000))
            .service(lookup_fn(async move |_| Ok::<_, Infallible>(Some(origin()))));
        Levee::new(&items, stack)
    }

    fn moka(&self) -> Arc<Moka> {
        let cache = moka::future::Cache::builder().max_capacity(10_000).time_to_live(TTL);
        Arc::new(Moka { cache: cache.build_with_hasher(Default::default()), origin: Box::new(self.origin()) })
    }

    fn axum(&self, route: MethodRouter) -> impl FnMut() -> f64 {
        let mut app: Router = Router::new().route("/items/{id}", route).with_state(());
        let send = move |target: &[u8]| {
            let mut request = Request::new(Body::empty());
            // Parsed afresh, as a server would, so that threads share no reference count.
            *request.uri_mut() = target.try_into().unwrap();
            let fields =
                [(HOST, "shop.example"), (USER_AGENT, "curl/8.5.0"), (ACCEPT, "*/*"), (ACCEPT_ENCODING, "gzip, br")];
            request.headers_mut().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
            app.call(request)
        };
        self.hits(|id| format!("/items/{id}?view=full").into(), send, false)
    }

    fn tonic<S, B>(&self, server: S) -> impl FnMut() -> f64
    where
        S: Service<Call, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + 'static,
        B: BodyExt<Data = Bytes, Error: Debug> + Send + Unpin,
    {
        let send = move |message: &'static [u8]| {
            let mut call = Request::post(Uri::from_static(GET_ITEM));
            let fields = [(CONTENT_TYPE, "application/grpc"), (TE, "trailers"), (USER_AGENT, "tonic/0.14")];
            call.headers_mut().unwrap().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
            // tonic's server clones its service for each call.
            server.clone().call(call.body(tonic::body::Body::new(Full::<Bytes>::from(message))).unwrap())
        };
        self.hits(|id| [&[0, 0, 0, 0, id.encoded_len() as u8], &*id.encode_to_vec()].concat(), send, true)
    }

    /// A contender whose cost is the median time for a request, from building it to reading its last frame.
    fn hits<F, B>(
        &self,
        encode: fn(u64) -> Vec<u8>,
        send: impl FnMut(&'static [u8]) -> F + Clone + Send + 'static,
        has_trailers: bool,
    ) -> impl FnMut() -> f64
    where
        F: Future<Output = Result<Response<B>, Infallible>> + Send,
        B: BodyExt<Data = Bytes, Error: Debug> + Send + Unpin,
    {
        let requests = zipf(self.items, REQUESTS, 1).into_iter().map(|rank| &*encode(rank + 1).leak());
        let (requests, size): (&[_], _) = (requests.collect::<Vec<_>>().leak(), self.body.len());
        let client = move |_| {
            let mut send = send.clone();
            self.runtime.spawn(async move {
                let mut times = Vec::new();
                for batch in requests.chunks_exact(BATCH) {
                    let started = Instant::now();
                    for request in batch {
                        let Ok(mut response) = send(request).await;
                        let frame = response.body_mut().frame().await.unwrap().unwrap();
                        assert!(black_box(frame).data_ref().unwrap().len() >= size);
                        assert!(!has_trailers || response.body_mut().frame().await.unwrap().unwrap().is_trailers());
                    }
                    times.push(started.elapsed());
                }
                times
            })
        };
        self.runtime.block_on(client(0)).unwrap();
        move || {
            let loads = LOADS.load(Relaxed);
            let mut times = self.runtime.block_on(try_join_all((0..self.threads).map(&client))).unwrap().concat();
            assert_eq!(LOADS.load(Relaxed), loads, "every request must be a hit");
            times.sort();
            times[times.len() / 2].as_nanos() as f64 / BATCH as f64
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} B, {} items, {} threads", self.body.len(), self.items, self.threads)
    }
}
