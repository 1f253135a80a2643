//! Puts a ceiling on calls to the origin: a rate with a burst, a cap on calls in flight, and a short queue.
//!
//! In any time `t` the service beneath is called at most `burst + rate × t` times. That holds for
//! the moments at which it is really called, even if it was slow to become ready or a caller was
//! slow to be polled. The layer takes any request type.
//!
//! A call over the budget waits its turn, first come first served. One whose turn would come after
//! [`max_wait`](OriginRateLimitLayer::max_wait) is refused at once, with
//! [`RateLimited`](crate::ErrorKind::RateLimited) and a [`retry_after`](crate::Error::retry_after).
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_levee::OriginRateLimitLayer;
//! use tower_levee::testing::{Origin, burst};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let origin = Origin::new(|id: &u64| Some(*id));
//! let limit = OriginRateLimitLayer::per_second(100).burst(20).max_wait(Duration::from_millis(100));
//! let service = ServiceBuilder::new().layer(limit.clone()).service(origin.clone());
//!
//! burst(&service, 0..1_000).await;
//! assert_eq!(origin.calls(), 20 + 10);
//! assert_eq!(limit.stats().refusals, 970);
//! # }
//! ```
//!
//! # Defaults
//!
//! | Setting | Default |
//! |---|---|
//! | [`burst`](OriginRateLimitLayer::burst) | a tenth of the rate, rounded up |
//! | [`max_wait`](OriginRateLimitLayer::max_wait) | 1 s |
//! | [`max_queue`](OriginRateLimitLayer::max_queue) | 50,000 calls |
//! | [`max_in_flight`](OriginRateLimitLayer::max_in_flight) | no cap |
//!
//! So with `per_second(n)` alone, `n` calls that arrive together are all answered, and no second
//! sees more than a tenth over `n`.
//!
//! # Live traffic first
//!
//! Refreshes and warm-up are background work: no user is waiting for them. They go only when no
//! live call is queued, and they leave half of the burst, rounded down, and a tenth of `max_in_flight`
//! for live calls. They wait past `max_wait`, for up to half of their
//! [`load_timeout`](crate::Keyspace::load_timeout). Background work that a user starts to wait
//! for becomes a live call from that moment.
//!
//! A burst of one cannot be halved. There a live call gets the next token, and if one is refused,
//! background work takes at most a tenth of the rate for the next 10 s.
//!
//! # Failure and cancellation
//!
//! A future holds nothing until it is polled, and gives its place back when dropped. One that is no
//! longer polled loses its turn after 50 ms, and is first in line if it returns. A call is in
//! flight until its future ends, fails, panics or is dropped; a streamed body is not counted.

mod budget;
mod express;
mod future;
mod layer;
mod limiter;
mod line;
mod service;
mod waiting;

pub use self::future::ResponseFuture;
pub use self::layer::{OriginRateLimitLayer, OriginRateLimitStats};
pub use self::service::OriginRateLimit;
