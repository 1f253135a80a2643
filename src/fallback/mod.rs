//! Answers a refusal or a failure with a default, computed from the key and the error.
//!
//! The default's [`Source`](crate::Source) is `Fallback`. No cache stores it, and it never replaces
//! "not found". The layer works above or beneath a cache, and either way a stale value that the cache
//! may serve comes first. Above, it also copies the key on each hit; beneath, a hit never reaches it.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_levee::fallback::FallbackLayer;
//! use tower_levee::testing::Origin;
//! use tower_levee::{Cached, Keyspace, LocalHotCacheLayer, Source};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower_levee::Error> {
//! let banners = Keyspace::<u64, &str>::new("banners");
//! let origin = Origin::table([(1, "Half price on kettles")]);
//! let service = ServiceBuilder::new()
//!     .layer(FallbackLayer::new(&banners, |_id, _error| "Welcome"))
//!     .layer(LocalHotCacheLayer::new(&banners, Duration::from_secs(30)))
//!     .service(origin.clone());
//!
//! origin.fail();
//! let banner = service.clone().oneshot(1).await?;
//! assert_eq!((*banner, Cached::source(&banner)), ("Welcome", Source::Fallback));
//!
//! origin.recover();
//! assert_eq!(*service.oneshot(1).await?, "Half price on kettles");
//! # Ok(()) }
//! ```
//!
//! # Defaults
//!
//! The layer has no settings. Put it above the breaker and the limiter, so that it sees their
//! refusals and they see the origin's failures.
//!
//! # Failure and cancellation
//!
//! It answers an origin that panics too. Beneath a cache it answers one that hangs, just before the
//! [`load_timeout`](crate::Keyspace::load_timeout). With no cache or singleflight, the deadline is the
//! breaker's call timeout. If your function panics, the caller gets the error that it was called for.
//! Dropping the future drops the call beneath. Above the caches it leaves warm-up its errors.

mod future;
mod layer;
mod service;

pub use self::future::ResponseFuture;
pub use self::layer::{FallbackLayer, FallbackStats};
pub use self::service::Fallback;
