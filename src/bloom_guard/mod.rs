//! Answers "not found" for keys that cannot exist, before any cache or the origin hears of them.
//!
//! The guard builds a Bloom filter from a scan of all keys, in the background, and is open (lets
//! everything through) until it has one. [`Keyspace::write`](crate::Keyspace::write) and
//! [`invalidate`](crate::Keyspace::invalidate) announce new keys to it. Put it at the top of the stack.
//!
//! ```
//! use std::io;
//! use futures::stream;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_levee::bloom_guard::BloomGuardLayer;
//! use tower_levee::testing::{Origin, burst};
//! use tower_levee::Keyspace;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower_levee::Error> {
//! let items = Keyspace::<u64, &str>::new("items");
//! let origin = Origin::table([(1, "kettle"), (2, "toaster")]);
//! let guard = BloomGuardLayer::new(&items, 1_000, || stream::iter([1, 2].map(Ok::<_, io::Error>)));
//! let service = ServiceBuilder::new().layer(&guard).service(origin.clone());
//! guard.wait_until_built().await?;
//!
//! burst(&service, 100..1_100).await;
//! assert_eq!(origin.calls(), 10); // the self-check
//!
//! items.write(3, async move { origin.insert(3, "mixer") }).await;
//! assert_eq!(service.oneshot(3).await?, "mixer");
//! # Ok(()) }
//! ```
//!
//! # Defaults
//!
//! | Setting | Default |
//! |---|---|
//! | [`false_positive_rate`](BloomGuardLayer::false_positive_rate) | 0.001, which takes 1.93 bytes a key |
//! | [`verify_per_second`](BloomGuardLayer::verify_per_second) | 10 |
//! | [`rescan_every`](BloomGuardLayer::rescan_every) | 1 hour |
//! | [`max_scan_lag`](BloomGuardLayer::max_scan_lag) | without limit |
//!
//! # When the guard is open
//!
//! - Until its first scan has ended.
//! - After a [`clear`](crate::Keyspace::clear), or when the self-check finds a key that nobody
//!   announced, until a scan that began later has ended. Such scans take at most a tenth of the time.
//! - While invalidations from other instances may be missing.
//!
//! Instances that share a Redis have cause to rescan at the same moment, as when it comes back empty.
//! So each first waits for a random part of 3 s for every 10,000 keys, and of a minute at most. The
//! first build and [`rebuild`](BloomGuardLayer::rebuild) never wait.
//!
//! # Memory
//!
//! The filter grows when it is outgrown, and keeps its rate. During a rescan there are two. Each
//! thread also remembers 64 KiB of keys that passed.
//!
//! Announced keys are kept beside the filter, so a scan of a lagging replica cannot lose them. Once
//! there are 32,768, a scan releases those that it has seen. Past 131,072, or an eighth of the keys
//! if that is more, they go to a second filter of fixed size, made for 16 times as many. If that
//! fills up too, more absent keys get through, and still no announced key is refused.
//!
//! # Failure and cancellation
//!
//! A scan that fails, panics or gives no key for 5 minutes changes nothing: the last filter stays.
//! It is tried again after 1 s, doubling to a minute. Scans run on a task of their own, which starts
//! when the layer is first used in a runtime and ends with the last clone of the layer and its services.

mod backing;
mod guard;
mod layer;
mod local;
mod pace;
mod passed;
mod scans;
mod self_check;
mod service;

pub(crate) use self::backing::{Backing, Lookup, Settings, Size};
pub use self::layer::{BloomGuardLayer, BloomGuardStats};
use self::passed::Passed;
pub use self::service::{BloomGuard, ResponseFuture};
