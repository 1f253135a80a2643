//! The fallback layer, alone, above a cache and beneath one.

use std::time::Duration;

use futures::{FutureExt, stream};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_levee::bloom_guard::BloomGuardLayer;
use tower_levee::fallback::{Fallback, FallbackLayer};
use tower_levee::testing::{Origin, burst};
use tower_levee::{
    Cached, CircuitBreakerLayer, Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer,
    SingleflightLayer, Source,
};

const SECOND: Duration = Duration::from_secs(1);

type Items = Keyspace<u64, String>;
type Database = Origin<u64, String>;

fn setup() -> (Items, Database, FallbackLayer<u64, String>) {
    let items = Keyspace::new("items");
    let fallback = FallbackLayer::new(&items, |key, error| format!("{key} {:?}", error.kind()));
    (items, Origin::table([(1, "kettle".to_owned())]), fallback)
}

/// A stack with the fallback above its cache, and one with it beneath.
fn both_orders(stale_if_error: Duration) -> [(Levee<u64, String>, Database); 2] {
    [true, false].map(|above| {
        let (items, origin, fallback) = setup();
        let cache = LocalHotCacheLayer::new(&items, 30 * SECOND).stale_if_error(stale_if_error);
        let levee = if above {
            Levee::new(&items, fallback.layer(cache.layer(origin.clone())))
        } else {
            Levee::new(&items, cache.layer(fallback.layer(origin.clone())))
        };
        (levee, origin)
    })
}

#[track_caller]
fn assert_answer(answer: Result<Cached<String>, Error>, text: &str, source: Source) {
    let value = answer.unwrap();
    assert_eq!((value.as_str(), Cached::source(&value)), (text, source));
}

#[tokio::test(start_paused = true)]
async fn answers_failures_and_panics_but_not_absence() {
    let (_, origin, fallback) = setup();
    let mut service = fallback.layer(origin.clone());
    assert_answer(service.call(1).await, "kettle", Source::Origin);
    assert_eq!(service.call(2).await.unwrap_err().kind(), ErrorKind::NotFound);
    origin.fail();
    assert_answer(service.call(1).await, "1 Origin", Source::Fallback);
    origin.panic();
    assert_answer(service.call(2).await, "2 Origin", Source::Fallback);
    assert_eq!(fallback.stats().fallbacks, 2);
}

#[tokio::test(start_paused = true)]
async fn is_shared_by_a_load_and_never_stored() {
    for (levee, origin) in both_orders(Duration::ZERO) {
        origin.set_delay(SECOND);
        origin.fail();
        burst(&levee, [1; 50]).await.into_iter().for_each(|it| assert_answer(it, "1 Origin", Source::Fallback));
        assert_eq!(origin.calls(), 1);
        origin.recover();
        assert_answer(levee.get(1).await, "kettle", Source::Origin);
    }
}

#[tokio::test(start_paused = true)]
async fn answers_a_hung_origin_by_the_load_timeout() {
    for (levee, origin) in both_orders(Duration::ZERO) {
        origin.hang();
        let started = Instant::now();
        assert_answer(levee.get(1).await, "1 Timeout", Source::Fallback);
        assert!((9 * SECOND..=10 * SECOND).contains(&started.elapsed()));
        assert_eq!(origin.in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_comes_first_and_a_failed_refresh_replaces_nothing() {
    for (levee, origin) in both_orders(60 * SECOND) {
        levee.get(1).await.unwrap();
        origin.fail();
        for _ in 0..800 {
            sleep(SECOND / 10).await;
            assert_answer(levee.get(1).await, "kettle", Source::Local);
        }
        sleep(20 * SECOND).await;
        assert_answer(levee.get(1).await, "1 Origin", Source::Fallback);
    }
}

#[tokio::test(start_paused = true)]
async fn a_default_that_panics_leaves_the_error() {
    let (items, origin, _) = setup();
    origin.fail();
    let error = FallbackLayer::new(&items, |_, _| panic!("no default")).layer(origin).oneshot(1).await.unwrap_err();
    assert!(error.to_string().contains("the test origin is down"));
}

#[tokio::test(start_paused = true)]
async fn is_no_proof_to_a_bloom_guard_that_its_key_exists() {
    let (items, origin, fallback) = setup();
    let guard = BloomGuardLayer::new(&items, 10, || stream::iter([Ok::<_, Error>(1)]));
    guard.wait_until_built().await.unwrap();
    origin.fail();
    assert_answer(guard.layer(fallback.layer(origin)).oneshot(2).await, "2 Origin", Source::Fallback);
    assert_eq!((guard.stats().verified, guard.stats().open), (1, false));
}

#[tokio::test(start_paused = true)]
async fn readies_what_it_calls_and_holds_nothing_for_callers_that_left() {
    let (_, origin, fallback) = setup();
    origin.set_delay(SECOND);
    let mut limited = ServiceBuilder::new().layer(&fallback).concurrency_limit(1).service(origin.clone());
    let buffered = ServiceBuilder::new().layer(&fallback).buffer(1).service(origin.clone());
    drop(limited.call(1));
    assert!(limited.call(1).now_or_never().is_none());
    assert_eq!(origin.in_flight(), 0);
    burst(&limited, [1; 10]).await.into_iter().for_each(|it| assert_answer(it, "kettle", Source::Origin));
    assert_eq!(origin.peak_in_flight(), 1);
    assert_eq!(buffered.clone().oneshot(2).await.unwrap_err().kind(), ErrorKind::NotFound);
    origin.fail();
    burst(&buffered, [1; 10]).await.into_iter().for_each(|it| assert_answer(it, "1 Origin", Source::Fallback));
}

#[test]
fn is_send_sync_and_clone() {
    struct NotClone;
    fn shareable<T: Send + Sync + Clone>() {}
    shareable::<FallbackLayer<u64, NotClone>>();
    shareable::<Fallback<Database, u64, NotClone>>();
}

#[tokio::test(start_paused = true)]
async fn answers_refusals_and_lets_the_breaker_see_a_hung_origin() {
    let (items, origin, fallback) = setup();
    let stack = ServiceBuilder::new()
        .layer(LocalHotCacheLayer::new(&items, SECOND))
        .layer(fallback)
        .layer(SingleflightLayer::new(&items))
        .layer(CircuitBreakerLayer::new().consecutive_failures(1).call_timeout(60 * SECOND))
        .layer(OriginRateLimitLayer::per_second(1).max_wait(Duration::ZERO))
        .service(origin.clone());
    origin.hang();
    for (answer, text) in burst(&stack, [1, 2]).await.into_iter().zip(["1 Timeout", "2 RateLimited"]) {
        assert_answer(answer, text, Source::Fallback);
    }
    assert_answer(stack.oneshot(1).await, "1 CircuitOpen", Source::Fallback);
}
