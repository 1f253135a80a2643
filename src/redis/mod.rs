//! A cache that a fleet shares in Redis, and invalidation across its instances.
//!
//! A miss takes a lease on its key, so the whole fleet makes one load, and a value that was read
//! before an invalidation is never stored after it. No read fails because of Redis.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_levee::redis::{RedisCacheLayer, RedisStore};
//! use tower_levee::testing::Origin;
//! use tower_levee::{Keyspace, Levee, LocalHotCacheLayer};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # let url = format!("unix://{}/redis.sock", folder.path().display());
//! let items = Keyspace::<u64, String>::new("items");
//! let redis = RedisStore::open(url)?.prefix("shop");
//! let stack = ServiceBuilder::new()
//!     .layer(LocalHotCacheLayer::new(&items, Duration::from_secs(30)))
//!     .layer(RedisCacheLayer::new(&items, &redis, Duration::from_secs(1800)))
//!     .service(Origin::table([(42, "kettle".to_owned())]));
//!
//! // Stored as `shop:items:42`, or just served if Redis is down.
//! assert_eq!(*Levee::new(&items, stack).get(42).await?, "kettle");
//! # Ok(()) }
//! ```
//!
//! Keys need `Serialize` and `Deserialize`, because invalidations carry them to the other instances.
//! A key or a value that would not come back as it was is served without being stored, and counted.
//!
//! # Defaults
//!
//! | Setting | Default |
//! |---|---|
//! | [`RedisStore::budget`] | 100 ms |
//! | [`RedisStore::ramp`] | 1 s |
//! | [`RedisStore::stream_capacity`] | 100,000 invalidations for each keyspace |
//! | [`RedisStore::invalidate_again_after`] | off |
//! | [`RedisCacheLayer::lease`] | 2 s |
//! | [`RedisCacheLayer::compress_above`] | 4 KiB |
//! | [`RedisCacheLayer::max_value_size`] | 16 MiB |
//! | jitter, refresh-ahead, stale windows and absences | as in the [local cache](crate::local_cache) |
//!
//! # Failure and cancellation
//!
//! A read waits one budget for a sick Redis, and then loads without it. The reads after it skip
//! Redis until a heartbeat finds it well. An invalidation that Redis has not confirmed is retried,
//! and meanwhile this process does not read that key from Redis.
//!
//! A load goes on, and fills Redis, when its callers leave. Its lease is released however it ends,
//! and lapses if its process dies.

mod background;
mod bloom;
mod cache;
mod client;
mod error;
mod format;
mod invalidation;
mod store;

pub use self::cache::{RedisCache, RedisCacheLayer, RedisCacheStats};
pub use self::error::StoreError;
pub use self::format::{Codec, MessagePack};
pub use self::store::{RedisStore, RedisStoreStats};
pub use crate::flight::ResponseFuture;
