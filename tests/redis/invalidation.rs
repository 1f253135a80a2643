//! No lost invalidation, on this instance or another.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures::future::join_all;
use futures::stream;
use tower::{Layer, ServiceExt};
use tower_levee::bloom_guard::BloomGuardLayer;
use tower_levee::redis::RedisCacheLayer;
use tower_levee::testing::burst;
use tower_levee::{ErrorKind, Keyspace, Levee, LocalHotCacheLayer, Source};

use crate::support::*;

/// A, and B behind a proxy, both holding v1 of key 1 while the origin has v2.
async fn outdated_pair(server: &Server) -> (Instance, Instance, Proxy, Db) {
    let (network, db) = (Proxy::to(server).await, db());
    let a = Instance::new(store(server.url()), &db).await;
    let b = Instance::new(store(network.url()), &db).await;
    assert_eq!([a.get_local(1).await, b.get_local(1).await], ["v1", "v1"]);
    db.insert(1, "v2".into());
    (a, b, network, db)
}

#[tokio::test]
async fn one_invalidation_is_one_event_and_fills_are_none() {
    let server = Server::start();
    let (a, b, _network, _) = outdated_pair(&server).await;
    join_all([&a, &b].map(|instance| burst(&instance.local, 2..1_000))).await;
    assert_eq!(server.run::<u64>(&format!("XLEN {STREAM}")), 1);

    a.items.invalidate(&1).await.unwrap();
    assert_eq!(a.get_local(1).await, "v2");
    until(async || b.get_local(1).await == "v2").await;
    assert_eq!(server.run::<u64>(&format!("XLEN {STREAM}")), 2);
    assert_eq!([a, b].map(|instance| instance.store.stats().invalidations_received), [0, 1]);
}

#[tokio::test]
async fn an_invalidation_acts_when_called_and_the_next_read_is_leased() {
    let server = Server::start();
    let (a, _b, _network, _) = outdated_pair(&server).await;
    drop(a.items.invalidate(&1));
    assert_eq!(a.get_local(1).await, "v2");
    assert_eq!((a.source(1).await, a.tier.stats().unleased_loads), (Source::Redis, 0));
}

#[tokio::test]
async fn a_load_that_began_before_an_invalidation_enters_no_cache() {
    for (by_loader, clear) in [(true, false), (false, false), (true, true), (false, true)] {
        let (server, db) = (Server::start(), db());
        let (a, b) = (Instance::new(store(server.url()), &db).await, Instance::new(store(server.url()), &db).await);
        db.hold();
        let early = burst(&a.local, [1]);
        until(async || db.calls() == 1).await;
        db.insert(1, "v2".into());
        let writer = if by_loader { &a.items } else { &b.items };
        if clear { writer.clear() } else { writer.invalidate(&1) }.await.unwrap();
        until(async || by_loader || a.store.stats().invalidations_received == 1).await;
        db.release();
        assert_eq!(**early.await[0].as_ref().unwrap(), "v1");
        assert_eq!([b.get_local(1).await, a.get_local(1).await], ["v2", "v2"]);
    }
}

#[tokio::test]
async fn a_reply_in_flight_does_not_refill_the_local_cache() {
    for clear in [false, true] {
        let server = Server::start();
        let (a, b, network, db) = outdated_pair(&server).await;
        a.get(2).await;
        let reads = server.calls("get");
        network.hold_replies();
        let early = burst(&b.local, [2]);
        until(async || server.calls("get") > reads).await;
        db.insert(2, "v2".into());
        if clear { a.items.clear() } else { a.items.invalidate(&2) }.await.unwrap();
        until(async || b.store.stats().invalidations_received == 1).await;
        network.heal();
        assert_eq!(**early.await[0].as_ref().unwrap(), "v1");
        assert_eq!(b.get_local(2).await, "v2");
    }
}

#[tokio::test]
async fn a_silenced_instance_notices_and_replays_what_it_missed() {
    let (server, db) = (Server::start(), db());
    let network = Proxy::to(&server).await;
    let a = Instance::new(store(server.url()), &db).await;
    let b = Instance::new(store(network.url()).budget(ms(100)), &db).await;
    join_all([1, 2].map(|key| b.get_local(key))).await;
    network.silence();
    db.insert(1, "v2".into());
    a.items.invalidate(&1).await.unwrap();
    until(async || !b.store.stats().stream_is_current).await;
    network.cut();
    until(async || b.store.stats().errors > 0).await;
    network.heal();
    b.healthy().await;
    assert_eq!(b.get_local(1).await, "v2");
    assert_eq!(tower_levee::Cached::source(&b.local.get(2).await.unwrap()), Source::Local);
}

#[tokio::test]
async fn a_gap_in_the_stream_clears_the_local_cache_only() {
    for loss in ["XTRIM {levee}:items MAXLEN 1", "DEL {levee}:items"] {
        let server = Server::start();
        let (a, b, network, _) = outdated_pair(&server).await;
        a.get(3).await;
        network.cut();
        until(async || !b.store.stats().stream_is_current).await;
        a.items.invalidate(&1).await.unwrap();
        a.items.invalidate(&2).await.unwrap();
        server.run::<()>(loss);
        network.heal();
        b.healthy().await;
        assert_eq!((b.get_local(1).await.as_str(), b.store.stats().stream_gaps), ("v2", 1));
        assert!(server.has("items:3"));
    }
}

#[tokio::test]
async fn an_invalidation_in_an_outage_is_reported_and_then_delivered() {
    let server = Server::start();
    let (a, b, network, _) = outdated_pair(&server).await;
    network.cut();
    assert_eq!(b.items.invalidate(&1).await.unwrap_err().kind(), ErrorKind::Unconfirmed);
    assert_eq!(b.items.write(2, async { "committed" }).await, "committed");
    assert_eq!((b.get_local(1).await.as_str(), b.store.stats().unconfirmed_invalidations), ("v2", 2));
    assert_eq!(b.store.flush_invalidations(ms(50)).await.unwrap_err().kind(), ErrorKind::Unconfirmed);

    // As at shutdown: only the store is left.
    let Instance { store, items, tier, shared, local } = b;
    drop((items, tier, shared, local));
    network.heal();
    store.flush_invalidations(MINUTE).await.unwrap();
    assert!(!server.has("items:1"));
    until(async || a.get_local(1).await == "v2").await;
}

#[tokio::test]
async fn a_key_is_not_read_from_redis_until_its_deletion_is_confirmed() {
    let server = Server::start();
    let (a, _b, _network, _) = outdated_pair(&server).await;
    a.get(2).await;
    server.run::<()>("ACL SETUSER default -unlink");
    assert!(a.items.invalidate(&1).await.unwrap_err().to_string().contains("NOPERM"));
    assert_eq!((a.get(1).await.as_str(), a.source(2).await), ("v2", Source::Redis));
    assert_eq!(server.run::<u64>(&format!("XLEN {STREAM}")), 1, "the others must not reload the old value");
    server.run::<()>("ACL SETUSER default +unlink");
    a.stored(1).await;
    assert_eq!(a.get(1).await, "v2");
}

#[tokio::test]
async fn a_clear_spares_other_keyspaces_and_prefixes() {
    let (server, db) = (Server::start(), db());
    let a = Instance::new(store(server.url()).prefix("s*"), &db).await;
    let b = Instance::new(store(server.url()).prefix("shop:"), &db).await;
    let longer = Keyspace::new("items:old");
    let old = Levee::new(&longer, RedisCacheLayer::new(&longer, &a.store, MINUTE).layer(db.clone()));
    burst(&a.shared, 0..3_000).await;
    b.get(1).await;
    let _: tower_levee::Cached<String> = old.get(1).await.unwrap();
    a.items.clear().await.unwrap();
    let mut left: Vec<String> = server.run("KEYS *");
    left.retain(|key| !key.contains("{levee}"));
    left.sort();
    assert_eq!(left, ["s*:items%3Aold:1", "shop:items:1"]);
}

#[tokio::test]
async fn a_worker_that_only_writes_reaches_a_fleet_with_only_local_caches() {
    let (server, db) = (Server::start(), db());
    let items = Keyspace::new("items");
    let joined = items.clone();
    let url = server.url();
    // Off the runtime, so only the first load can start the follower.
    std::thread::spawn(move || store(url).join(&joined)).join().unwrap();
    let reader: Levee<u64, String> = Levee::new(&items, LocalHotCacheLayer::new(&items, MINUTE).layer(db.clone()));
    reader.get(1).await.unwrap();

    db.insert(1, "v2".into());
    let worker = Keyspace::<u64, ()>::new("items");
    store(server.url()).join(&worker);
    drop(worker.invalidate(&1));
    drop(worker);
    until(async || *reader.get(1).await.unwrap() == "v2").await;
}

#[tokio::test]
async fn a_key_of_another_type_clears_the_local_cache() {
    let server = Server::start();
    let (a, _b, _network, _) = outdated_pair(&server).await;
    let newer = Keyspace::<String, ()>::new("items");
    store(server.url()).join(&newer);
    newer.invalidate("1").await.unwrap();
    until(async || a.get_local(1).await == "v2").await;
}

#[tokio::test]
async fn the_second_invalidation_removes_what_a_lagging_replica_gave() {
    let (server, db) = (Server::start(), db());
    let a = Instance::new(store(server.url()).invalidate_again_after(ms(1_000)), &db).await;
    let b = Instance::new(store(server.url()), &db).await;
    a.items.invalidate(&1).await.unwrap();
    assert_eq!([a.get_local(1).await, b.get_local(1).await], ["v1", "v1"]);
    db.insert(1, "v2".into());
    a.store.flush_invalidations(MINUTE).await.unwrap();
    assert_eq!(a.get_local(1).await, "v2");
    until(async || b.get_local(1).await == "v2").await;
}

#[tokio::test]
async fn a_bloom_guard_hears_of_new_keys_and_opens_while_it_cannot() {
    let server = Server::start();
    let (a, b, network, db) = outdated_pair(&server).await;
    let guard = BloomGuardLayer::new(&b.items, 100, || stream::iter([Ok::<_, Infallible>(1)])).verify_per_second(0);
    let guarded = guard.layer(db);
    guard.wait_until_built().await.unwrap();
    until(async || guarded.clone().oneshot(2).await.is_err()).await;
    a.items.invalidate(&2).await.unwrap();
    until(async || b.store.stats().invalidations_received == 1).await;
    assert!(guarded.clone().oneshot(2).await.is_ok());
    network.silence();
    until(async || guarded.clone().oneshot(3).await.is_ok()).await;
}

#[tokio::test]
async fn the_stream_is_capped() {
    let server = Server::start();
    let a = Instance::new(store(server.url()).stream_capacity(100), &db()).await;
    assert!(join_all((0..5_000).map(|key| a.items.invalidate(&key))).await.iter().all(Result::is_ok));
    assert!(server.run::<u64>(&format!("XLEN {STREAM}")) <= 300);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn writes_racing_reads_leave_no_old_value() {
    let (server, version) = (Server::start(), Arc::new(AtomicU64::new(0)));
    let row = version.clone();
    let db = Db::new(move |_| Some(row.load(SeqCst).to_string())).with_delay(ms(1));
    let fleet = join_all((0..3).map(|_| Instance::new(store(server.url()), &db))).await;
    let mut readers = tokio::task::JoinSet::new();
    for levee in fleet.iter().flat_map(|instance| [instance.local.clone(), instance.shared.clone()]) {
        readers.spawn(async move {
            while levee.get(1).await.is_ok() {
                tokio::task::yield_now().await;
            }
        });
    }
    let mut random = fastrand::Rng::with_seed(3);
    for written in 1..=200 {
        let writer = &fleet[random.usize(..3)];
        version.store(written, SeqCst);
        let confirmation = writer.items.invalidate(&1);
        assert_eq!(writer.get_local(1).await, written.to_string());
        confirmation.await.unwrap();
    }
    for instance in &fleet {
        until(async || instance.get_local(1).await == "200").await;
    }
    assert!(readers.try_join_next().is_none(), "no read failed");
}

#[test]
fn a_local_cache_that_outlives_its_runtime_misses_no_invalidation() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (server, db) = (Server::start(), db());
    let a = runtime().block_on(async {
        let a = Instance::new(store(server.url()), &db).await;
        assert_eq!(a.get_local(1).await, "v1");
        a
    });
    runtime().block_on(async {
        db.insert(1, "v2".into());
        Instance::new(store(server.url()), &db).await.items.invalidate(&1).await.unwrap();
        until(async || a.get_local(1).await == "v2").await;
    });
}
