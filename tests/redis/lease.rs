//! One load per fleet.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_levee::redis::RedisCacheLayer;
use tower_levee::testing::burst;
use tower_levee::{Keyspace, Levee, Source};

use crate::support::*;

async fn fleet(server: &Server, db: &Db, size: usize, lease: Duration) -> Vec<Instance> {
    join_all((0..size).map(|_| Instance::with(store(server.url()), db, MINUTE, move |tier| tier.lease(lease)))).await
}

#[tokio::test]
async fn eight_instances_with_a_thousand_callers_each_make_one_call() {
    let (server, db) = (Server::start(), db());
    let fleet = fleet(&server, &db, 8, MINUTE).await;
    db.hold();
    let callers: Vec<_> = fleet.iter().map(|instance| burst(&instance.shared, [1; 1_000])).collect();
    let total = |count: fn(&Instance) -> u64| fleet.iter().map(count).sum::<u64>();
    until(async || total(|a| a.tier.stats().merged) == 8 * 999 && total(|a| a.tier.stats().lease_waits) == 7).await;
    db.release();
    assert!(join_all(callers).await.iter().flatten().all(Result::is_ok));
    assert_eq!((db.calls(), total(|a| a.tier.stats().lease_waits)), (1, 7));
}

#[tokio::test]
async fn a_slow_load_keeps_its_lease() {
    let (server, db) = (Server::start(), db().with_delay(ms(3_000)));
    let fleet = fleet(&server, &db, 3, ms(1_000)).await;
    join_all(fleet.iter().map(|instance| instance.get(1))).await;
    assert_eq!(db.calls(), 1);
}

#[tokio::test]
async fn the_lease_is_released_however_the_load_ends() {
    let server = Server::start();
    for (key, fate) in (0..).zip([Db::fail, Db::panic, Db::hang]) {
        let (db, items) = (db(), Keyspace::new("items").load_timeout(ms(500)));
        let tier = RedisCacheLayer::new(&items, &store(server.url()), MINUTE).lease(MINUTE);
        let levee = Levee::new(&items, tier.layer(db.clone()));
        fate(&db);
        assert!(levee.get(key).await.is_err());
        assert_eq!(tier.stats().leased_loads, 1);
        until(async || !server.has(&format!("items:{key}"))).await;
    }
}

#[tokio::test]
async fn a_load_fills_redis_when_its_callers_have_left() {
    let (server, db) = (Server::start(), db());
    let fleet = fleet(&server, &db, 2, MINUTE).await;
    db.hold();
    tokio::select! {
        _ = fleet[0].get(1) => unreachable!("the origin is held"),
        () = until(async || db.calls() == 1) => db.release(),
    }
    assert_eq!((fleet[1].source(1).await, db.calls()), (Source::Redis, 1));
}

#[tokio::test]
async fn one_waiter_takes_over_from_a_silent_holder_who_then_changes_nothing() {
    let (server, old, new) = (Server::start(), db(), Db::table([(1, "v2".to_owned())]));
    let network = Proxy::to(&server).await;
    let holder = Instance::with(store(network.url()), &old, MINUTE, |tier| tier.lease(ms(500))).await;
    let others = fleet(&server, &new, 3, MINUTE).await;
    old.hold();
    new.hold();
    let holding = burst(&holder.shared, [1]);
    until(async || old.calls() == 1).await;
    network.hold_requests();
    let waiting: Vec<_> = others.iter().map(|instance| burst(&instance.shared, [1; 100])).collect();
    until(async || new.calls() == 1).await;

    old.release();
    network.heal();
    assert_eq!(**holding.await[0].as_ref().unwrap(), "v1");
    new.release();
    assert!(join_all(waiting).await.into_iter().flatten().all(|answer| *answer.unwrap() == "v2"));
    assert_eq!((holder.get(1).await.as_str(), old.calls(), new.calls()), ("v2", 1, 1));
}

#[tokio::test]
async fn a_waiter_loads_by_itself_after_half_its_timeout() {
    let (server, hung) = (Server::start(), db());
    let holder = fleet(&server, &hung, 1, MINUTE).await.remove(0);
    hung.hang();
    drop(burst(&holder.shared, [1]));
    until(async || hung.calls() == 1).await;

    let items = Keyspace::new("items").load_timeout(ms(2_000));
    let tier = RedisCacheLayer::new(&items, &store(server.url()), MINUTE);
    let started = Instant::now();
    Levee::new(&items, tier.layer(db())).get(1).await.unwrap();
    assert!(started.elapsed() >= ms(990));
    assert_eq!((tier.stats().unleased_loads, server.run::<u64>("STRLEN items:1")), (1, 46));
}

#[tokio::test]
async fn a_waiter_sits_out_two_leases_at_most() {
    let (server, db) = (Server::start(), db());
    let a = fleet(&server, &db, 1, MINUTE).await.remove(0);
    let lease = |token| [&b"L\x01"[..], &[token; 8], &[0x7f; 6], &[0; 30]].concat();
    server.set("items:1", &lease(1));
    let waiting = burst(&a.shared, [1]);
    for token in [2, 3] {
        until(async || a.tier.stats().lease_waits == u64::from(token) - 1).await;
        sleep(ms(20)).await;
        assert_eq!(db.calls(), 0);
        server.set("items:1", &lease(token));
    }
    assert!(waiting.await[0].is_ok());
    assert_eq!(server.run::<Vec<u8>>("GET items:1"), lease(3));
}

#[tokio::test]
async fn a_waiter_that_has_given_up_still_takes_the_holders_value() {
    let (server, holders_db, waiters_db) = (Server::start(), db(), db());
    let holder = Instance::new(store(server.url()), &holders_db).await;
    let items = Keyspace::new("items").load_timeout(ms(6_000));
    let waiter =
        Levee::new(&items, RedisCacheLayer::new(&items, &store(server.url()), MINUTE).layer(waiters_db.clone()));
    holders_db.hold();
    waiters_db.hang();
    let holding = burst(&holder.shared, [1]);
    until(async || holders_db.calls() == 1).await;

    let waiting = burst(&waiter, [1]);
    until(async || waiters_db.calls() == 1).await;
    holders_db.release();
    assert_eq!(*waiting.await.remove(0).unwrap(), "v1");
    assert!(holding.await[0].is_ok());
}
