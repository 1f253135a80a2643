//! Reads outlive Redis, and the tier comes back unprompted.

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower::ServiceBuilder;
use tower_levee::circuit_breaker::CircuitState;
use tower_levee::rate_limit::OriginRateLimitLayer;
use tower_levee::redis::RedisStore;
use tower_levee::testing::burst;
use tower_levee::{Cached, ErrorKind, Source};

use crate::support::*;

const BUDGET: std::time::Duration = ms(300);

fn hasty(url: String) -> RedisStore {
    store(url).budget(BUDGET)
}

/// Reads 100 keys in turn. A budget for each would be half a minute.
async fn assert_soon_skipped(instance: &Instance) {
    let (started, errors) = (Instant::now(), instance.store.stats().errors);
    for key in 100..200 {
        assert_eq!(instance.get(key).await, "v1");
    }
    assert!(started.elapsed() < BUDGET * 15, "took {:?}", started.elapsed());
    let stats = instance.store.stats();
    assert!(stats.errors - errors < 20 && stats.state != CircuitState::Closed, "{stats:?}");
}

#[tokio::test]
async fn absent_at_start_up() {
    let mut server = Server::stopped("");
    let a = Instance::cold(hasty(server.url()), &db(), MINUTE, |tier| tier);
    assert_soon_skipped(&a).await;
    assert!(a.store.ping().await.unwrap_err().to_string().contains("refused"));
    server.restart();
    a.healthy().await;
    a.stored(1).await;
}

#[tokio::test]
async fn frozen_at_start_up_or_later() {
    let (server, db) = (Server::start(), db());
    let running = Instance::new(hasty(server.url()), &db).await;
    server.freeze();
    let starting = Instance::cold(hasty(server.url()), &db, MINUTE, |tier| tier);
    for instance in [&running, &starting] {
        assert_soon_skipped(instance).await;
        assert_eq!(instance.items.invalidate(&1).await.unwrap_err().kind(), ErrorKind::Unconfirmed);
        assert_eq!(instance.items.clear().await.unwrap_err().kind(), ErrorKind::Unconfirmed);
    }
    server.thaw();
    for instance in [&running, &starting] {
        instance.healthy().await;
        instance.stored(1).await;
    }
}

#[tokio::test]
async fn slower_than_the_budget() {
    let server = Server::start();
    let network = Proxy::to(&server).await;
    let a = Instance::new(hasty(network.url()), &db()).await;
    a.stored(1).await;
    network.delay(BUDGET * 2);
    assert_soon_skipped(&a).await;
    drop(a.items.invalidate(&1));
    until(async || !server.has("items:1")).await;
    network.heal();
    a.stored(2).await;
}

#[tokio::test]
async fn the_commands_of_a_read_share_one_budget() {
    let server = Server::start();
    let network = Proxy::to(&server).await;
    let a = Instance::with(store(network.url()).budget(ms(1_000)), &db(), MINUTE, |tier| tier.lease(MINUTE)).await;
    network.delay(ms(700));
    // The look fits and the bid does not. It wins all the same, and is released.
    assert_eq!(a.get(1).await, "v1");
    assert_eq!((a.tier.stats().leased_loads, a.tier.stats().unleased_loads), (0, 1));
    until(async || server.calls("set") == 1 && !server.has("items:1")).await;
}

#[tokio::test]
async fn a_pause_of_the_process_is_not_blamed_on_redis() {
    let server = Server::start();
    let network = Proxy::to(&server).await;
    let a = Instance::new(hasty(network.url()), &db()).await;
    a.stored(1).await;
    network.delay(ms(50));
    let reading = burst(&a.shared, [1]);
    sleep(ms(1)).await;
    std::thread::sleep(BUDGET * 3);
    assert_eq!(Cached::source(reading.await[0].as_ref().unwrap()), Source::Redis);
}

#[tokio::test]
async fn killed_under_a_flood_the_ceiling_holds() {
    let (mut server, db) = (Server::start(), db());
    let a = Instance::new(hasty(server.url()), &db).await;
    let limit = OriginRateLimitLayer::per_second(100).burst(10);
    let stack = ServiceBuilder::new().layer(a.tier.clone()).layer(limit).service(db.clone());
    let (started, flood) = (Instant::now(), burst(&stack, 0..10_000));
    tokio::task::yield_now().await;
    server.kill();
    assert!(flood.await.iter().filter_map(|answer| answer.as_ref().err()).all(|e| e.kind() == ErrorKind::RateLimited));
    assert!(db.calls() as f64 <= 10.0 + 100.0 * started.elapsed().as_secs_f64());
    server.restart();
    a.stored(1).await;
}

#[tokio::test]
async fn traffic_returns_over_a_ramp_and_local_copies_last_until_it_ends() {
    let (mut server, db) = (Server::start(), db());
    let a = Instance::new(hasty(server.url()).ramp(ms(4_000)), &db).await;
    a.get_local(0).await;
    server.kill();
    until(async || a.store.stats().errors >= 3).await;
    server.restart();
    until(async || a.store.stats().state == CircuitState::Recovering && a.store.stats().stream_gaps == 1).await;
    burst(&a.shared, 1..=200).await;
    assert!((10..190).contains(&server.run::<u64>("DBSIZE")));

    until(async || Cached::source(&a.local.get(0).await.unwrap()) != Source::Local).await;
    assert!(server.has("items:0"), "the key that the local cache held has refilled Redis");
}

#[tokio::test]
async fn a_fill_that_arrives_after_an_invalidation_is_refused() {
    let (server, db) = (Server::start(), db());
    let network = Proxy::to(&server).await;
    let a = Instance::with(hasty(network.url()), &db, MINUTE, |tier| tier.lease(MINUTE)).await;
    let b = Instance::new(store(server.url()), &db).await;
    db.hold();
    let reading = burst(&a.shared, [1]);
    until(async || db.calls() == 1).await;
    network.hold_requests();
    db.release();
    assert!(reading.await[0].is_ok());
    b.items.invalidate(&1).await.unwrap();
    network.heal();
    until(async || server.calls("getrange") == 1).await;
    assert!(!server.has("items:1"));
}

#[tokio::test]
async fn a_late_reply_is_not_handed_to_the_next_read() {
    let (server, db) = (Server::start(), Db::new(|key| Some(key.to_string())));
    let network = Proxy::to(&server).await;
    let a = Instance::new(hasty(network.url()), &db).await;
    join_all([1, 2].map(|key| a.stored(key))).await;
    network.hold_replies();
    assert_eq!(a.source(1).await, Source::Origin);
    network.heal();
    until(async || {
        let answer = a.shared.get(2).await.unwrap();
        assert_eq!(*answer, "2");
        Cached::source(&answer) == Source::Redis
    })
    .await;
}

#[tokio::test]
async fn flushed_of_keys_and_scripts() {
    let (server, db) = (Server::start(), db());
    let a = Instance::new(store(server.url()), &db).await;
    a.get(1).await;
    server.run::<()>("FLUSHALL");
    server.run::<()>("SCRIPT FLUSH");
    assert_eq!([a.source(1).await, a.source(1).await], [Source::Origin, Source::Redis]);
    a.items.invalidate(&1).await.unwrap();
    until(async || a.store.stats().stream_gaps == 1).await;
    assert_eq!(a.store.stats().errors, 0);
}

#[tokio::test]
async fn at_maxmemory_hits_refreshes_and_invalidations_go_on() {
    let (server, db) = (Server::start(), db());
    let (a, b) = (Instance::new(store(server.url()), &db).await, Instance::new(store(server.url()), &db).await);
    let brief = Instance::with(store(server.url()), &db, ms(20), |tier| tier.stale_while_revalidate(MINUTE)).await;
    b.get_local(1).await;
    brief.get(3).await;
    server.run::<()>("CONFIG SET maxmemory 1");
    assert_eq!([a.source(1).await, a.source(2).await], [Source::Redis, Source::Origin]);
    assert!(!server.has("items:2"));
    for key in [1, 3] {
        db.insert(key, "v2".into());
    }
    a.items.invalidate(&1).await.unwrap();
    until(async || b.get_local(1).await == "v2" && brief.get(3).await == "v2").await;
    assert_eq!(a.store.stats().state, CircuitState::Closed);
    server.run::<()>("CONFIG SET maxmemory 0");
    a.stored(2).await;
}

#[tokio::test]
async fn restarted_from_an_old_snapshot_it_serves_nothing_that_was_invalidated() {
    let (mut server, db) = (Server::start(), db());
    let a = Instance::new(store(server.url()).ramp(ms(0)), &db).await;
    a.get(1).await;
    server.run::<()>("SAVE");
    db.insert(1, "v2".into());
    let writer = Instance::new(store(server.url()), &db).await;
    writer.items.invalidate(&1).await.unwrap();
    drop(writer);
    until(async || a.store.stats().invalidations_received == 1).await;

    server.restart();
    assert!(server.has("items:1"));
    until(async || {
        let answer = a.shared.get(1).await.unwrap();
        assert_eq!(*answer, "v2");
        Cached::source(&answer) == Source::Redis
    })
    .await;
}

#[tokio::test]
async fn restarted_with_nothing_lost_it_keeps_its_values() {
    let (mut server, db) = (Server::start(), db());
    let a = Instance::new(store(server.url()), &db).await;
    a.get(1).await;
    server.run::<()>("SAVE");
    server.restart();
    until(async || a.store.stats().reconnects == 1).await;
    a.healthy().await;
    assert_eq!((a.source(1).await, a.store.stats().stream_gaps), (Source::Redis, 0));
}
