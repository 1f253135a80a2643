//! Batching, alone and in its place in a stack.

mod guards;

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use guards::{Panicking, SITES, assert_shareable, count, kind, ms};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_levee::ErrorKind::{CircuitOpen, NotFound, RateLimited};
use tower_levee::batch::BatchLayer;
use tower_levee::circuit_breaker::{CircuitBreakerLayer, CircuitState};
use tower_levee::rate_limit::OriginRateLimitLayer;
use tower_levee::testing::{Origin, OriginDown, burst};
use tower_levee::{Cached, Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer};

fn origin() -> Origin<u64, u64> {
    Origin::new(|&key| Some(key * 10))
}

/// The documented order, with values fresh for 3 s and refreshed in the second half of that.
fn stack(origin: &Origin<u64, u64>, breaker: &CircuitBreakerLayer, limit: OriginRateLimitLayer) -> Levee<u64, u64> {
    let keys = Keyspace::new("keys").load_timeout(ms(4_000));
    let stack = ServiceBuilder::new()
        .layer(LocalHotCacheLayer::new(&keys, ms(3_000)).jitter(0.0).refresh_ahead(0.5))
        .layer(BatchLayer::new())
        .layer(breaker.clone())
        .layer(limit)
        .service(origin.batched());
    Levee::new(&keys, stack)
}

fn limited(origin: &Origin<u64, u64>, per_second: u32) -> Levee<u64, u64> {
    stack(origin, &CircuitBreakerLayer::new(), OriginRateLimitLayer::per_second(per_second))
}

#[tokio::test(start_paused = true)]
async fn an_idle_origin_adds_no_waiting() {
    let mut service = BatchLayer::new().max_wait(ms(1_000)).layer(origin().with_delay(ms(10)).batched());
    let started = Instant::now();
    for key in 0..3 {
        assert_eq!(service.call(key).await.unwrap(), key * 10);
    }
    assert_eq!(started.elapsed(), ms(30));
}

#[tokio::test(start_paused = true)]
async fn a_busy_origin_gets_the_next_batch_when_it_is_full_or_due_or_the_origin_is_idle() {
    for (delay, keys, sent_after) in [(100, 1..4, 0), (100, 1..3, 10), (5, 1..3, 4)] {
        let origin = origin().with_delay(ms(delay));
        let service = BatchLayer::new().max_size(3).max_wait(ms(10)).layer(origin.batched());
        let _first = burst(&service, [0]);
        sleep(ms(1)).await;
        let started = Instant::now();
        burst(&service, keys).await;
        assert_eq!((started.elapsed(), origin.calls()), (ms(sent_after + delay), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn results_match_by_key() {
    let (origin, batching) = (Origin::table([(3, "three"), (1, "one")]), BatchLayer::new());
    let results = burst(&batching.layer(origin.batched()), [1, 2, 2, 3]).await;
    let results: Vec<_> = results.into_iter().map(|result| result.map_err(|error| error.kind())).collect();
    assert_eq!(results, [Ok("one"), Err(NotFound), Err(NotFound), Ok("three")]);
    assert_eq!((origin.calls(), origin.calls_for(&2), batching.stats().keys), (1, 1, 3));
}

#[tokio::test(start_paused = true)]
async fn every_caller_of_a_repeated_key_gets_a_value_that_is_not_clone() {
    #[derive(Debug, PartialEq)]
    struct Row(u64);
    let batching = BatchLayer::new();
    let service = batching.layer(service_fn(async |keys: Vec<u64>| {
        Ok::<foldhash::HashMap<_, _>, Error>(keys.into_iter().map(|key| (key, Row(key))).collect())
    }));
    let keys = [1, 1, 1, 2, 2, 3];
    let rows: Vec<_> = burst(&service, keys).await.into_iter().map(Result::unwrap).collect();
    assert_eq!((rows, batching.stats().batches), (keys.map(Row).into(), 3));
}

#[tokio::test(start_paused = true)]
async fn cloned_rows_answer_repeated_keys_with_one_query() {
    let origin = Origin::table([(1, 10), (2, 20)]);
    let keys = [1, 2, 3].repeat(300);
    let results = burst(&BatchLayer::new().clone_rows().layer(origin.batched()), keys).await;
    let results: Vec<_> = results.into_iter().map(|result| result.map_err(|error| error.kind())).collect();
    assert_eq!((results, origin.calls()), ([Ok(10), Ok(20), Err(NotFound)].repeat(300), 1));
}

#[tokio::test(start_paused = true)]
async fn an_origin_may_set_a_ttl_for_each_row() {
    let (keys, batching) = (Keyspace::<u64, u64>::new("keys"), BatchLayer::new());
    let find = async |keys: Vec<u64>| {
        Ok::<HashMap<_, _>, Error>(keys.into_iter().map(|key| (key, Cached::new(key).with_ttl(ms(key)))).collect())
    };
    let levee = Levee::new(&keys, LocalHotCacheLayer::new(&keys, ms(9_000)).layer(batching.layer(service_fn(find))));
    levee.get_many([10, 5_000]).await;
    sleep(ms(100)).await;
    levee.get_many([10, 5_000]).await;
    assert_eq!(batching.stats().keys, 3);
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_depend_on_its_first_caller() {
    let origin = origin().with_delay(ms(100));
    let mut service = BatchLayer::new().max_wait(ms(10)).layer(origin.batched());
    let _busy = burst(&service, [0]);
    sleep(ms(1)).await;
    let started = Instant::now();
    let (first, others) = tokio::join!(timeout(ms(2), service.call(1)), burst(&service, [2, 3]));
    assert!(first.is_err());
    assert_eq!((count(&others, None), origin.calls_for(&1), started.elapsed()), (2, 0, ms(110)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_nobody_wants_is_not_sent_and_leaves_nothing_behind() {
    let (origin, limit) = (origin(), OriginRateLimitLayer::per_second(1));
    let mut service = BatchLayer::new().max_size(1_000).layer(limit.layer(origin.batched()));
    let _unpolled = service.call(0);
    origin.hang();
    assert!(timeout(ms(10), service.call(1)).await.is_err());
    assert!(timeout(ms(10), join_all((2..500).map(|key| service.call(key)))).await.is_err());
    sleep(ms(1)).await;
    assert_eq!((origin.in_flight(), limit.stats().queued), (0, 0));
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    sleep(ms(5_000)).await;
    assert_eq!((origin.calls(), origin.calls_for(&0)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_panic_anywhere_fails_every_member_and_the_next_batch_works() {
    let (batching, broken) = (BatchLayer::new(), origin());
    broken.panic();
    for site in SITES {
        let results = burst(&batching.layer(Panicking(site, broken.batched())), 0..3).await;
        assert_eq!(count(&results, Some(ErrorKind::Origin)), 3);
        assert_eq!(batching.layer(origin().batched()).oneshot(1).await.unwrap(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_stores_nothing_and_counts_once() {
    let (origin, breaker) = (origin(), CircuitBreakerLayer::new());
    let levee = stack(&origin, &breaker, OriginRateLimitLayer::per_second(100));
    origin.fail();
    let results = levee.get_many(0..50).await;
    assert!(results.into_iter().all(|result| result.unwrap_err().downcast_ref::<OriginDown>().is_some()));
    origin.recover();
    assert_eq!((count(&levee.get_many(0..50).await, None), breaker.stats().failures), (50, 1));
}

#[tokio::test(start_paused = true)]
async fn a_read_after_an_invalidation_never_joins_a_batch_already_sent() {
    let origin = Origin::table([(1, 1)]).with_delay(ms(100));
    let levee = limited(&origin, 100);
    let old = burst(&levee, [1]);
    sleep(ms(50)).await;
    origin.insert(1, 2);
    levee.keyspace().invalidate(&1).await.unwrap();
    assert_eq!(*levee.get(1).await.unwrap(), 2);
    assert_eq!(*old.await.remove(0).unwrap(), 1);
    assert_eq!((*levee.get(1).await.unwrap(), origin.calls()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_cold_keys_cost_a_hundred_queries() {
    let origin = origin().with_delay(ms(20));
    let levee = limited(&origin, 200);
    assert_eq!(count(&levee.get_many(0..10_000).await, None), 10_000);
    assert_eq!(origin.calls(), 100);
    assert_eq!(count(&burst(&levee, 10_000..20_000).await, None), 10_000);
    assert_eq!(origin.calls(), 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn get_many_fills_its_batches_however_slowly_its_keys_start() {
    let origin = origin();
    let slow = BatchLayer::new().max_size(10).layer(origin.batched()).map_request(|key: u64| {
        std::thread::sleep(ms(2));
        key
    });
    let results = Levee::<u64, u64>::new(&Keyspace::new("keys"), slow).get_many(0..45).await;
    assert_eq!((count(&results, None), origin.calls()), (45, 5));
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_keys_is_gathered_until_it_pauses() {
    let origin = origin();
    let mut service = BatchLayer::new().layer(origin.batched());
    origin.hold();
    let first = burst(&service, [0]);
    sleep(ms(10)).await;
    let second = burst(&service, [1]);
    yield_now().await;
    origin.release();
    first.await;
    for key in 2..10 {
        drop(burst(&service, [key]));
        yield_now().await;
        yield_now().await;
    }
    second.await;
    assert_eq!((origin.calls(), origin.calls_for(&9)), (2, 1));

    let started = Instant::now();
    service.call(10).await.unwrap();
    assert_eq!(started.elapsed(), ms(0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_two_threads_every_key_is_asked_for_once_and_gets_its_own_row() {
    let origin = origin();
    let limit = OriginRateLimitLayer::per_second(500).burst(2).max_wait(Duration::MAX);
    let service = BatchLayer::new().layer(limit.layer(origin.batched()));
    let results = timeout(ms(60_000), burst(&service, 0..10_000)).await.unwrap();
    assert!((0..).zip(results).all(|(key, row)| row.unwrap() == key * 10 && origin.calls_for(&key) == 1));
}

#[tokio::test(start_paused = true)]
async fn a_batch_grows_while_it_waits_for_the_limiter() {
    let origin = origin().with_delay(ms(5));
    let (levee, started) = (limited(&origin, 10), Instant::now());
    let mut callers = Vec::new();
    for key in 0..1_000 {
        callers.push(burst(&levee, [key]));
        sleep(ms(2)).await;
    }
    assert!(join_all(callers).await.iter().all(|results| results[0].is_ok()));
    assert_eq!((origin.calls(), started.elapsed()), (21, ms(2_005)));
}

#[tokio::test(start_paused = true)]
async fn a_grown_batch_keeps_its_place_in_line_through_foreign_layers() {
    let (origin, limit) = (origin(), OriginRateLimitLayer::per_second(10));
    let service = BatchLayer::new().layer(Buffer::new(limit.layer(origin.batched()), 8));
    let started = Instant::now();
    burst(&service, [0]).await;
    let first = burst(&service, [1]);
    sleep(ms(10)).await;
    let _rivals = burst(&limit.layer(self::origin()), 0..5);
    sleep(ms(10)).await;
    burst(&service, [2]).await;
    first.await;
    assert_eq!((origin.calls(), started.elapsed()), (2, ms(100)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_reaches_every_member() {
    let limit = OriginRateLimitLayer::per_second(1).max_wait(ms(0));
    let results = burst(&BatchLayer::new().layer(limit.layer(origin().batched())), 0..250).await;
    assert_eq!((count(&results, None), count(&results, Some(RateLimited))), (100, 150));
}

#[tokio::test(start_paused = true)]
async fn batches_of_refreshes_yield_until_a_user_joins_one() {
    let origin = origin();
    let levee = stack(&origin, &CircuitBreakerLayer::new(), OriginRateLimitLayer::per_second(10).burst(1));
    levee.get_many(0..550).await;
    sleep(ms(2_000)).await;
    levee.get_many(0..550).await;
    sleep(ms(10)).await;

    let started = Instant::now();
    levee.get(1_000).await.unwrap();
    assert_eq!((started.elapsed(), origin.calls()), (ms(90), 6 + 2));
    sleep(ms(1_000)).await;
    assert!((0..550).all(|key| origin.calls_for(&key) == 2));
}

#[tokio::test(start_paused = true)]
async fn a_hung_origin_trips_the_breaker_and_one_batch_probes_it() {
    let (origin, breaker) = (origin().with_delay(ms(10)), CircuitBreakerLayer::new());
    let levee = stack(&origin, &breaker, OriginRateLimitLayer::per_second(100));
    origin.hang();
    levee.get_many(0..500).await;
    assert_eq!((breaker.state(), kind(levee.get(0).await)), (CircuitState::Open, Some(CircuitOpen)));

    origin.recover();
    sleep(ms(5_000)).await;
    assert_eq!((count(&levee.get_many(0..500).await, None), origin.calls()), (100, 6));
    assert_eq!(count(&levee.get_many(0..500).await, None), 500);
}

#[tokio::test(start_paused = true)]
async fn it_readies_the_service_that_it_calls_and_grows_meanwhile() {
    let origin = origin().with_delay(ms(100));
    let service = BatchLayer::new().layer(ConcurrencyLimit::new(origin.batched(), 1));
    let mut callers = Vec::new();
    for key in 0..10 {
        callers.push(burst(&service, [key]));
        sleep(ms(10)).await;
    }
    assert!(join_all(callers).await.iter().all(|results| results[0].is_ok()));
    assert_eq!((origin.calls(), origin.peak_in_flight()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn one_layer_keeps_its_origins_apart_and_clones_of_a_service_together() {
    let batching = BatchLayer::new();
    let origins = [1, 2].map(|shard| Origin::new(move |&key: &u64| Some((shard, key))));
    let services = origins.each_ref().map(|origin| batching.layer(origin.batched()));
    assert_shareable(&batching);
    assert_shareable(&services[0]);
    let answers = join_all(services.iter().map(|service| burst(service, 0..20))).await;
    for (shard, rows) in (1..).zip(answers) {
        assert!((0..).zip(rows).all(|(key, row)| row.unwrap() == (shard, key)));
    }
    assert_eq!((origins.map(|origin| origin.calls()), batching.stats().batches), ([1, 1], 2));
}

#[tokio::test(start_paused = true)]
async fn a_busy_origin_does_not_delay_another() {
    let batching = BatchLayer::new();
    let _busy = burst(&batching.layer(origin().with_delay(ms(100)).batched()), [0]);
    sleep(ms(10)).await;
    let started = Instant::now();
    batching.layer(origin().batched()).oneshot(1).await.unwrap();
    assert_eq!(started.elapsed(), ms(0));
}
