//! Stops calling an origin that keeps failing, and tests it with a few probes before it resumes.
//!
//! ```text
//!          too many failures          open_for           all probes pass
//! Closed ────────────────────▶ Open ───────────▶ HalfOpen ───────────────▶ (Recovering ─▶) Closed
//!                               ▲─── a probe fails ──┘
//! ```
//!
//! A refused call gets [`CircuitOpen`](crate::ErrorKind::CircuitOpen) and a
//! [`retry_after`](crate::Error::retry_after). The layer takes any request type, and a service
//! whose future is `Send + 'static`.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_levee::circuit_breaker::CircuitState;
//! use tower_levee::testing::{Origin, burst};
//! use tower_levee::{CircuitBreakerLayer, ErrorKind};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let origin = Origin::table([(1, "kettle")]);
//! let breaker = CircuitBreakerLayer::new().consecutive_failures(3).open_for(Duration::from_secs(2));
//! let service = ServiceBuilder::new().layer(breaker.clone()).service(origin.clone());
//!
//! origin.fail();
//! burst(&service, [1; 3]).await;
//! assert_eq!(service.clone().oneshot(1).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
//!
//! origin.recover();
//! tokio::time::advance(Duration::from_secs(2)).await;
//! assert_eq!(service.oneshot(1).await.unwrap(), "kettle");
//! assert_eq!(breaker.state(), CircuitState::Closed);
//! # }
//! ```
//!
//! # Defaults
//!
//! | Setting | Default |
//! |---|---|
//! | [`consecutive_failures`](CircuitBreakerLayer::consecutive_failures) | 5 |
//! | [`failure_rate`](CircuitBreakerLayer::failure_rate) | 0.5 of the last 100 calls |
//! | [`open_for`](CircuitBreakerLayer::open_for) | 5 s |
//! | [`probes`](CircuitBreakerLayer::probes) | 1 |
//! | [`call_timeout`](CircuitBreakerLayer::call_timeout) | 5 s |
//! | [`ramp`](CircuitBreakerLayer::ramp) | off |
//!
//! Either of the first two rules opens the circuit. Once you set one, only those you set apply.
//!
//! # What counts
//!
//! | Outcome | Verdict |
//! |---|---|
//! | a response | success, unless you [`classify`](CircuitBreakerLayer::classify) it otherwise |
//! | an error | failure, unless you classify it otherwise |
//! | "not found" | success |
//! | a panic, or no answer within the call timeout | failure |
//! | a refusal by a limiter or breaker beneath | ignored |
//! | the caller drops the future | ignored, unless the origin [hangs](#a-hang-that-nobody-waits-for) |
//!
//! A result counts only in the state that admitted its call. Beneath a cache or singleflight, a
//! load counts once however many callers share it, and counts even if they have all left.
//!
//! # A hang that nobody waits for
//!
//! With no cache or singleflight above, a caller that leaves takes its call along, and that says nothing
//! about the origin. But once as many have left in a row as failures would take to open the circuit,
//! the last one's call runs on, on a task of its own. If it reaches the call timeout and no other has
//! succeeded meanwhile, the circuit opens. If it ends, the count starts again. At most one call runs on
//! at a time, and never a probe.
//!
//! # Failure and cancellation
//!
//! A future holds nothing until it is polled. A probe that is dropped or ignored gives its place
//! to the next call; one that hangs, or is no longer polled, reopens the circuit at the call
//! timeout. A call that is still queued in a limiter beneath when the circuit opens is refused.

mod attempt;
mod classify;
mod future;
mod layer;
mod service;
mod timeout;

pub use self::classify::{Classify, Errors, Reporter};
pub use self::future::ResponseFuture;
pub use self::layer::{CircuitBreakerLayer, CircuitBreakerStats};
pub use self::service::CircuitBreaker;
pub use crate::breaker::{CircuitState, Verdict};
