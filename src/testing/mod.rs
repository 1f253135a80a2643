//! A scriptable origin and a burst of callers, to test one layer or a whole stack.
//!
//! Every layer follows `tokio::time::pause`, so a test of a 30 s TTL takes no time.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_levee::testing::{Origin, burst};
//! use tower_levee::{Keyspace, LocalHotCacheLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let items = Keyspace::<u64, &str>::new("items");
//! let origin = Origin::table([(1, "kettle")]).with_delay(Duration::from_millis(50));
//! let stack = ServiceBuilder::new()
//!     .layer(LocalHotCacheLayer::new(&items, Duration::from_secs(30)))
//!     .service(origin.clone());
//!
//! burst(&stack, [1; 500]).await;
//! tokio::time::advance(Duration::from_secs(30)).await;
//! burst(&stack, [1; 500]).await;
//! assert_eq!(origin.calls(), 2);
//! # }
//! ```

mod origin;

use std::panic;

use tower::{Service, ServiceExt};

pub use self::origin::{BatchOrigin, Origin, OriginDown};

/// Sends all `requests` at once, each from its own task and its own clone of `service`, and gives
/// their results in order. `[key; 1_000]` is a stampede, and `0..1_000` an avalanche.
///
/// The callers start when this is called, so the test can act before it awaits them.
///
/// # Panics
/// Outside a tokio runtime, or if a caller panics.
pub fn burst<S, Req, I>(
    service: &S,
    requests: I,
) -> impl Future<Output = Vec<Result<S::Response, S::Error>>> + use<S, Req, I>
where
    S: Service<Req, Response: Send, Error: Send, Future: Send> + Clone + Send + 'static,
    Req: Send + 'static,
    I: IntoIterator<Item = Req>,
{
    let callers: Vec<_> = requests.into_iter().map(|request| tokio::spawn(service.clone().oneshot(request))).collect();
    async move {
        let mut results = Vec::with_capacity(callers.len());
        for caller in callers {
            results.push(caller.await.unwrap_or_else(|error| panic::resume_unwind(error.into_panic())));
        }
        results
    }
}
