//! The layers together.

use std::convert::Infallible;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder};
use tower_levee::circuit_breaker::CircuitState;
use tower_levee::testing::{Origin, burst};
use tower_levee::{
    BloomGuardLayer, Cached, CircuitBreakerLayer, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer,
    SingleflightLayer, Source, optional_cache,
};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const ROWS: u64 = 2_000;

struct Shop {
    origin: Origin<u64, u64>,
    breaker: CircuitBreakerLayer,
    levee: Levee<u64, u64>,
}

async fn full_stack(load_timeout: Duration) -> Shop {
    let items = Keyspace::<u64, u64>::new("items").load_timeout(load_timeout);
    let origin = Origin::new(|&id| (id < ROWS).then_some(1)).with_delay(10 * MS);
    let bloom = BloomGuardLayer::new(&items, 10_000, || futures::stream::iter((0..ROWS).map(Ok::<_, Infallible>)));
    bloom.wait_until_built().await.unwrap();
    let breaker = CircuitBreakerLayer::new().consecutive_failures(3).open_for(5 * SECOND);
    let stack = ServiceBuilder::new()
        .layer(bloom)
        .layer(LocalHotCacheLayer::new(&items, 30 * SECOND).stale_if_error(600 * SECOND).failure_ttl(SECOND))
        .layer(SingleflightLayer::new(&items))
        .layer(breaker.clone())
        .layer(OriginRateLimitLayer::per_second(100).burst(100).max_wait(Duration::ZERO))
        .service(origin.clone());
    Shop { origin, breaker, levee: Levee::new(&items, stack) }
}

#[tokio::test(start_paused = true)]
async fn a_stampede_costs_one_call() {
    let shop = full_stack(SECOND).await;
    assert!(burst(&shop.levee, [1; 1_000]).await.iter().all(Result::is_ok));
    assert_eq!(shop.origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_absent_keys_stays_away_and_a_new_row_is_found() {
    let shop = full_stack(SECOND).await;
    let answers = burst(&shop.levee, ROWS..ROWS + 10_000).await;
    assert!(answers.into_iter().all(|answer| answer.unwrap_err().kind() == ErrorKind::NotFound));
    assert!(shop.origin.calls() <= 30, "{} calls", shop.origin.calls());
    let origin = shop.origin.clone();
    shop.levee.keyspace().write(ROWS, async move { origin.insert(ROWS, 7) }).await;
    assert_eq!(*shop.levee.get(ROWS).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn an_avalanche_stays_under_the_ceiling_and_refusals_are_answered_stale() {
    let shop = full_stack(SECOND).await;
    for hundred in 0..10 {
        burst(&shop.levee, hundred * 100..(hundred + 1) * 100).await;
        sleep(SECOND).await;
    }
    sleep(30 * SECOND).await;
    let answers = burst(&shop.levee, 0..1_000).await;
    assert_eq!(answers.into_iter().filter(|answer| answer.as_ref().unwrap().is_stale()).count(), 900);
    assert_eq!((shop.origin.calls(), shop.breaker.state()), (1_100, CircuitState::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_never_remembered() {
    let shop = full_stack(SECOND).await;
    let refusal = burst(&shop.levee, 0..=100).await.pop().unwrap().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::RateLimited);
    sleep(refusal.retry_after().unwrap()).await;
    assert!(shop.levee.get(100).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_hung_origin_trips_the_breaker_although_the_load_timeout_is_the_shorter() {
    let shop = full_stack(200 * MS).await;
    burst(&shop.levee, 0..50).await;
    sleep(30 * SECOND).await;
    shop.origin.hang();
    burst(&shop.levee, [0, 1, 2].repeat(100)).await;
    assert_eq!(shop.breaker.state(), CircuitState::Open);
    assert!(burst(&shop.levee, 0..50).await.into_iter().all(|answer| answer.unwrap().is_stale()));
    assert_eq!(shop.levee.get(50).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(shop.origin.calls(), 50 + 3);

    shop.origin.recover();
    sleep(5 * SECOND).await;
    assert!(!shop.levee.get(0).await.unwrap().is_stale());
    assert_eq!(shop.breaker.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn background_tasks_end_with_the_last_handle() {
    let shop = full_stack(SECOND).await;
    shop.levee.get(1).await.unwrap();
    assert!(Handle::current().metrics().num_alive_tasks() > 0);
    drop(shop);
    sleep(SECOND).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn moving_between_tiers_never_extends_a_value_or_an_absence() {
    let (items, origin) = (Keyspace::<u64, u64>::new("items"), Origin::table([(1, 1)]));
    let tier = |ttl| LocalHotCacheLayer::new(&items, ttl).not_found_ttl(ttl).jitter(0.0).refresh_ahead(0.0);
    let lower = tier(10 * SECOND).layer(origin.clone());
    let upper = tier(60 * SECOND).layer(lower.clone());
    burst(&lower, [1, 2]).await;
    sleep(9 * SECOND).await;
    burst(&upper, [1, 2]).await;
    assert_eq!(origin.calls(), 2);
    sleep(SECOND).await;
    burst(&upper, [1, 2]).await;
    assert_eq!(origin.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_equally_stale_lower_tier_is_no_finished_refresh() {
    let (items, origin) = (Keyspace::<u64, u64>::new("items"), Origin::table([(1, 1)]));
    let tier = || LocalHotCacheLayer::new(&items, SECOND).stale_while_revalidate(60 * SECOND);
    let upper = tier();
    let levee = Levee::new(&items, upper.layer(tier().layer(origin.clone())));
    levee.get(1).await.unwrap();
    origin.fail();
    sleep(SECOND).await;
    for _ in 0..300 {
        assert!(levee.get(1).await.unwrap().is_stale());
        sleep(10 * MS).await;
    }
    assert_eq!(upper.stats().loads, 1 + 3);
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_reaches_every_stack_of_its_keyspace_and_no_other() {
    let (items, other) = (Keyspace::<u64, u64>::new("items"), Keyspace::new("other"));
    let origin = Origin::table([(1, 1)]);
    let stack = |keyspace| {
        let upside_down =
            SingleflightLayer::new(keyspace).layer(LocalHotCacheLayer::new(keyspace, SECOND).layer(origin.clone()));
        Levee::new(keyspace, upside_down)
    };
    let stacks = [stack(&items), stack(&items), stack(&other)];
    for expected in [[1, 1, 1], [2, 2, 1]] {
        for (levee, expected) in stacks.iter().zip(expected) {
            assert_eq!(*levee.get(1).await.unwrap(), expected);
        }
        origin.insert(1, 2);
        items.invalidate(&1).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_tier_can_be_switched_off() {
    for (ttl, source) in [(Some(SECOND), Source::Local), (None, Source::Origin)] {
        let (items, origin) = (Keyspace::<u64, u64>::new("items"), Origin::table([(1, 1)]).with_delay(MS));
        let cache = optional_cache(&items, ttl.map(|ttl| LocalHotCacheLayer::new(&items, ttl)));
        let levee = Levee::new(&items, cache.layer(origin.clone()));
        burst(&levee, [1; 10]).await;
        assert_eq!((origin.calls(), Cached::source(&levee.get(1).await.unwrap())), (1, source));
    }
}
