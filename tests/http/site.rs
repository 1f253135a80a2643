//! An app behind the cache, and a client for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{AppendHeaders, IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tower::{ServiceBuilder, ServiceExt};
use tower_levee::http::{HttpCacheLayer, RespondLayer, StoredResponse, UriKey};
use tower_levee::{Key, Keyspace, LocalHotCacheLayer};

pub const TTL: Duration = Duration::from_secs(600);
pub const PUBLIC: Fields = &[("cache-control", "public")];

pub type Fields = &'static [(&'static str, &'static str)];

pub struct Pages {
    pub keyspace: Keyspace<UriKey, StoredResponse>,
    pub local: LocalHotCacheLayer<UriKey, StoredResponse>,
}

impl Pages {
    pub fn new() -> Self {
        let keyspace = Keyspace::new("pages").load_timeout(Duration::from_secs(60));
        Self { local: LocalHotCacheLayer::new(&keyspace, TTL).jitter(0.0).refresh_ahead(0.0), keyspace }
    }

    pub fn layer(&self) -> HttpCacheLayer {
        HttpCacheLayer::new(&self.keyspace, self.local.clone())
    }
}

pub fn cache() -> HttpCacheLayer {
    Pages::new().layer()
}

/// Numbers a handler's calls from 1.
#[derive(Clone, Default)]
pub struct Calls(Arc<AtomicUsize>);

impl Calls {
    pub fn next(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// An app that answers every request with `handler`, which is told the call's number.
pub fn app<K: Key, F, R>(
    cache: HttpCacheLayer<K>,
    handler: impl FnOnce(usize, Request) -> F + Clone + Send + Sync + 'static,
) -> (Router, Calls)
where
    F: Future<Output = R> + Send + 'static,
    R: IntoResponse,
{
    let calls = Calls::default();
    let counter = calls.clone();
    let router =
        Router::new().fallback(async move |request: Request| handler(counter.next(), request).await.into_response());
    (router.layer(ServiceBuilder::new().layer(RespondLayer::http()).layer(cache)), calls)
}

/// An app whose bodies are the numbers of its calls.
pub fn counting<K: Key>(cache: HttpCacheLayer<K>, fields: Fields) -> Router {
    app(cache, move |call, _| async move { numbered(call, fields) }).0
}

pub fn numbered(call: usize, fields: Fields) -> Response {
    (AppendHeaders(fields.iter().copied()), call.to_string()).into_response()
}

#[derive(Clone)]
pub enum Site {
    /// Each request has a connection of its own.
    Socket(std::net::SocketAddr),
    /// For paused time.
    InProcess(Router),
}

#[derive(Debug)]
pub struct Page {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Page {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

impl Site {
    pub async fn serve(app: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self::Socket(address)
    }

    /// The response's head. `line` is as in "GET /a".
    pub async fn open(&self, line: &str, fields: &[(&str, &str)]) -> Response {
        let (method, target) = line.split_once(' ').unwrap();
        let host = fields.iter().all(|(name, _)| *name != "host").then_some(&("host", "shop.test"));
        let request = Request::builder().method(method).uri(target);
        let request = fields.iter().chain(host).fold(request, |request, &(name, value)| request.header(name, value));
        let request = request.body(Body::empty()).unwrap();
        match self {
            Self::InProcess(app) => app.clone().oneshot(request).await.unwrap(),
            Self::Socket(address) => {
                let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
                let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
                tokio::spawn(connection.with_upgrades());
                sender.send_request(request).await.unwrap().map(Body::new)
            }
        }
    }

    pub async fn send(&self, line: &str, fields: &[(&str, &str)]) -> Page {
        let (head, body) = self.open(line, fields).await.into_parts();
        let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Page { status: head.status, headers: head.headers, body }
    }

    pub async fn get(&self, target: &str) -> Page {
        self.send(&format!("GET {target}"), &[]).await
    }

    /// The bodies of GETs made one after another, with spaces between them.
    pub async fn bodies(&self, requests: &[(&str, Fields)]) -> String {
        let mut bodies = Vec::new();
        for (target, fields) in requests {
            bodies.push(self.send(&format!("GET {target}"), fields).await.body);
        }
        bodies.join(" ")
    }

    pub async fn twice(&self) -> String {
        self.bodies(&[("/", &[]), ("/", &[])]).await
    }
}

pub async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait).await.expect("the condition never held");
}

/// Lets `seconds` of paused time pass, and background loads run.
pub async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
