//! What the breaker, the limiter and batching cost a call that they let through.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use tokio::runtime::Runtime;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_levee::batch::BatchLayer;
use tower_levee::circuit_breaker::CircuitBreakerLayer;
use tower_levee::rate_limit::OriginRateLimitLayer;
use tower_levee::{Keyspace, Levee, LocalHotCacheLayer};
use tower_levee_bench::{Race, nanos_each, runtime};

const CALLS: u64 = 200_000;
/// More than any contender can use, so that every call is admitted.
const RATE: u32 = 1_000_000_000;

fn main() {
    for threads in [1, 2] {
        let runtime = runtime(threads);
        breaker(&runtime, threads);
        limiter(&runtime, threads);
        batching(&runtime, threads);
    }
}

fn answer(key: u64) -> std::future::Ready<Result<u64, Infallible>> {
    ready(Ok(key))
}

/// The nanoseconds that each call takes its task, when `tasks` tasks make `calls` each, one after another.
fn time<S>(runtime: &Runtime, tasks: usize, calls: u64, service: S) -> impl FnMut() -> f64
where
    S: Service<u64, Future: Send, Error: Send> + Clone + Send + 'static,
{
    move || {
        let caller = |mut service: S, first: u64| async move {
            for key in first..first + calls {
                let Ok(service) = service.ready().await else { panic!("it was not ready") };
                assert!(black_box(service.call(black_box(key)).await).is_ok());
            }
        };
        nanos_each(calls as usize, || {
            let callers = (0..tasks as u64).map(|task| runtime.spawn(caller(service.clone(), task * calls)));
            runtime.block_on(join_all(callers)).into_iter().for_each(Result::unwrap);
        })
    }
}

fn breaker(runtime: &Runtime, threads: usize) {
    let origin = service_fn(answer);
    let resilience = tower_resilience_circuitbreaker::CircuitBreakerLayer::builder().build().unwrap();
    let recloser = recloser::AsyncRecloser::from(recloser::Recloser::default());
    let recloser = service_fn(move |key| recloser.call(answer(key)));
    let ours = || time(runtime, threads, CALLS, CircuitBreakerLayer::new().layer(origin));
    Race::new(format!("closed breaker, layers, {threads} thread(s)"), "ns per call")
        .ours("CircuitBreakerLayer", ours())
        .peer("tower-resilience", time(runtime, threads, CALLS, resilience.layer(origin)))
        .run();
    Race::new(format!("closed breaker, libraries, {threads} thread(s)"), "ns per call")
        .ours("CircuitBreakerLayer", ours())
        .peer("recloser, async", time(runtime, threads, CALLS, recloser))
        .run();
}

fn limiter(runtime: &Runtime, threads: usize) {
    let origin = service_fn(answer);
    let resilience = tower_resilience_ratelimiter::RateLimiterLayer::per_second(RATE as usize).build().unwrap();
    let governor = Arc::new(governor::RateLimiter::direct(governor::Quota::per_second(NonZeroU32::new(RATE).unwrap())));
    let governor = service_fn(move |key| ready(governor.check().map(|()| key).map_err(drop)));
    let limit = || OriginRateLimitLayer::per_second(RATE);
    Race::new(format!("limiter admits, layers, {threads} thread(s)"), "ns per call")
        .ours("OriginRateLimitLayer", time(runtime, threads, CALLS, limit().layer(origin)))
        .ours("with max_in_flight", time(runtime, threads, CALLS, limit().max_in_flight(64).layer(origin)))
        .peer("tower-resilience", time(runtime, threads, CALLS, resilience.layer(origin)))
        .run();
    Race::new(format!("limiter admits, libraries, {threads} thread(s)"), "ns per call")
        .ours("OriginRateLimitLayer", time(runtime, threads, CALLS, limit().layer(origin)))
        .peer("governor, check only", time(runtime, threads, CALLS, governor))
        .run();
}

fn batching(runtime: &Runtime, threads: usize) {
    let origin = service_fn(|keys: Vec<u64>| {
        ready(Ok::<HashMap<_, _, foldhash::fast::RandomState>, Infallible>(
            keys.into_iter().map(|key| (key, key)).collect(),
        ))
    });
    let mut few = time(runtime, 10, 100, BatchLayer::new().layer(origin));
    let mut crowd = time(runtime, 1_000, 50, BatchLayer::new().layer(origin));
    Race::new(format!("batching, cost, {threads} thread(s)"), "ns per key")
        .ours("a lone caller", time(runtime, 1, 10_000, BatchLayer::new().layer(origin)))
        .ours("10 callers", move || few() / 10.0)
        .ours("1,000 callers", move || crowd() / 1_000.0)
        .run();

    let queries = |own_tasks: bool, delay: Option<Duration>| {
        let (keys, batching) = (Keyspace::<u64, u64>::new("keys"), BatchLayer::new());
        let cache = LocalHotCacheLayer::new(&keys, Duration::from_secs(60));
        let slowed = origin.then(move |rows| async move {
            OptionFuture::from(delay.map(tokio::time::sleep)).await;
            rows
        });
        let levee = Levee::new(&keys, cache.layer(batching.layer(slowed)));
        runtime.block_on(async {
            if own_tasks {
                join_all((0..10_000).map(|key| tokio::spawn(levee.get(key)))).await;
            } else {
                levee.get_many(0..10_000).await;
            }
        });
        batching.stats().batches as f64
    };
    Race::new(format!("batching, 10,000 cold keys, {threads} thread(s)"), "queries")
        .ours("get_many, 1 ms origin", || queries(false, Some(Duration::from_millis(1))))
        .ours("a task for each key, 1 ms origin", || queries(true, Some(Duration::from_millis(1))))
        .ours("get_many, instant origin", || queries(false, None))
        .ours("a task for each key, instant origin", || queries(true, None))
        .run();
}
