//! The tower contract, for the layers whose loads outlive their callers.

#[allow(dead_code, reason = "it has helpers for other tests too")]
mod guards;

use std::mem;
use std::task::{Context, Poll, ready};

use guards::{Panicking, SITES, assert_shareable, count, ms};
use tokio::time::{Instant, sleep};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt};
use tower_levee::testing::{Origin, burst};
use tower_levee::{ErrorKind, Keyspace, Levee, LocalHotCacheLayer, SingleflightLayer};

fn origin() -> Origin<u64, u64> {
    Origin::new(|&key| Some(key * 10)).with_delay(ms(10))
}

fn singleflight() -> SingleflightLayer<u64, u64> {
    SingleflightLayer::new(&Keyspace::new("keys"))
}

/// Values are fresh for a second, and then served while they are refreshed.
fn local_cache() -> LocalHotCacheLayer<u64, u64> {
    LocalHotCacheLayer::new(&Keyspace::new("keys"), ms(1_000)).stale_while_revalidate(ms(60_000))
}

/// Panics unless each call follows a ready poll of this very instance.
struct Strict<S> {
    inner: S,
    ready: bool,
}

fn strict<S>(inner: S) -> Strict<S> {
    Strict { inner, ready: false }
}

impl<S: Clone> Clone for Strict<S> {
    fn clone(&self) -> Self {
        strict(self.inner.clone())
    }
}

impl<S: Service<Req>, Req> Service<Req> for Strict<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        ready!(self.inner.poll_ready(cx))?;
        self.ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> S::Future {
        assert!(mem::take(&mut self.ready), "called without being readied");
        self.inner.call(request)
    }
}

/// Runs the same tests on each layer, in a module named after the function that makes it.
macro_rules! contract {
    ($($layer:ident),*) => {$(
        mod $layer {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn a_panic_anywhere_fails_every_caller_at_once_and_frees_the_key() {
                for site in SITES {
                    let (layer, broken, started) = ($layer(), origin(), Instant::now());
                    broken.panic();
                    let results = burst(&layer.layer(Panicking(site, broken)), [1; 3]).await;
                    assert_eq!(count(&results, Some(ErrorKind::Origin)), 3, "{site:?}");
                    assert!(started.elapsed() <= ms(10), "{site:?}");
                    assert_eq!(*layer.layer(origin()).oneshot(1).await.unwrap(), 10);
                }
            }

            #[tokio::test(start_paused = true)]
            async fn each_call_follows_a_ready_poll_of_that_instance() {
                let origin = origin();
                let limited = $layer().layer(strict(ConcurrencyLimit::new(origin.clone(), 1)));
                assert_eq!((count(&burst(&limited, 0..10).await, None), origin.peak_in_flight()), (10, 1));
                let buffered = $layer().layer(strict(Buffer::new(origin.clone(), 1)));
                assert_eq!((count(&burst(&buffered, 0..10).await, None), origin.calls()), (10, 20));
            }

            #[tokio::test(start_paused = true)]
            async fn a_ready_service_and_an_unpolled_future_hold_nobody_up() {
                let mut service = $layer().layer(ConcurrencyLimit::new(origin(), 1));
                let (unpolled, started) = (service.ready().await.unwrap().call(1), Instant::now());
                service.ready().await.unwrap();
                assert_eq!((count(&burst(&service, [1, 2]).await, None), started.elapsed()), (2, ms(20)));
                assert_eq!(*unpolled.await.unwrap(), 10);
            }

            #[tokio::test(start_paused = true)]
            async fn services_made_apart_from_clones_of_a_layer_share_a_load() {
                let (layer, origin) = ($layer(), origin());
                let [first, second] = [layer.clone(), layer].map(|layer| layer.layer(origin.clone()).oneshot(1));
                tokio::try_join!(first, second).unwrap();
                assert_eq!(origin.calls(), 1);
            }

            #[test]
            fn the_layer_its_service_and_their_levee_can_be_shared_between_threads() {
                assert_shareable(&$layer());
                assert_shareable(&$layer().layer(origin()));
                assert_shareable(&Levee::<u64, u64>::new(&Keyspace::new("keys"), $layer().layer(origin())));
            }
        }
    )*};
}

contract!(singleflight, local_cache);

#[tokio::test(start_paused = true)]
async fn a_refresh_readies_the_instance_that_it_calls() {
    let origin = origin();
    let limited = local_cache().layer(strict(ConcurrencyLimit::new(origin.clone(), 1)));
    let buffered = local_cache().layer(strict(Buffer::new(origin.clone(), 1)));
    tokio::join!(burst(&limited, [0]), burst(&buffered, [0]));
    sleep(ms(2_000)).await;

    let misses = tokio::join!(burst(&limited, (0..=10).rev()), burst(&buffered, (0..=10).rev()));
    assert_eq!((count(&misses.0, None), count(&misses.1, None)), (11, 11));
    sleep(ms(100)).await;
    let (limited, buffered) = tokio::try_join!(limited.oneshot(0), buffered.oneshot(0)).unwrap();
    assert_eq!((limited.is_stale(), buffered.is_stale(), origin.calls_for(&0)), (false, false, 4));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_panics_anywhere_keeps_the_stale_value_and_frees_the_key() {
    for site in SITES {
        let (cache, broken) = (local_cache(), origin());
        let read = async || cache.layer(origin()).oneshot(1).await.unwrap();
        read().await;
        sleep(ms(2_000)).await;
        broken.panic();
        assert!(cache.layer(Panicking(site, broken)).oneshot(1).await.unwrap().is_stale());

        sleep(ms(2_000)).await;
        assert!(read().await.is_stale(), "{site:?}");
        sleep(ms(20)).await;
        assert_eq!((read().await.is_stale(), cache.stats().loads), (false, 3), "{site:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_does_not_wait_for_an_origin_that_is_not_ready() {
    let origin = origin();
    let service = local_cache().layer(ConcurrencyLimit::new(origin.clone(), 1));
    burst(&service, [1]).await;
    origin.hang();
    let _stuck = burst(&service, [2]);
    sleep(ms(1)).await;
    let started = Instant::now();
    assert_eq!((*service.oneshot(1).await.unwrap(), started.elapsed()), (10, ms(0)));
}
