//! The origin rate limit, alone and beneath a refreshing cache.

mod guards;

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{Ready, join_all, ok, poll_immediate};
use guards::{Panicking, SITES, assert_shareable, count, kind, ms};
use tokio::time::{Instant, sleep, timeout};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt};
use tower_levee::ErrorKind::RateLimited;
use tower_levee::rate_limit::OriginRateLimitLayer;
use tower_levee::testing::{Origin, burst};
use tower_levee::{Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, SingleflightLayer, WarmUp};

fn origin() -> Origin<u64, u64> {
    Origin::new(|&key| Some(key))
}

fn per_second(calls: u32) -> OriginRateLimitLayer {
    OriginRateLimitLayer::per_second(calls)
}

/// An origin that notes each call's key and millisecond.
#[derive(Clone)]
struct Log(Arc<Mutex<Vec<(u64, u64)>>>, Instant);

impl Log {
    fn new() -> Self {
        Self(Arc::default(), Instant::now())
    }

    fn calls(&self) -> Vec<(u64, u64)> {
        self.0.lock().unwrap().clone()
    }

    fn assert_ceiling(&self, rate: u64, burst: u64) {
        let calls = self.calls();
        for (first, &(_, from)) in calls.iter().enumerate() {
            for (calls, &(_, to)) in (1..).zip(&calls[first..]) {
                assert!(calls <= burst + rate * (to - from) / 1_000, "{calls} calls from {from} ms to {to} ms");
            }
        }
    }
}

impl Service<u64> for Log {
    type Response = u64;
    type Error = Error;
    type Future = Ready<Result<u64, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, key: u64) -> Self::Future {
        self.0.lock().unwrap().push((key, self.1.elapsed().as_millis() as u64));
        ok(key)
    }
}

#[tokio::test(start_paused = true)]
async fn idleness_earns_no_more_than_the_burst() {
    let (limit, origin) = (per_second(10).burst(2).max_wait(ms(0)), origin());
    let mut service = limit.layer(origin.clone());
    sleep(ms(60_000)).await;
    assert_eq!(count(&burst(&service, 0..100).await, None), 2);

    sleep(ms(30)).await;
    assert_eq!(service.call(0).await.unwrap_err().retry_after(), Some(ms(70)));

    sleep(ms(60_000)).await;
    for key in 0..100 {
        let _ = service.call(key).await;
        sleep(ms(10)).await;
    }
    assert_eq!(origin.calls(), 2 + 11);
    assert_eq!((limit.stats().calls, limit.stats().refusals), (13, 188));
}

#[tokio::test(start_paused = true)]
async fn by_default_a_seconds_worth_of_calls_is_answered() {
    for rate in [1, 3, 50, 2_000] {
        let results = burst(&per_second(rate).layer(origin()), 0..u64::from(rate) * 3).await;
        let answered = count(&results, None) as u32;
        assert!((rate..=rate + rate.div_ceil(10)).contains(&answered), "{answered} at {rate} a second");
    }
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_fair_and_refuses_at_once_what_it_cannot_serve() {
    let (limit, log) = (per_second(10).max_wait(ms(300)), Log::new());
    let mut service = limit.layer(log.clone());
    let queued = burst(&service, 0..4);
    sleep(ms(1)).await;
    assert_eq!(limit.stats().queued, 3);
    assert!(matches!(poll_immediate(service.call(4)).await, Some(Err(error)) if error.retry_after() == Some(ms(399))));
    sleep(ms(99)).await;
    service.call(5).await.unwrap();
    queued.await;
    assert_eq!(log.calls(), [(0, 0), (1, 100), (2, 200), (3, 300), (5, 400)]);
}

#[tokio::test(start_paused = true)]
async fn services_of_one_layer_share_its_budget() {
    let (limit, origin) = (per_second(1).burst(5).max_wait(ms(0)), origin());
    join_all((0..20).map(|key| limit.clone().layer(origin.clone()).oneshot(key))).await;
    assert_eq!(origin.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_or_never_polls_costs_nothing() {
    let log = Log::new();
    let mut service = per_second(10).layer(log.clone());
    let _unpolled = service.call(0);
    service.call(1).await.unwrap();
    assert!(timeout(ms(50), service.call(2)).await.is_err());
    service.call(3).await.unwrap();

    let mut offered = Box::pin(service.call(4));
    assert!(poll_immediate(&mut offered).await.is_none());
    sleep(ms(110)).await;
    drop(offered);
    service.call(5).await.unwrap();
    assert_eq!(log.calls(), [(1, 0), (3, 100), (5, 210)]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_no_longer_polled_does_not_stall_the_line() {
    for limit in [per_second(10), per_second(10).max_in_flight(1)] {
        let log = Log::new();
        let mut service = limit.layer(log.clone());
        service.call(0).await.unwrap();
        let mut forgotten = Box::pin(service.call(1));
        assert!(poll_immediate(&mut forgotten).await.is_none());
        burst(&service, 2..4).await;
        forgotten.await.unwrap();
        assert_eq!(log.calls(), [(0, 0), (2, 150), (3, 250), (1, 350)]);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_are_capped_and_the_queue_is_bounded() {
    let origin = origin().with_delay(ms(100));
    let service = per_second(1_000_000).max_in_flight(3).max_queue(20).layer(origin.clone());
    let results = burst(&service, 0..100).await;
    assert_eq!((count(&results, None), count(&results, Some(RateLimited)), origin.peak_in_flight()), (23, 77, 3));
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_holds_its_slot_until_it_is_dropped() {
    let origin = origin();
    let mut service = per_second(1_000).max_in_flight(1).max_wait(ms(200)).layer(origin.clone());
    origin.hang();
    let mut hung = Box::pin(service.call(0));
    assert!(poll_immediate(&mut hung).await.is_none());
    origin.recover();

    let started = Instant::now();
    assert!(service.call(1).await.unwrap_err().retry_after() > Some(ms(0)));
    assert_eq!(started.elapsed(), ms(200));
    drop(hung);
    let mut finished = Box::pin(service.call(2));
    (&mut finished).await.unwrap();
    service.call(3).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_panic_anywhere_is_an_error_and_frees_the_slot() {
    let (limit, broken) = (per_second(10).max_in_flight(1), origin());
    broken.panic();
    for site in SITES {
        let results = burst(&limit.layer(Panicking(site, broken.clone())), 0..3).await;
        assert_eq!(count(&results, Some(ErrorKind::Origin)), 3);
    }
    assert_eq!(kind(limit.layer(origin()).oneshot(1).await), None);
}

#[tokio::test(start_paused = true)]
async fn it_readies_the_service_that_it_calls() {
    let origin = origin().with_delay(ms(200));
    let limited = burst(&per_second(10).layer(ConcurrencyLimit::new(origin.clone(), 1)), 0..10).await;
    assert_eq!((count(&limited, None), origin.peak_in_flight()), (10, 1));
    assert_eq!(count(&burst(&per_second(10).layer(Buffer::new(origin, 1)), 0..10).await, None), 10);
}

#[tokio::test(start_paused = true)]
async fn calls_held_up_by_an_unready_origin_do_not_reach_it_together() {
    let log = Log::new();
    let mut gate = ConcurrencyLimit::new(log.clone(), 1);
    let service = per_second(10).burst(2).layer(gate.clone());
    gate.ready().await.unwrap();
    let callers = burst(&service, 0..10);
    sleep(ms(2_000)).await;
    drop(gate);
    assert_eq!(count(&callers.await, None), 10);
    log.assert_ceiling(10, 2);
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_holds_whatever_callers_do() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (log, burst_size) = (Log::new(), random.u32(1..6));
        let limit = per_second(50).burst(burst_size).max_wait(ms(random.u64(0..400)));
        let limit = if random.bool() { limit.max_in_flight(random.usize(1..4)) } else { limit };
        let mut service = limit.layer(ConcurrencyLimit::new(log.clone(), 2));
        let mut callers = Vec::new();
        for key in 0..150 {
            let mut call = Box::pin(service.call(key));
            let (pause, patience) = (random.u64(0..4) / 3 * random.u64(0..300), random.u64(0..600));
            callers.push(tokio::spawn(async move {
                if poll_immediate(&mut call).await.is_none() {
                    sleep(ms(pause)).await;
                    let _ = timeout(ms(patience), call).await;
                }
            }));
            sleep(ms(random.u64(0..20))).await;
        }
        join_all(callers).await;
        log.assert_ceiling(50, burst_size.into());

        sleep(ms(1_000)).await;
        let before = log.calls().len();
        for key in 0..burst_size {
            assert!(poll_immediate(service.call(key.into())).await.is_some());
        }
        assert_eq!(log.calls().len() - before, burst_size as usize, "seed {seed} leaked budget");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn threads_lose_no_turn_and_break_no_limit() {
    for cap in [None, Some(4)] {
        let (origin, started) = (origin(), Instant::now());
        let limit = per_second(20_000).burst(100).max_wait(Duration::MAX);
        let limit = cap.into_iter().fold(limit, OriginRateLimitLayer::max_in_flight);
        let results = timeout(ms(60_000), burst(&limit.layer(origin.clone()), 0..4_100)).await.unwrap();
        assert_eq!(count(&results, None), 4_100);
        assert!(started.elapsed() >= ms(200) && origin.peak_in_flight() <= cap.unwrap_or(usize::MAX));
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_is_refused_instead_of_timing_out_in_the_queue() {
    let keys = Keyspace::<u64, u64>::new("keys").load_timeout(ms(250));
    let service = SingleflightLayer::new(&keys).layer(per_second(10).layer(origin()));
    let results = burst(&service, 0..10).await;
    assert_eq!((count(&results, None), count(&results, Some(RateLimited))), (3, 7));
}

/// A cache of keys 0 to 9 that are 2 s into a 3 s life, so that reading one refreshes it.
async fn due_for_refresh(limit: &OriginRateLimitLayer) -> (Levee<u64, u64>, Log) {
    let keys = Keyspace::new("keys");
    let cache = LocalHotCacheLayer::new(&keys, ms(3_000)).jitter(0.0).refresh_ahead(0.5);
    Levee::new(&keys, cache.layer(origin())).get_many(0..10).await;
    sleep(ms(2_000)).await;
    let log = Log::new();
    (Levee::new(&keys, cache.layer(limit.layer(log.clone()))), log)
}

#[tokio::test(start_paused = true)]
async fn refreshes_yield_to_live_calls_and_outwait_max_wait() {
    let (levee, log) = due_for_refresh(&per_second(10).max_wait(ms(200))).await;
    levee.get_many(0..4).await;
    sleep(ms(10)).await;
    levee.get_many([100, 101]).await;
    sleep(ms(1_000)).await;
    assert_eq!(log.calls(), [(0, 0), (100, 100), (101, 200), (1, 300), (2, 400), (3, 500)]);
}

#[tokio::test(start_paused = true)]
async fn refreshes_leave_part_of_the_burst_for_live_calls() {
    let (levee, log) = due_for_refresh(&per_second(1).burst(6).max_wait(ms(0))).await;
    levee.get_many(0..10).await;
    sleep(ms(10)).await;
    assert_eq!(log.calls().len(), 3);
    assert_eq!(count(&levee.get_many(100..110).await, None), 3);
}

#[tokio::test(start_paused = true)]
async fn background_work_does_not_shut_live_calls_out_of_a_burst_of_one() {
    for (max_wait, gap, most_refused) in [(1_000, 330, 0), (0, 330, 2), (20, 1_730, 4)] {
        let (limit, origin) = (per_second(10).burst(1).max_wait(ms(max_wait)), origin());
        let levee = Levee::<u64, u64>::new(&Keyspace::new("keys"), limit.layer(origin.clone()));
        let live = async {
            let mut refused = 0;
            for _ in 0..10 {
                sleep(ms(gap)).await;
                refused += usize::from(levee.get(0).await.is_err());
            }
            refused
        };
        let (report, refused) = tokio::join!(WarmUp::new(&levee).run(1..=500), live);
        assert!(refused <= most_refused, "{refused} of 10 refused, with a max_wait of {max_wait} ms");
        assert_eq!(report.loaded, 500);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_a_user_waits_for_turns_live() {
    let (levee, log) = due_for_refresh(&per_second(2)).await;
    levee.get_many(0..10).await;
    sleep(ms(1_100)).await;
    levee.get(9).await.unwrap();
    assert_eq!(log.calls(), [(0, 0), (1, 500), (2, 1_000), (9, 1_500)]);
}

#[test]
fn it_outlives_a_runtime_and_leaves_no_task_behind() {
    let limit = per_second(100).burst(1);
    let mut service = limit.layer(origin());
    assert_shareable(&limit);
    assert_shareable(&service);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();

    runtime().block_on(async { timeout(ms(15), burst(&service, 0..50)).await.unwrap_err() });
    runtime().block_on(async {
        let started = Instant::now();
        join_all((0..3).map(|key| service.call(key))).await;
        assert!(started.elapsed() < ms(100));
        sleep(ms(1)).await;
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    });
}

#[test]
#[should_panic = "per_second must be at least 1"]
fn a_rate_of_zero_is_refused() {
    per_second(0);
}
