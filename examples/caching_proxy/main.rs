//! A small reverse proxy that is an RFC 9111 shared cache.
//!
//! ```text
//! cargo run --release --features axum --example caching_proxy -- 127.0.0.1:8080 http://127.0.0.1:3000
//! ```
//!
//! It speaks plain HTTP/1.1 on both sides, keeps the client's `Host`, and does not tunnel upgrades.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::VIA;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, Uri, Version};
use axum::response::Response;
use axum::serve::ListenerExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_levee::http::{HttpCacheLayer, RespondLayer, StoredResponse, UriKey, remove_hop_by_hop};
use tower_levee::{Keyspace, LocalHotCacheLayer};

const USAGE: &str = "usage: caching_proxy LISTEN_ADDRESS UPSTREAM_URL, as in 127.0.0.1:8080 http://127.0.0.1:3000";

#[derive(Clone)]
struct Upstream {
    client: Client<HttpConnector, Body>,
    /// With no slash at its end.
    url: String,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

async fn run() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, url] = &arguments[..] else { bail!(USAGE) };
    // The URL is not repeated, because it may hold a password.
    ensure!(!url.contains(['@', '?', '#']), "UPSTREAM_URL cannot have a user, a query or a fragment");
    let has_valid_port = |url: &Uri| url.port().is_some() || url.host() == url.authority().map(Authority::as_str);
    let is_plain_http = |url: Uri| url.scheme_str() == Some("http") && has_valid_port(&url);
    ensure!(url.parse().is_ok_and(is_plain_http), "UPSTREAM_URL must be http://HOST[:PORT][/PATH], not {url:?}");

    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let upstream = Upstream { client, url: url.trim_end_matches('/').to_owned() };

    let responses = Keyspace::new("responses").load_timeout(Duration::from_secs(60));
    // The upstream sets each lifetime exactly, so the TTL is only a cap and nothing ends early.
    let memory = LocalHotCacheLayer::new(&responses, Duration::from_secs(24 * 60 * 60))
        .capacity_by_weight(256 << 20, |key: &UriKey, response: &StoredResponse| key.as_ref().len() + response.size())
        .jitter(0.0)
        .refresh_ahead(0.0);
    let cache = HttpCacheLayer::new(&responses, memory).rfc_9111().max_body_size(8 << 20);
    let layers = ServiceBuilder::new().layer(RespondLayer::http()).layer(cache);
    let app = Router::new().fallback(forward).layer(layers).with_state(upstream);

    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address:?}"))?;
    println!("caching {url} on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), app).await?)
}

async fn forward(State(upstream): State<Upstream>, mut request: Request) -> Result<Response, StatusCode> {
    let target = request.uri().path_and_query().map(|target| target.as_str()).filter(|target| target.starts_with('/'));
    let uri = target.and_then(|target| format!("{}{target}", upstream.url).parse().ok());
    *request.uri_mut() = uri.ok_or(StatusCode::BAD_REQUEST)?;
    *request.version_mut() = Version::HTTP_11;
    remove_hop_by_hop(request.headers_mut());
    request.headers_mut().append(VIA, HeaderValue::from_static("1.1 levee"));

    let mut response = upstream.client.request(request).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    *response.version_mut() = Version::HTTP_11;
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(Body::new))
}
