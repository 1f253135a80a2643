//! Merges concurrent calls for one key into one call to the origin.
//!
//! All callers share that call's value or its error. Nothing is kept: a caller that arrives after
//! it has ended starts a new one. The caches merge their own misses, so use this layer where there
//! is no cache, or where two stacks with different caches should share their loads.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_levee::testing::{Origin, burst};
//! use tower_levee::{Keyspace, SingleflightLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let squares = Keyspace::<u64, u64>::new("squares");
//! let origin = Origin::new(|n: &u64| Some(n * n)).with_delay(Duration::from_millis(100));
//! let service = ServiceBuilder::new().layer(SingleflightLayer::new(&squares)).service(origin.clone());
//!
//! let answers = burst(&service, [7; 1_000]).await;
//! assert!(answers.into_iter().all(|answer| *answer.unwrap() == 49));
//! assert_eq!(origin.calls(), 1);
//! # }
//! ```
//!
//! # Defaults
//!
//! The layer has no settings. A load may run for the keyspace's
//! [`load_timeout`](crate::Keyspace::load_timeout), 10 s by default.
//!
//! # Failure and cancellation
//!
//! The load belongs to no caller. It goes on when the first caller leaves, or all of them. If it
//! fails, panics or times out, every caller gets that error and the next one starts afresh. After
//! an invalidation it still answers its callers, but new ones start their own.
//!
//! The origin gets the first caller's whole request, inside that caller's `tracing` span.
//! Task-locals do not travel, so put what the origin needs in the request, and whatever changes the
//! answer, such as a tenant, in the key.

mod layer;
mod service;

pub use self::layer::{SingleflightLayer, SingleflightStats, optional_cache};
pub use self::service::Singleflight;
pub use crate::flight::ResponseFuture;
