//! Finds the keys that are read most, so that the caches can treat them better.
//!
//! [`HotKeysLayer`] counts the reads that pass through it, so it goes above the caches. From it come:
//!
//! | Wish | Method |
//! |---|---|
//! | See the busiest keys and their rates | [`hottest`](HotKeysLayer::hottest) |
//! | Keep only hot keys in a cache | [`store_only_hot`](HotKeysLayer::store_only_hot), beneath that cache |
//! | Give hot keys a longer TTL | the long one on the cache, and [`cold_ttl`](HotKeysLayer::cold_ttl) beneath it |
//! | Refresh them without a reader, and refill them first | [`keep_fresh`](HotKeysLayer::keep_fresh) |
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_levee::hot_keys::HotKeysLayer;
//! use tower_levee::testing::Origin;
//! use tower_levee::{Keyspace, Levee, LocalHotCacheLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower_levee::Error> {
//! let items = Keyspace::<u64, &str>::new("items");
//! let origin = Origin::table([(1, "kettle"), (2, "toaster")]);
//! let hot = HotKeysLayer::per_second(&items, 20);
//! let stack = ServiceBuilder::new()
//!     .layer(&hot)
//!     .layer(LocalHotCacheLayer::new(&items, Duration::from_secs(30)))
//!     .layer(hot.store_only_hot())
//!     .service(origin.clone());
//! let levee = Levee::new(&items, stack);
//!
//! for key in [1; 1_000].into_iter().chain([2; 5]) {
//!     levee.get(key).await?;
//! }
//! assert_eq!((origin.calls_for(&1), origin.calls_for(&2)), (20, 5));
//! assert_eq!(hot.hottest(1)[0].key, 1);
//! # Ok(()) }
//! ```
//!
//! # Defaults and limits
//!
//! A key turns hot when its reads in the last second reach the threshold, which is noticed within a
//! quarter of a second. It stays hot for one [`window`](HotKeysLayer::window), 10 s by default, after
//! it last reached it. At most 4,096 keys are hot at once, the busiest. Refreshes and warm-up do
//! not count as reads.
//!
//! Memory is fixed: 128 KiB for each thread that reads, counts for 16,384 keys (about 4 MB), and
//! copies of at most 32,768. Rare keys make way for busy ones, so a count can be low but not high.
//!
//! # Failure and cancellation
//!
//! A read counts when it is made, however it ends. The layer changes no answer. A task gathers the
//! threads' counts four times a second, and ends with the last clone of the layer and its services.

mod cold;
mod detector;
mod layer;
mod ranking;
mod refresher;
mod ring;
mod service;
mod tally;

pub use self::cold::{ColdKeys, ColdKeysFuture, ColdKeysLayer};
pub use self::layer::{HotKey, HotKeysLayer, HotKeysStats};
pub use self::refresher::Refresher;
pub use self::service::{HotKeys, ResponseFuture};
