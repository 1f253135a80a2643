//! Protects an HTTP route without touching its handler.
//!
//! ```
//! use std::time::Duration;
//! use axum::{Router, body::Body, http::Request, routing::get};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_levee::http::{HttpCacheLayer, RespondLayer, ServerErrors};
//! use tower_levee::{CircuitBreakerLayer, Keyspace, LocalHotCacheLayer, OriginRateLimitLayer};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let pages = Keyspace::new("pages");
//! let keyed = LocalHotCacheLayer::new(&pages, Duration::from_secs(30));
//! let layers = ServiceBuilder::new()
//!     .layer(RespondLayer::http())
//!     .layer(HttpCacheLayer::new(&pages, keyed).public())
//!     .layer(CircuitBreakerLayer::new().classify(ServerErrors))
//!     .layer(OriginRateLimitLayer::per_second(500));
//! let app = Router::new().route("/items/{id}", get(async || "a kettle").route_layer(layers));
//!
//! for expected in ["levee; fwd=miss", "levee; hit"] {
//!     let request = Request::get("/items/42").body(Body::empty()).unwrap();
//!     let Ok(response) = app.clone().oneshot(request).await;
//!     assert_eq!(response.headers()["cache-status"], expected);
//! }
//! # }
//! ```
//!
//! # Defaults
//!
//! - Only GET and HEAD are looked up, by host and original URI, and the hosts and schemes that a proxy
//!   reports are kept apart. Requests with credentials or cookies bypass.
//! - A response is stored, or given to a waiter, only if it says `public` or `s-maxage`, or the
//!   route is declared [`public`](HttpCacheLayer::public). It never is with `Set-Cookie`, `private`
//!   or `no-store`, or if it is a 5xx. The waiters then send their own requests, in parallel.
//! - It is fresh for its own lifetime or the cache's TTL, whichever is shorter. `Vary`, conditional
//!   requests, revalidation, `stale-while-revalidate` and `stale-if-error` are honoured.
//! - A body over 1 MiB, a stream or an upgrade passes through. A truncated body is not stored.
//! - A successful unsafe request that passes through the layer invalidates its URI and all its variants.
//!   So does one that gets no answer, at once and again after 1 s and 10 s, in case it commits late.
//!
//! # Failure and cancellation
//!
//! A load goes on when its callers leave, until the keyspace's timeout. A refusal, a timeout or a
//! panic reaches every waiter as an [`Error`](crate::Error), which [`RespondLayer`] turns into a response.

mod body;
mod classify;
mod conditional;
mod course;
pub(crate) mod directives;
mod fetch;
pub(crate) mod fields;
mod future;
mod key;
mod layer;
mod location;
pub(crate) mod origin;
mod policy;
mod respond;
mod service;
pub(crate) mod sharing;
mod target;
mod write;

pub use self::body::ResponseBody;
pub use self::classify::ServerErrors;
pub use self::fields::remove_hop_by_hop;
pub use self::future::ResponseFuture;
pub use self::key::UriKey;
pub use self::layer::HttpCacheLayer;
pub use self::origin::HttpService;
pub use self::respond::{Respond, RespondFuture, RespondLayer};
pub use self::service::HttpCache;
pub use self::sharing::{Forward, Keyed, KeyedLayer, ResponseStats, StoredResponse};
