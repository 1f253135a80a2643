//! The circuit breaker, alone and above the limiter.

mod guards;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{join_all, poll_immediate};
use guards::{Panicking, SITES, assert_shareable, count, kind, ms};
use tokio::time::{Instant, sleep, timeout};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_levee::ErrorKind::{CircuitOpen, NotFound, RateLimited, Timeout};
use tower_levee::circuit_breaker::CircuitState::{Closed, HalfOpen, Open, Recovering};
use tower_levee::circuit_breaker::{CircuitBreakerLayer, Classify, Reporter, Verdict};
use tower_levee::rate_limit::OriginRateLimitLayer;
use tower_levee::testing::{Origin, OriginDown, burst};
use tower_levee::{Error, ErrorKind, Keyspace, SingleflightLayer};

const ABSENT: u64 = 404;
const OPEN_FOR: Duration = Duration::from_secs(1);

fn origin() -> Origin<u64, u64> {
    Origin::new(|&key| (key != ABSENT).then_some(key))
}

/// Opens at the first failure.
fn touchy() -> CircuitBreakerLayer {
    CircuitBreakerLayer::new().consecutive_failures(1).open_for(OPEN_FOR).call_timeout(ms(1_000))
}

/// Trips `breaker` through a service of its own, and waits out the open period.
async fn half_open<C: Classify<u64> + Clone>(breaker: &CircuitBreakerLayer<C>) {
    let broken = origin();
    broken.fail();
    assert!(breaker.layer(broken).oneshot(0).await.is_err());
    assert_eq!(breaker.state(), Open);
    sleep(OPEN_FOR).await;
    assert_eq!(breaker.state(), HalfOpen);
}

/// Makes one call for each letter: `F` fails and any other succeeds.
async fn play(breaker: &CircuitBreakerLayer, outcomes: &str) {
    let service = breaker.layer(service_fn(async |outcome| if outcome == 'F' { Err(OriginDown) } else { Ok(()) }));
    for outcome in outcomes.chars() {
        assert_ne!(kind(service.clone().oneshot(outcome).await), Some(CircuitOpen));
    }
}

#[tokio::test(start_paused = true)]
async fn opens_on_consecutive_failures_and_says_when_to_retry() {
    let breaker = touchy().consecutive_failures(3);
    play(&breaker, &"FF.".repeat(100)).await;
    play(&breaker, "FFF").await;
    sleep(ms(300)).await;

    let origin = origin();
    let refusal = breaker.layer(origin.clone()).oneshot(1).await.unwrap_err();
    assert_eq!((refusal.kind(), refusal.retry_after(), origin.calls()), (CircuitOpen, Some(ms(700)), 0));
    let stats = breaker.stats();
    assert_eq!((stats.state, stats.successes, stats.failures, stats.refusals, stats.trips), (Open, 100, 203, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn both_rules_apply_by_default() {
    for (outcomes, last) in [("FFFF".into(), "F"), ("F.".repeat(49), "F")] {
        let breaker = CircuitBreakerLayer::new();
        play(&breaker, &outcomes).await;
        assert_eq!(breaker.state(), Closed);
        play(&breaker, last).await;
        assert_eq!(breaker.state(), Open);
    }
}

#[tokio::test(start_paused = true)]
async fn the_failure_rate_is_that_of_the_last_calls() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..100 {
        let breaker = CircuitBreakerLayer::new().failure_rate(0.4, 20);
        let mut failed = Vec::new();
        while breaker.state() == Closed {
            failed.push(random.f64() < 0.3);
            play(&breaker, if failed[failed.len() - 1] { "F" } else { "." }).await;
            let in_window = failed.iter().rev().take(20).filter(|&&failed| failed).count();
            assert_eq!(breaker.state() == Open, in_window >= 8, "{failed:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn half_open_admits_exactly_its_probes() {
    for probes in [1, 3] {
        let (breaker, origin) = (touchy().probes(probes), origin().with_delay(ms(10)));
        half_open(&breaker).await;
        let results = burst(&breaker.layer(origin.clone()), 0..50).await;
        assert_eq!((origin.calls(), count(&results, Some(CircuitOpen))), (probes as usize, 50 - probes as usize));
        assert_eq!(breaker.state(), Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_probe_of_several_reopens() {
    let breaker = touchy().probes(3);
    half_open(&breaker).await;
    play(&breaker, "..F").await;
    assert_eq!(breaker.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_probe_without_a_verdict_gives_its_place_back() {
    let (breaker, origin) = (touchy(), origin().with_delay(ms(100)));
    let mut service = breaker.layer(origin.clone());
    half_open(&breaker).await;

    let _unpolled = service.call(1);
    assert!(timeout(ms(10), service.call(2)).await.is_err());
    let spent = OriginRateLimitLayer::per_second(1).max_wait(ms(0)).layer(origin.clone());
    spent.clone().oneshot(3).await.unwrap();
    assert_eq!(kind(breaker.layer(spent).oneshot(4).await), Some(RateLimited));
    assert_eq!(breaker.state(), HalfOpen);

    assert_eq!(kind(service.call(ABSENT).await), Some(NotFound));
    assert_eq!(breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_reopens_whether_or_not_it_is_polled() {
    let (breaker, origin) = (touchy(), origin());
    let mut service = breaker.layer(origin.clone());
    half_open(&breaker).await;
    origin.hang();

    let mut probe = Box::pin(service.call(1));
    assert_eq!(kind((&mut probe).await), Some(Timeout));
    assert_eq!((breaker.state(), origin.in_flight()), (Open, 0));

    sleep(OPEN_FOR).await;
    let mut forgotten = Box::pin(service.call(1));
    assert!(poll_immediate(&mut forgotten).await.is_none());
    sleep(ms(1_001)).await;
    assert_eq!(breaker.state(), Open);

    origin.recover();
    sleep(OPEN_FOR).await;
    assert_eq!(service.call(1).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_result_counts_only_in_the_state_that_admitted_it() {
    let breaker = touchy().call_timeout(ms(60_000));
    let (good, bad) = (origin(), origin());
    bad.fail();
    good.hold();
    bad.hold();
    let (late_success, late_failure) =
        (burst(&breaker.layer(good.clone()), [1]), burst(&breaker.layer(bad.clone()), [1]));
    sleep(ms(1)).await;

    half_open(&breaker).await;
    good.release();
    late_success.await;
    assert_eq!(breaker.state(), HalfOpen);

    play(&breaker, ".").await;
    bad.release();
    late_failure.await;
    assert_eq!(breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn hung_loads_trip_it_after_their_callers_left_whichever_timeout_is_shorter() {
    for (load_timeout, call_timeout) in [(10_000, 200), (200, 10_000)] {
        let keys = Keyspace::<u64, u64>::new("keys").load_timeout(ms(load_timeout));
        let (breaker, origin) = (touchy().consecutive_failures(3).call_timeout(ms(call_timeout)), origin());
        let mut service = SingleflightLayer::new(&keys).layer(breaker.layer(origin.clone()));
        origin.hang();
        for key in 0..3 {
            assert!(timeout(ms(50), service.call(key)).await.is_err());
        }
        sleep(ms(160)).await;
        assert_eq!(breaker.state(), Open);
    }
}

/// Makes `calls` together, whose callers all leave after 50 ms.
async fn desert(service: &(impl Service<u64> + Clone), calls: u64) {
    assert!(timeout(ms(50), join_all((0..calls).map(|key| service.clone().oneshot(key)))).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_hang_whose_callers_leave_opens_it() {
    let by_rate = CircuitBreakerLayer::new().failure_rate(0.3, 10);
    for (breaker, rounds, calls) in [(touchy().consecutive_failures(3), 3, 1), (by_rate, 1, 100)] {
        let (breaker, origin) = (breaker.call_timeout(ms(200)), origin());
        origin.hang();
        for _ in 0..rounds {
            desert(&breaker.layer(origin.clone()), calls).await;
        }
        assert_eq!((breaker.state(), origin.in_flight()), (Closed, 1));
        sleep(ms(151)).await;
        assert_eq!((breaker.state(), origin.in_flight()), (Open, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_do_not_open_it_on_a_healthy_origin_nor_hide_a_later_hang() {
    let (breaker, origin) = (CircuitBreakerLayer::new(), origin().with_delay(ms(300)));
    let service = breaker.layer(origin.clone());
    for _ in 0..1_000 {
        desert(&service, 3).await;
        assert!(origin.in_flight() <= 1);
    }
    assert_eq!((breaker.stats().trips, breaker.stats().failures), (0, 0));
    origin.hang();
    for _ in 0..10 {
        desert(&service, 3).await;
    }
    sleep(ms(5_000)).await;
    assert_eq!(breaker.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn deserted_calls_are_dropped_while_they_are_few_or_queued_or_have_no_timeout() {
    let origin = origin();
    origin.hang();
    let breaker = CircuitBreakerLayer::new();
    for _ in 0..3 {
        desert(&breaker.layer(origin.clone()), 4).await;
        play(&breaker, ".").await;
    }
    let limit = OriginRateLimitLayer::per_second(1).max_wait(ms(60_000));
    desert(&breaker.layer(limit.layer(origin.clone())), 20).await;
    desert(&touchy().call_timeout(Duration::MAX).layer(origin.clone()), 20).await;
    assert_eq!((origin.in_flight(), limit.stats().queued), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn deserted_hangs_do_not_open_it_while_others_are_answered() {
    let (breaker, origin) = (CircuitBreakerLayer::new(), origin());
    origin.hang();
    desert(&breaker.layer(origin.clone()), 20).await;
    play(&breaker, ".").await;
    sleep(ms(5_000)).await;
    assert_eq!((breaker.stats().trips, origin.in_flight()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_shared_failure_counts_once() {
    let (breaker, origin) = (touchy().consecutive_failures(2), origin().with_delay(ms(10)));
    origin.fail();
    burst(&SingleflightLayer::new(&Keyspace::<u64, u64>::new("keys")).layer(breaker.layer(origin)), [1; 100]).await;
    assert_eq!((breaker.state(), breaker.stats().failures), (Closed, 1));
}

#[tokio::test(start_paused = true)]
async fn time_in_the_limiters_queue_is_not_the_origins() {
    let breaker = touchy().call_timeout(ms(100));
    let limit = OriginRateLimitLayer::per_second(1).max_wait(ms(5_000));
    let service = breaker.layer(Buffer::new(limit.layer(origin().with_delay(ms(90))), 100));
    let results = burst(&service, 0..10).await;
    assert_eq!((count(&results, None), count(&results, Some(RateLimited))), (6, 4));
    assert_eq!(breaker.stats().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn a_queued_probe_keeps_its_place_and_an_abandoned_one_loses_it() {
    let (breaker, origin) = (touchy().call_timeout(ms(100)), origin());
    let limited = OriginRateLimitLayer::per_second(1).max_wait(ms(60_000)).layer(origin.clone());
    let mut service = breaker.layer(limited.clone());
    let _crowd = burst(&limited, 0..10);
    half_open(&breaker).await;

    let mut abandoned = Box::pin(service.call(100));
    assert!(poll_immediate(&mut abandoned).await.is_none());
    sleep(ms(2_100)).await;
    let probe = burst(&service, [101]);
    sleep(ms(5_000)).await;
    assert_eq!(kind(service.call(102).await), Some(CircuitOpen));
    assert_eq!((count(&probe.await, None), breaker.state()), (1, Closed));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_queueing_left_short_of_time_blames_only_a_silent_origin() {
    for (hung, state) in [(false, Closed), (true, Open)] {
        let keys = Keyspace::<u64, u64>::new("keys").load_timeout(ms(1_000));
        let (breaker, slow) = (touchy(), origin().with_delay(ms(600)));
        let limit = OriginRateLimitLayer::per_second(10).max_wait(ms(5_000));
        // Spends the burst, so that every load queues.
        limit.layer(origin()).oneshot(0).await.unwrap();
        if hung {
            slow.hang();
        }
        let service = SingleflightLayer::new(&keys).layer(breaker.layer(limit.layer(slow)));
        assert!(count(&burst(&service, 0..20).await, Some(Timeout)) >= 6);
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_queued_when_it_opens_never_reach_the_origin() {
    let origin = origin().with_delay(ms(10));
    origin.fail();
    let results = burst(&touchy().layer(OriginRateLimitLayer::per_second(10).layer(origin.clone())), 0..8).await;
    assert_eq!((origin.calls(), count(&results, Some(CircuitOpen))), (1, 7));
}

#[tokio::test(start_paused = true)]
async fn a_ramp_lets_traffic_back_gradually() {
    let breaker = touchy().ramp(ms(1_000));
    let service = breaker.layer(origin());
    half_open(&breaker).await;
    play(&breaker, ".").await;

    for (state, share) in [(Recovering, 10), (Recovering, 55), (Closed, 100)] {
        assert_eq!(breaker.state(), state);
        assert!(count(&burst(&service, 0..100).await, None).abs_diff(share) <= 1);
        sleep(ms(500)).await;
    }

    half_open(&breaker).await;
    play(&breaker, ".F").await;
    assert_eq!(breaker.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_listener_hears_each_change_once_and_may_panic() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let breaker = touchy().on_state_change(move |from, to| {
        log.lock().unwrap().push((from, to));
        assert_ne!(to, Open);
    });
    half_open(&breaker).await;
    play(&breaker, "...").await;
    assert_eq!(*heard.lock().unwrap(), [(Closed, Open), (Open, HalfOpen), (HalfOpen, Closed)]);
}

#[tokio::test(start_paused = true)]
async fn a_closure_classifies_responses_and_errors() {
    let breaker = touchy().classify(|result: Result<&u64, &Error>| match result {
        Ok(500) => Verdict::Failure,
        Ok(_) => Verdict::Success,
        Err(_) => Verdict::Ignored,
    });
    let origin = origin();
    let mut service = breaker.layer(origin.clone());
    assert_eq!((service.call(500).await.unwrap(), breaker.state()), (500, Open));

    sleep(OPEN_FOR).await;
    origin.fail();
    assert!(service.call(1).await.unwrap_err().downcast_ref::<OriginDown>().is_some());
    origin.recover();
    assert_eq!((service.call(1).await.unwrap(), breaker.state()), (1, Closed));
}

#[derive(Clone)]
struct InTrailers;

impl Classify<u64> for InTrailers {
    type Response = Reporter;

    fn response(&self, _: u64, reporter: Reporter) -> Reporter {
        reporter
    }
}

#[tokio::test(start_paused = true)]
async fn a_verdict_may_come_after_the_response() {
    let breaker = touchy().classify(InTrailers);
    let mut service = breaker.layer(origin());
    service.call(1).await.unwrap().report(Verdict::Failure);
    sleep(OPEN_FOR).await;

    drop(service.call(1).await.unwrap());
    let _endless_stream = service.call(1).await.unwrap();
    assert_eq!(kind(service.call(1).await), Some(CircuitOpen));
    sleep(ms(1_001)).await;
    assert_eq!(breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_panic_anywhere_is_a_failure() {
    for site in SITES {
        let (breaker, origin) = (touchy().classify(|_: Result<&u64, &Error>| Verdict::Ignored), origin());
        origin.panic();
        assert_eq!(kind(breaker.layer(Panicking(site, origin)).oneshot(1).await), Some(ErrorKind::Origin));
        assert_eq!(breaker.state(), Open);
    }
}

#[tokio::test(start_paused = true)]
async fn it_readies_the_service_that_it_calls() {
    let origin = origin().with_delay(ms(10));
    let limited = burst(&touchy().layer(ConcurrencyLimit::new(origin.clone(), 1)), 0..10).await;
    assert_eq!((count(&limited, None), origin.peak_in_flight()), (10, 1));
    assert_eq!(count(&burst(&touchy().layer(Buffer::new(origin, 1)), 0..10).await, None), 10);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_mean_never() {
    let breaker = touchy().call_timeout(Duration::MAX).open_for(Duration::MAX).ramp(Duration::MAX);
    let (origin, started) = (origin().with_delay(ms(3_600_000)), Instant::now());
    origin.fail();
    assert_eq!(kind(breaker.layer(origin).oneshot(1).await), Some(ErrorKind::Origin));
    assert_eq!((started.elapsed(), breaker.state()), (ms(3_600_000), Open));
}

#[test]
fn it_is_shareable_and_needs_no_runtime_to_build() {
    assert_shareable(&touchy());
    assert_shareable(&ServiceBuilder::new().layer(touchy()).service(origin()));
}

#[test]
#[should_panic = "failure_rate takes a share above 0.0 and at most 1.0"]
fn a_percentage_is_refused_as_a_failure_rate() {
    let _ = CircuitBreakerLayer::new().failure_rate(50.0, 100);
}
