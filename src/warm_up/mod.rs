//! Fills the caches before traffic does, by reading keys through the stack.
//!
//! Each key takes the path of a user's read, so its load is batched, limited and leased, and its TTL
//! jittered, as the stack has it. At the limiter it yields to live traffic. A key that a cache has costs
//! only a hit, so running it again loads just what is missing.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_levee::testing::Origin;
//! use tower_levee::warm_up::WarmUp;
//! use tower_levee::{Keyspace, Levee, LocalHotCacheLayer};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let squares = Keyspace::<u64, u64>::new("squares");
//! let stack = ServiceBuilder::new()
//!     .layer(LocalHotCacheLayer::new(&squares, Duration::from_secs(600)))
//!     .service(Origin::new(|n: &u64| Some(n * n)));
//! let levee = Levee::new(&squares, stack);
//!
//! let report = WarmUp::new(&levee).on_failure(|key, error| eprintln!("{key}: {error}")).run(0..1_000).await;
//! assert_eq!((report.loaded, report.failed), (1_000, 0));
//! assert_eq!(WarmUp::new(&levee).run(0..1_000).await.already_cached, 1_000);
//! # }
//! ```
//!
//! To fill Redis with more keys than the local cache holds, warm a `Levee` of the layers from Redis
//! down. It is quicker, and pushes nothing out of the local cache. A sick Redis fails no read, so
//! look at that layer's `unleased_loads` too: those keys were loaded and not stored.
//!
//! # Defaults
//!
//! | Setting | Default |
//! |---|---|
//! | [`concurrency`](WarmUp::concurrency) | 1,000 keys, which bounds its memory |
//! | [`patience`](WarmUp::patience) | 1 minute |
//!
//! # Failure and cancellation
//!
//! A key that the limiter or the breaker refuses is tried again after a pause. One that is answered
//! with a stale value or a fallback is tried six more times. Any other failure is reported, and the
//! run goes on. Dropping the future starts no more keys, and loads under way still fill the caches.

mod report;
mod retry;
mod run;

pub use self::report::WarmUpReport;
pub use self::run::WarmUp;
