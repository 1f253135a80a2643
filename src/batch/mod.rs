//! Merges concurrent calls for single keys into one query for many, such as `WHERE id = ANY($1)`.
//!
//! The layer turns a `Service<Vec<K>>` that answers `HashMap<K, V>` into a `Service<K>` that
//! answers `V`. Results match by key, and a key that the map lacks is
//! [`NotFound`](crate::ErrorKind::NotFound). Put it beneath the caches and above the breaker and
//! the limiter, which then count queries, not keys.
//!
//! ```
//! use std::{collections::HashMap, io, time::Duration};
//! use tower::ServiceBuilder;
//! use tower_levee::{BatchLayer, CircuitBreakerLayer, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer};
//!
//! async fn find_names(ids: Vec<u64>) -> io::Result<HashMap<u64, String>> {
//!     Ok(ids.into_iter().map(|id| (id, format!("item {id}"))).collect())
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let names = Keyspace::<u64, String>::new("names");
//! let batching = BatchLayer::new();
//! let stack = ServiceBuilder::new()
//!     .layer(LocalHotCacheLayer::new(&names, Duration::from_secs(30)))
//!     .layer(batching.clone())
//!     .layer(CircuitBreakerLayer::new())
//!     .layer(OriginRateLimitLayer::per_second(50))
//!     .service_fn(find_names);
//!
//! let answers = Levee::new(&names, stack).get_many(0..1_000).await;
//! assert!(answers.iter().all(Result::is_ok));
//! assert_eq!(batching.stats().batches, 10);
//! # }
//! ```
//!
//! # When a batch is sent
//!
//! If the origin is idle, at once, with the keys that arrived together. Otherwise when it is full,
//! when the origin is idle and no key has come for a millisecond, or after `max_wait`, whichever
//! is first. A batch that must wait for the limiter keeps its place and takes more keys until its
//! turn comes, so the scarcer queries are, the more each one fetches. A call never joins a batch
//! that the origin already has.
//!
//! On a multi-thread runtime a quick origin can answer each key of a flood before the next comes.
//! So there a key also waits that millisecond just after a full batch, and, at most four times a
//! second, after four batches back to back.
//!
//! The keys of one [`get_many`](crate::Levee::get_many) arrive together, however long they take to start.
//!
//! A batch is background work at the limiter only while no user waits for any of its keys.
//!
//! # Repeated keys
//!
//! A query names each key once. A cache or singleflight above merges the callers of a key before they
//! get here, so `V` need not be `Clone`. Without either, set [`clone_rows`](BatchLayer::clone_rows).
//! Otherwise a row can go to only one caller, and each other caller's key is sent again.
//!
//! # Defaults
//!
//! | Setting | Default |
//! |---|---|
//! | [`max_size`](BatchLayer::max_size) | 100 keys |
//! | [`max_wait`](BatchLayer::max_wait) | 5 ms |
//!
//! # Failure and cancellation
//!
//! A batch runs on its own task and belongs to no caller. A caller that leaves before it is sent
//! takes its key along, and a batch that all have left is dropped. An error, a panic or a refusal
//! reaches every member, and the caches store nothing for it.

mod batcher;
mod journey;
mod layer;
mod members;
mod service;
mod stream;

pub use self::layer::{BatchLayer, BatchStats};
pub use self::service::{Batch, ResponseFuture};
