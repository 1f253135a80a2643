//! A read-through cache in this process's memory, on moka.
//!
//! A hit allocates nothing and never waits for another. Concurrent misses of a key share one load.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_levee::testing::Origin;
//! use tower_levee::{Keyspace, LocalHotCacheLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower_levee::Error> {
//! let items = Keyspace::<u64, &str>::new("items");
//! let origin = Origin::table([(1, "kettle")]);
//! let cache = LocalHotCacheLayer::new(&items, Duration::from_secs(30))
//!     .capacity(10_000)
//!     .stale_if_error(Duration::from_secs(600));
//! let service = ServiceBuilder::new().layer(cache).service(origin.clone());
//!
//! service.clone().oneshot(1).await?;
//! service.clone().oneshot(1).await?;
//! assert_eq!(origin.calls(), 1);
//!
//! origin.fail();
//! tokio::time::advance(Duration::from_secs(60)).await;
//! assert!(service.oneshot(1).await?.is_stale());
//! # Ok(()) }
//! ```
//!
//! # Defaults
//!
//! | Setting | Default |
//! |---|---|
//! | [`capacity`](LocalHotCacheLayer::capacity) | 10,000 values |
//! | [`jitter`](LocalHotCacheLayer::jitter) | up to 0.1 of the TTL is cut |
//! | [`refresh_ahead`](LocalHotCacheLayer::refresh_ahead) | in the last 0.1 of the TTL |
//! | [`refresh_backoff`](LocalHotCacheLayer::refresh_backoff) | 1 s |
//! | [`stale_while_revalidate`](LocalHotCacheLayer::stale_while_revalidate) | off |
//! | [`stale_if_error`](LocalHotCacheLayer::stale_if_error) | off |
//! | [`not_found_ttl`](LocalHotCacheLayer::not_found_ttl) | 5 s, or the TTL if shorter |
//! | [`failure_ttl`](LocalHotCacheLayer::failure_ttl) | off |
//!
//! The TTL counts from the end of the load. An origin shortens it for one value, or forbids
//! storing it, by answering with a [`Cached`](crate::Cached); it then counts from when that was made.
//!
//! # Failure and cancellation
//!
//! A load goes on, and fills the cache, when its callers leave; it is dropped at the keyspace's
//! [`load_timeout`](crate::Keyspace::load_timeout). A failed load leaves the stored value as it
//! was, and the key is not reloaded during the backoff while that value can be served. "Not found"
//! is no failure: it replaces the value. Absences have room of their own, so a flood of them pushes
//! no value out.

mod cache;
mod entry;
mod layer;
mod service;
mod store;

pub use self::layer::{LocalHotCacheLayer, LocalHotCacheStats};
pub use self::service::LocalHotCache;
pub use crate::flight::ResponseFuture;
