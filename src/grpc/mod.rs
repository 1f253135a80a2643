//! Protects the methods of a tonic server without touching their handlers.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_levee::grpc::{GrpcCacheLayer, GrpcErrors};
//! use tower_levee::http::RespondLayer;
//! use tower_levee::{CircuitBreakerLayer, Keyspace, LocalHotCacheLayer, OriginRateLimitLayer};
//!
//! let items = Keyspace::new("items");
//! let keyed = LocalHotCacheLayer::new(&items, Duration::from_secs(30));
//! let server = tonic::transport::Server::builder().layer(
//!     ServiceBuilder::new()
//!         .layer(RespondLayer::grpc())
//!         .layer(GrpcCacheLayer::new(&items, keyed, ["/shop.Shop/GetItem"]).key_metadata("x-tenant"))
//!         .layer(CircuitBreakerLayer::new().classify(GrpcErrors))
//!         .layer(OriginRateLimitLayer::per_second(500)),
//! );
//! ```
//!
//! - Only the listed methods are cached, and only calls that end within a second, after exactly one message.
//! - Calls with credentials bypass the cache, unless those are [part of the key](GrpcCacheLayer::key_metadata).
//! - A response is stored, or given to a waiter, only after `grpc-status: 0`, and is replayed with its trailers.
//!   After any other status the waiters make their own calls, in parallel.
//! - A hit skips everything beneath the layer, a service's interceptors included. Authenticate above it.
//!
//! A load goes on when its callers leave, until the keyspace's timeout. A refusal, a timeout or a
//! panic reaches every waiter as an [`Error`](crate::Error), which
//! [`RespondLayer`](crate::http::RespondLayer) turns into a status.

mod classify;
mod fetch;
mod key;
mod layer;
mod message;
mod service;
mod status;

pub use self::classify::GrpcErrors;
pub use self::key::GrpcKey;
pub use self::layer::GrpcCacheLayer;
pub use self::service::GrpcCache;
