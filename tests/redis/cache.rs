//! Hits, misses, absences and freshness.

use std::borrow::Borrow;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::redis::{RedisCache, RedisCacheLayer, RedisStore};
use tower_levee::testing::{Origin, burst};
use tower_levee::{Cached, Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, Source};

use crate::support::*;

#[tokio::test]
async fn a_value_that_one_instance_loads_is_a_hit_for_another() {
    let (server, db) = (Server::start(), db());
    let (a, b) = (Instance::new(store(server.url()), &db).await, Instance::new(store(server.url()), &db).await);
    assert_eq!(a.source(42).await, Source::Origin);
    assert!(server.has("items:42"));
    let scripts = server.calls("eval");
    assert_eq!((b.source(42).await, b.get(42).await.as_str()), (Source::Redis, "v1"));
    assert_eq!((db.calls(), server.calls("eval")), (1, scripts), "a hit runs no script");
    assert_eq!((a.tier.stats().misses, a.tier.stats().leased_loads, b.tier.stats().hits), (1, 1, 2));
}

#[tokio::test]
async fn a_store_that_is_used_at_once_takes_leases() {
    let (server, db) = (Server::start(), db().with_delay(ms(50)));
    let fleet: Vec<_> = (0..4).map(|_| Instance::cold(store(server.url()), &db, MINUTE, |tier| tier)).collect();
    join_all(fleet.iter().map(|instance| burst(&instance.local, [1; 100]))).await;
    assert_eq!(db.calls(), 1);
}

#[tokio::test]
async fn concurrent_hits_share_commands_and_each_gets_its_own_value() {
    let (server, db) = (Server::start(), Origin::new(|key: &u64| Some(key.to_string())));
    let a = Instance::new(store(server.url()), &db).await;
    burst(&a.shared, 0..500).await;
    let before = server.calls("mget") + server.calls("get");
    let keys = || (0..2_000).map(|n| n % 500 / 2);
    for (key, answer) in keys().zip(burst(&a.shared, keys()).await) {
        assert_eq!(*answer.unwrap(), key.to_string());
    }
    assert!(server.calls("mget") + server.calls("get") - before < 200);
    assert_eq!(db.calls(), 500);
}

#[tokio::test]
async fn an_absence_is_stored_with_its_own_life_and_a_failure_is_not() {
    let (server, db) = (Server::start(), Db::table([]));
    let a = Instance::with(store(server.url()), &db, MINUTE * 10, |tier| tier.not_found_ttl(MINUTE)).await;
    db.fail();
    assert_eq!(a.shared.get(1).await.unwrap_err().kind(), ErrorKind::Origin);
    db.recover();
    for _ in 0..3 {
        assert_eq!(a.shared.get(1).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(db.calls(), 2);
    assert!((1..=60_000).contains(&server.run::<u64>("PTTL items:1")));
}

#[tokio::test]
async fn no_value_passes_for_an_absence() {
    let server = Server::start();
    let units = Keyspace::<u64, Option<()>>::new("units");
    let layer = RedisCacheLayer::new(&units, &store(server.url()), MINUTE);
    let levee = Levee::new(&units, layer.layer(Origin::table([(1, None)])));
    levee.get(1).await.unwrap();
    assert_eq!(Cached::source(&levee.get(1).await.unwrap()), Source::Redis);
}

#[tokio::test]
async fn a_late_absence_does_not_replace_a_new_row() {
    let (server, before, after) = (Server::start(), Db::table([]), db());
    let (a, b) = (Instance::new(store(server.url()), &before).await, Instance::new(store(server.url()), &after).await);
    before.hold();
    let reading = burst(&a.shared, [1]);
    until(async || before.calls() == 1).await;
    b.items.invalidate(&1).await.unwrap();
    b.get(1).await;
    before.release();
    assert!(reading.await[0].is_err());
    assert_eq!(a.source(1).await, Source::Redis);
}

#[tokio::test]
async fn a_refresh_that_finds_the_row_deleted_replaces_it() {
    let (server, db) = (Server::start(), db());
    let windows = |tier: Tier| tier.stale_while_revalidate(MINUTE).not_found_ttl(MINUTE);
    let a = Instance::with(store(server.url()), &db, ms(50), windows).await;
    a.get(1).await;
    db.remove(1);
    until(async || a.shared.get(1).await.is_err()).await;
    assert_eq!(db.calls(), 2);
}

#[tokio::test]
async fn stale_readers_do_not_wait_and_the_fleet_refreshes_once() {
    let (server, db) = (Server::start(), db());
    let windows = |tier: Tier| tier.stale_while_revalidate(MINUTE);
    Instance::with(store(server.url()), &db, ms(20), windows).await.get(1).await;
    let fleet = join_all((0..8).map(|_| Instance::with(store(server.url()), &db, MINUTE, windows))).await;
    sleep(ms(30)).await;
    db.insert(1, "v2".into());
    db.hold();
    let answers = join_all(fleet.iter().map(|instance| burst(&instance.shared, [1; 1_000]))).await;
    assert!(answers.iter().flatten().all(|answer| answer.as_ref().unwrap().is_stale()));
    assert_eq!(fleet[0].tier.stats().stale, 1_000);
    db.release();
    for instance in &fleet {
        until(async || instance.get(1).await == "v2").await;
    }
    assert_eq!(db.calls(), 2);
}

#[tokio::test]
async fn a_busy_key_is_refreshed_before_it_expires() {
    let (server, db) = (Server::start(), db());
    let a = Instance::with(store(server.url()), &db, MINUTE, |tier| tier.refresh_ahead(0.995)).await;
    a.get(1).await;
    db.insert(1, "v2".into());
    until(async || a.get(1).await == "v2").await;
    assert_eq!((a.tier.stats().misses, a.tier.stats().stale), (1, 0));
}

#[tokio::test]
async fn a_local_refresh_renews_an_equally_stale_entry_or_adopts_a_peers() {
    let (server, db) = (Server::start(), db());
    let mut fleet = Vec::new();
    for _ in 0..5 {
        let instance =
            Instance::with(store(server.url()), &db, MINUTE, |tier| tier.stale_while_revalidate(MINUTE)).await;
        let local = LocalHotCacheLayer::new(&instance.items, MINUTE).stale_while_revalidate(MINUTE);
        fleet.push(Levee::new(&instance.items, local.refresh_backoff(MINUTE).layer(instance.shared)));
    }
    let seed = Instance::with(store(server.url()), &db, ms(1_000), |tier| tier.stale_while_revalidate(MINUTE)).await;
    seed.get(1).await;
    join_all(fleet.iter().map(|levee| levee.get(1))).await;
    sleep(ms(1_010)).await;
    db.insert(1, "v2".into());
    for levee in &fleet {
        // With a backoff of a minute, only the first refresh can bring it.
        until(async || *levee.get(1).await.unwrap() == "v2").await;
    }
    assert_eq!(db.calls(), 2);
}

#[tokio::test]
async fn a_failing_origin_is_left_alone_by_the_whole_fleet_while_a_stale_value_lasts() {
    let (server, db) = (Server::start(), db());
    let windows = |tier: Tier| tier.stale_if_error(MINUTE).refresh_backoff(MINUTE);
    let fleet = join_all((0..3).map(|_| Instance::with(store(server.url()), &db, ms(20), windows))).await;
    fleet[0].get(1).await;
    sleep(ms(30)).await;
    db.fail();
    for instance in fleet.iter().cycle().take(30) {
        assert!(instance.shared.get(1).await.unwrap().is_stale());
    }
    assert_eq!(db.calls(), 2);
    fleet[0].items.invalidate(&1).await.unwrap();
    assert!(fleet[0].shared.get(1).await.is_err(), "an invalidated value is no fallback");
}

#[tokio::test]
async fn a_local_copy_ends_with_the_entry_that_it_came_from() {
    let (server, db) = (Server::start(), db());
    let fleet = join_all((0..2).map(|_| Instance::with(store(server.url()), &db, ms(400), |tier| tier))).await;
    join_all(fleet.iter().map(|instance| instance.get_local(1))).await;
    db.insert(1, "v2".into());
    sleep(ms(400)).await;
    assert_eq!(join_all(fleet.iter().map(|instance| instance.get_local(1))).await, ["v2", "v2"]);
}

#[tokio::test]
async fn lives_at_the_extremes_expire_or_are_clamped() {
    let (server, db) = (Server::start(), db());
    for (key, ttl) in (0..).zip([Duration::ZERO, Duration::from_micros(500), ms(500), Duration::MAX]) {
        let a = Instance::with(store(server.url()), &db, ttl, |tier| tier.jitter(0.2).stale_if_error(ttl)).await;
        assert_eq!(a.get(key).await, "v1");
        assert_eq!(a.store.stats().errors, 0);
        if ttl == Duration::MAX {
            assert_eq!(a.source(key).await, Source::Redis);
        } else {
            assert!(server.run::<i64>(&format!("PTTL items:{key}")) <= 12_000);
            until(async || !server.has(&format!("items:{key}"))).await;
        }
    }
}

#[tokio::test]
async fn the_origin_gets_the_whole_request_and_can_shorten_or_forbid_storing() {
    struct Request(u64, &'static str);
    impl Borrow<u64> for Request {
        fn borrow(&self) -> &u64 {
            &self.0
        }
    }
    let server = Server::start();
    let items = Keyspace::<u64, String>::new("items");
    let origin = service_fn(async |Request(key, tenant)| {
        let value = Cached::new(tenant.to_owned());
        Ok::<_, Error>(if key == 1 { value.no_store() } else { value.with_ttl(MINUTE) })
    });
    let service = RedisCacheLayer::new(&items, &store(server.url()), MINUTE * 10).layer(origin);
    for key in [1, 2] {
        assert_eq!(*service.clone().oneshot(Request(key, "seven")).await.unwrap(), "seven");
    }
    assert!(!server.has("items:1"));
    assert!((1..=60_000).contains(&server.run::<u64>("PTTL items:2")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_flood_of_misses_is_leased_and_stored_without_tripping_the_breaker() {
    const KEYS: u64 = 20_000;
    let (server, db) = (Server::start(), db());
    let store = RedisStore::open(server.url()).unwrap().budget(ms(500));
    let a = Instance::with(store, &db, MINUTE * 10, |tier| tier.lease(MINUTE)).await;
    assert!(burst(&a.shared, 0..KEYS).await.iter().all(Result::is_ok));
    assert_eq!((a.store.stats().errors, a.store.stats().skipped, a.tier.stats().leased_loads), (0, 0, KEYS));
    assert_eq!(server.run::<u64>("DBSIZE"), KEYS + 1);
    assert!(server.calls("eval") < KEYS / 10);
}

#[test]
fn a_stack_is_built_outside_a_runtime_and_outlives_one() {
    fn shareable<T: Clone + Send + Sync>() {}
    shareable::<(RedisStore, Tier, RedisCache<Db, u64, String>)>();

    let (server, db) = (Server::start(), db());
    let a = Instance::cold(store(server.url()), &db, MINUTE, |tier| tier);
    for key in [1, 2] {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(a.stored(key));
    }
}

#[tokio::test]
async fn keyspaces_share_two_connections_which_end_with_the_last_handle() {
    let server = Server::start();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let others = || server.run::<String>("CLIENT LIST").lines().count() - 1;
    let store = store(server.url());
    let mut levees = Vec::new();
    for name in 0..20 {
        let keyspace = Keyspace::<u64, String>::new(name.to_string());
        levees.push(Levee::new(&keyspace, RedisCacheLayer::new(&keyspace, &store, MINUTE).layer(db())));
        levees[name].get(1).await.unwrap();
        keyspace.invalidate(&1).await.unwrap();
    }
    until(async || store.stats().stream_is_current && others() == 2).await;
    drop((levees, store));
    until(async || tasks() == 0 && others() == 0).await;
}
