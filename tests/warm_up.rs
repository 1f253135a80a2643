//! Warm-up through a stack.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures::stream;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceBuilder};
use tower_levee::fallback::FallbackLayer;
use tower_levee::testing::{Origin, OriginDown};
use tower_levee::warm_up::{WarmUp, WarmUpReport};
use tower_levee::{
    BatchLayer, CircuitBreakerLayer, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer,
};

const SECOND: Duration = Duration::from_secs(1);

fn setup() -> (Keyspace<u64, u64>, LocalHotCacheLayer<u64, u64>, Origin<u64, u64>) {
    let items = Keyspace::new("items");
    let cache = LocalHotCacheLayer::new(&items, 600 * SECOND);
    (items, cache, Origin::new(|&key| (key < 5_000).then_some(key)).with_delay(SECOND / 100))
}

fn cached() -> (Levee<u64, u64>, Origin<u64, u64>) {
    let (items, cache, origin) = setup();
    (Levee::new(&items, cache.layer(origin.clone())), origin)
}

/// Loaded, already cached, not found and failed.
fn counts(report: &WarmUpReport) -> [u64; 4] {
    [report.loaded, report.already_cached, report.not_found, report.failed]
}

#[tokio::test(start_paused = true)]
async fn reports_progress_and_is_cheap_to_run_again() {
    let (levee, origin) = cached();
    let mut progress = Vec::new();
    let report = WarmUp::new(&levee).on_progress(|so_far| progress.push(so_far.done())).run(4_900..5_010).await;
    assert_eq!(counts(&report), [100, 0, 10, 0]);
    assert!(progress.into_iter().eq(1..=110));
    let report = WarmUp::new(&levee).run_stream(stream::iter(4_890..5_000)).await;
    assert_eq!((counts(&report), origin.calls()), ([10, 100, 0, 0], 120));
}

#[tokio::test(start_paused = true)]
async fn takes_keys_as_it_has_room_and_stops_when_dropped() {
    let (levee, origin) = cached();
    let taken = AtomicU64::new(0);
    let keys = (0..).inspect(|_| _ = taken.fetch_add(1, SeqCst));
    drop(WarmUp::new(&levee).run(keys.clone()));
    timeout(SECOND / 40, WarmUp::new(&levee).concurrency(8).run(keys)).await.unwrap_err();
    sleep(SECOND).await;
    assert_eq!((taken.load(SeqCst), origin.calls(), origin.peak_in_flight()), (24, 24, 8));
    assert_eq!(WarmUp::new(&levee).run(0..24).await.already_cached, 24);
}

#[tokio::test(start_paused = true)]
async fn reports_each_failure_and_goes_on() {
    for fate in [Origin::fail, Origin::panic, Origin::hang] {
        let (levee, origin) = cached();
        levee.get(3).await.unwrap();
        fate(&origin);
        let mut failed = Vec::new();
        let report = WarmUp::new(&levee).concurrency(1).on_failure(|&key, _| failed.push(key)).run(0..5).await;
        assert_eq!((counts(&report), failed, origin.calls()), ([0, 1, 0, 4], vec![0, 1, 2, 4], 5));
        assert!(report.first_error.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_or_a_stale_value_is_not_warm() {
    let (items, cache, origin) = setup();
    let (cache, fallback) = (cache.stale_if_error(Duration::MAX), FallbackLayer::new(&items, |_, _| 0));
    let above = Levee::new(&items, fallback.layer(cache.layer(origin.clone())));
    let beneath = Levee::new(&items, cache.layer(fallback.layer(origin.clone())));
    above.get(0).await.unwrap();
    sleep(600 * SECOND).await;
    origin.fail();
    let report = WarmUp::new(&above).run(0..5).await;
    assert_eq!(counts(&report), [0, 0, 0, 5]);
    assert!(report.first_error.unwrap().downcast_ref::<OriginDown>().is_some());
    assert_eq!(counts(&WarmUp::new(&beneath).run(0..5).await), [0, 0, 0, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_source_of_keys_ends_the_run() {
    let (levee, origin) = cached();
    let keys = stream::iter([Ok(1), Err("no more"), Ok(2)]);
    assert_eq!(WarmUp::new(&levee).try_run_stream(keys).await.unwrap_err(), "no more");
    assert_eq!(origin.calls_for(&2), 0);
}

#[tokio::test]
async fn endless_hits_let_other_tasks_run() {
    let (levee, origin) = cached();
    origin.set_delay(Duration::ZERO);
    levee.get(1).await.unwrap();
    let run = tokio::spawn(WarmUp::new(&levee).run(std::iter::repeat(1)));
    tokio::task::yield_now().await;
    run.abort();
    assert!(run.await.unwrap_err().is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn runs_through_a_buffer_and_a_concurrency_limit() {
    let (items, cache, origin) = setup();
    let stack = ServiceBuilder::new().layer(cache).buffer(1).concurrency_limit(1).service(origin.clone());
    assert_eq!(WarmUp::new(&Levee::new(&items, stack)).run(0..50).await.loaded, 50);
    assert_eq!(origin.peak_in_flight(), 1);
}

#[tokio::test(start_paused = true)]
async fn is_batched_and_keeps_to_the_limit() {
    let (items, cache, origin) = setup();
    let limit = OriginRateLimitLayer::per_second(10);
    let stack = ServiceBuilder::new().layer(cache).layer(BatchLayer::new()).layer(limit).service(origin.batched());
    let started = Instant::now();
    assert_eq!(WarmUp::new(&Levee::new(&items, stack)).run(0..5_000).await.loaded, 5_000);
    assert!(origin.calls() <= 60, "{}", origin.calls());
    assert!((4 * SECOND..7 * SECOND).contains(&started.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn outlasts_a_slow_limiter_and_yields_to_live_reads() {
    let (items, cache, origin) = setup();
    let limit = OriginRateLimitLayer::per_second(10);
    let stack = ServiceBuilder::new().layer(FallbackLayer::new(&items, |_, _| 0)).layer(cache).layer(limit.clone());
    let levee = Levee::new(&items, stack.service(origin.clone()));
    let started = Instant::now();
    let run = tokio::spawn(WarmUp::new(&levee).run(0..1_200));
    for key in 2_000..2_050 {
        sleep(SECOND).await;
        assert_eq!(*timeout(SECOND / 5, levee.get(key)).await.unwrap().unwrap(), key);
    }
    assert_eq!((counts(&run.await.unwrap()), origin.calls()), ([1_200, 0, 0, 0], 1_250));
    assert!(limit.stats().refusals > 0);
    assert!(started.elapsed() < 160 * SECOND, "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn waits_out_a_short_outage_and_gives_up_on_a_long_one() {
    for outage in [20 * SECOND, 3_600 * SECOND] {
        let (items, cache, origin) = setup();
        let breaker = CircuitBreakerLayer::new().consecutive_failures(1).open_for(30 * SECOND);
        let levee = Levee::new(&items, cache.layer(breaker.layer(origin.clone())));
        origin.fail();
        levee.get(0).await.unwrap_err();
        let run = tokio::spawn(timeout(62 * SECOND, WarmUp::new(&levee).concurrency(10).run(0..500)));
        sleep(outage).await;
        origin.recover();
        let report = run.await.unwrap().unwrap();
        assert_eq!(report.failed, if outage < 60 * SECOND { 0 } else { 500 });
    }
}

#[tokio::test(start_paused = true)]
async fn without_patience_a_refusal_is_a_failure() {
    let (items, _, origin) = setup();
    let limit = OriginRateLimitLayer::per_second(1).max_queue(1);
    let report = WarmUp::new(&Levee::new(&items, limit.layer(origin))).patience(Duration::ZERO).run(0..10).await;
    assert_eq!((counts(&report), report.first_error.unwrap().kind()), ([2, 0, 0, 8], ErrorKind::RateLimited));
}
