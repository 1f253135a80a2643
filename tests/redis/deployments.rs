//! Logins, TLS, Sentinel and Cluster.

use std::process::Command;
use std::{fs, slice};

use futures::future::join_all;
use tower::Layer;
use tower_levee::redis::{RedisCacheLayer, RedisStore};
use tower_levee::testing::{Origin, burst};
use tower_levee::{Cached, Keyspace, Levee, Source};

use crate::support::*;

async fn complaint(store: RedisStore) -> String {
    let text = format!("{} {store:?}", store.ping().await.unwrap_err());
    assert!(!text.contains("hunter2"), "{text}");
    text
}

#[test]
fn a_wrong_url_names_the_form_and_not_the_password() {
    for url in ["", "127.0.0.1:6379", "http://:hunter2@host", "redis://:hunter2@host:port", "redis://:hunter2@host/one"]
    {
        let text = RedisStore::open(url).unwrap_err().to_string();
        assert!(text.contains("redis://[user:password@]host") && !text.contains("hunter2"), "{text}");
    }
    assert!(RedisStore::cluster([""; 0]).is_err());
    assert!(RedisStore::open("rediss://host").unwrap().tls_roots("junk").unwrap_err().to_string().contains("PEM"));
}

#[tokio::test]
async fn a_user_needs_only_the_documented_rights() {
    let docs = include_str!("../../docs/redis.md");
    let rule = docs.lines().find_map(|line| line.strip_prefix("ACL SETUSER ")).unwrap().replace(">secret", ">p@ss");
    let (server, db) = (Server::with(&format!("user {rule}\n")), db());
    let url = |login| format!(" redis://{login}@127.0.0.1:{}/3?protocol=resp3\n", server.port);
    let a =
        Instance::with(store(url("app:p%40ss")).prefix("shop"), &db, ms(200), |tier| tier.stale_if_error(MINUTE)).await;
    a.get(1).await;
    until(async || a.get(1).await == "v1" && a.tier.stats().unchanged > 0).await;
    a.items.invalidate(&1).await.unwrap();
    a.items.clear().await.unwrap();
    assert_eq!((a.store.stats().errors, server.run::<Vec<redis::Value>>("ACL LOG")), (0, vec![]));
    assert!(server.run::<String>("INFO keyspace").contains("db3:"));

    let wrong = complaint(store(url("app:hunter2"))).await;
    assert!(wrong.contains("password"), "{wrong}");
    let locked = Server::with("requirepass secret\n");
    assert!(complaint(store(locked.url())).await.contains("NOAUTH"));
}

#[tokio::test]
async fn over_a_unix_socket() {
    let server = Server::start();
    Instance::new(store(format!("unix://{}", server.socket().display())), &db()).await.stored(1).await;
}

#[tokio::test]
async fn over_tls_with_a_private_authority_and_a_client_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = "-CA ca -CAkey ca-key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for rest in
        ["-subj /CN=ca -keyout ca-key -out ca".to_owned(), format!("-subj /CN=leaf -keyout key -out cert {leaf}")]
    {
        let made = Command::new("openssl").args(make.split(' ').chain(rest.split(' '))).current_dir(&folder).output();
        assert!(made.expect("this test needs openssl").status.success());
    }
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| folder.path().join(name));
    let tls = format!("port 0\ntls-port PORT\ntls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n");
    let server = Server::with(&tls);
    let [ca, cert, key] = [ca, cert, key].map(|path| fs::read(path).unwrap());

    let untrusting = store(format!("rediss://127.0.0.1:{}", server.port));
    let trusting = untrusting.clone().tls_roots(ca).unwrap().tls_identity(cert, key).unwrap();
    Instance::new(trusting, &db()).await.stored(1).await;
    assert!(complaint(untrusting).await.contains("certificate"));
}

#[tokio::test]
async fn a_demoted_primary_is_left_for_the_new_one() {
    let (old, new, db) = (Server::start(), Server::start(), db());
    let name = Proxy::to(&old).await;
    let a = Instance::new(store(name.url()), &db).await;
    a.stored(1).await;
    name.retarget(&new);
    old.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    a.stored(2).await;
    assert!(new.has("items:2"));
    assert!(complaint(store(old.url())).await.contains("replica"));
}

#[tokio::test]
async fn a_sentinel_failover_is_followed_and_loses_no_invalidation() {
    let (old, db) = (Server::start(), db());
    let new = Server::with(&format!("replicaof 127.0.0.1 {}\n", old.port));
    until(async || new.run::<String>("INFO replication").contains("master_link_status:up")).await;
    let sentinel = Server::with(&format!("sentinel monitor Shop 127.0.0.1 {} 1\n", old.port));
    let absent = Server::stopped("");
    let open = |name| RedisStore::sentinel([absent.url(), sentinel.url()], name).unwrap().budget(GENEROUS);
    let (a, b) = (Instance::new(open("Shop"), &db).await, Instance::new(open("redis://Shop/0"), &db).await);
    b.get_local(1).await;
    until(async || new.run::<u64>("STRLEN items:1") > 46).await;

    // The old primary acknowledges a deletion that the new one never sees.
    until(async || sentinel.try_run::<()>("SENTINEL FAILOVER Shop").is_ok()).await;
    while !new.try_run::<String>("INFO replication").is_ok_and(|info| info.contains("role:master")) {}
    db.insert(1, "v2".into());
    a.items.invalidate(&1).await.unwrap();
    assert!(new.has("items:1"));

    until(async || a.store.stats().reconnects > 0 && b.store.stats().reconnects > 0).await;
    join_all([a.healthy(), b.healthy()]).await;
    until(async || b.get_local(1).await == "v2").await;
    a.stored(2).await;
    assert!(new.has("items:2"));
    assert!(complaint(RedisStore::sentinel([sentinel.url()], "other").unwrap()).await.contains("no primary named"));
    assert!(complaint(store(sentinel.url())).await.contains("RedisStore::sentinel"));
}

const SLOTS: [(u16, u16); 3] = [(0, 5_460), (5_461, 10_922), (10_923, 16_383)];

async fn cluster(replicas: usize) -> Vec<Server> {
    cluster_with(replicas, "").await
}

/// Three primaries, and then `replicas` of the first.
async fn cluster_with(replicas: usize, setting: &str) -> Vec<Server> {
    let settings =
        format!("cluster-enabled yes\ncluster-node-timeout 2000\ncluster-require-full-coverage no\n{setting}");
    let buses: Vec<_> = (0..3 + replicas).map(|_| Server::free_port()).collect();
    let nodes: Vec<_> = buses.iter().map(|bus| Server::with(&format!("{settings}\ncluster-port {bus}\n"))).collect();
    for (epoch, (node, (first, last))) in (1..).zip(nodes.iter().zip(SLOTS)) {
        node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
    }
    for (place, node) in nodes.iter().enumerate() {
        for (other, bus) in nodes.iter().zip(&buses).skip(place + 1) {
            node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
        }
    }
    for replica in &nodes[3..] {
        until(async || replica.try_run::<()>(&format!("CLUSTER REPLICATE {}", id(&nodes[0]))).is_ok()).await;
        until(async || replica.run::<String>("INFO replication").contains("master_link_status:up")).await;
    }
    for node in &nodes {
        until(async || {
            let (info, peers): (String, String) = (node.run("CLUSTER INFO"), node.run("CLUSTER NODES"));
            info.contains("state:ok") && info.contains("slots_ok:16384") && peers.matches("slave").count() == replicas
        })
        .await;
    }
    nodes
}

fn id(node: &Server) -> String {
    node.run("CLUSTER MYID")
}

fn clustered(seeds: &[Server]) -> RedisStore {
    RedisStore::cluster(seeds.iter().map(Server::url)).unwrap().budget(GENEROUS)
}

fn slot(node: &Server, key: u64) -> u16 {
    node.run(&format!("CLUSTER KEYSLOT items:{key}"))
}

fn key_on(nodes: &[Server], shard: usize) -> u64 {
    (0..).find(|&key| (SLOTS[shard].0..=SLOTS[shard].1).contains(&slot(&nodes[shard], key))).unwrap()
}

#[tokio::test]
async fn on_a_cluster_every_key_is_leased_stored_invalidated_and_cleared() {
    let (nodes, db) = (cluster(0).await, db().with_delay(ms(20)));
    let fleet: Vec<_> =
        (0..3).map(|seed| Instance::cold(clustered(&nodes[seed..]), &db, MINUTE, |tier| tier)).collect();
    join_all(fleet.iter().map(|instance| burst(&instance.local, 0..300))).await;
    assert_eq!(db.calls(), 300);
    db.insert(7, "v2".into());
    fleet[0].items.invalidate(&7).await.unwrap();
    until(async || fleet[1].get_local(7).await == "v2").await;
    fleet[2].items.clear().await.unwrap();
    assert_eq!(nodes.iter().map(|node| node.run::<u64>("DBSIZE")).sum::<u64>(), 1);

    let texts = Keyspace::<String, String>::new("{texts}");
    let echo = Origin::new(|key: &String| Some(key.clone()));
    let levee = Levee::new(&texts, RedisCacheLayer::new(&texts, &fleet[0].store, MINUTE).layer(echo));
    for key in ["", "{", "{}", "{a}b", "a b\r\nFLUSHALL", "日本"] {
        levee.get(key.to_owned()).await.unwrap();
        let hit = levee.get(key.to_owned()).await.unwrap();
        assert_eq!((hit.as_str(), Cached::source(&hit)), (key, Source::Redis));
        texts.invalidate(key).await.unwrap();
    }
    assert!(complaint(store(nodes[0].url())).await.contains("RedisStore::cluster"));
}

#[tokio::test]
async fn a_slot_is_followed_while_it_moves() {
    let (nodes, db) = (cluster(0).await, db());
    let a = Instance::new(clustered(&nodes), &db).await;
    let key = key_on(&nodes, 0);
    let (slot, from, to) = (slot(&nodes[0], key), &nodes[0], &nodes[1]);
    a.get(key).await;
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    from.run::<()>(&format!("MIGRATE 127.0.0.1 {} items:{key} 0 5000", to.port));
    assert_eq!(a.source(key).await, Source::Redis);
    a.items.invalidate(&key).await.unwrap();
    assert_eq!([a.source(key).await, a.source(key).await], [Source::Origin, Source::Redis]);
    for node in [to, from] {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
    }
    assert_eq!((a.source(key).await, a.store.stats().errors), (Source::Redis, 0));
}

#[tokio::test]
async fn a_clear_reaches_a_key_that_is_on_its_way_to_a_new_shard() {
    let (nodes, db) = (cluster(0).await, db());
    let (from, to) = (&nodes[0], &nodes[2]);
    // Like a shard that has just been added, it has no slots.
    let (first, last) = SLOTS[2];
    nodes.iter().for_each(|node| node.run(&format!("CLUSTER DELSLOTSRANGE {first} {last}")));
    nodes[1].run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
    until(async || from.run::<String>("CLUSTER NODES").contains(&format!("{}-{last}", SLOTS[1].0))).await;
    let (a, key) = (Instance::new(clustered(&nodes[..1]), &db).await, key_on(&nodes, 0));
    let slot = slot(from, key);
    a.get(key).await;
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    from.run::<()>(&format!("MIGRATE 127.0.0.1 {} items:{key} 0 5000", to.port));

    db.insert(key, "v2".into());
    let _ = a.items.clear().await;
    assert_eq!(a.get(key).await, "v2");
    for node in [to, from, &nodes[1]] {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
    }
    a.stored(key).await;
    assert_eq!(a.get(key).await, "v2");
}

#[tokio::test]
async fn a_sick_shard_stalls_no_other_and_its_replica_takes_over() {
    let (mut nodes, db) = (cluster(1).await, db());
    let a = Instance::new(clustered(slice::from_ref(&nodes[0])).budget(ms(500)), &db).await;
    let (sick, well) = (key_on(&nodes, 0), key_on(&nodes, 1));
    join_all([sick, well].map(|key| a.stored(key))).await;
    nodes[0].freeze();
    let mut stuck = Box::pin(a.source(sick));
    tokio::select! {
        biased;
        _ = &mut stuck => panic!("the healthy shard answered last"),
        source = a.source(well) => assert_eq!(source, Source::Redis),
    }
    assert_eq!(stuck.await, Source::Origin);
    nodes[0].kill();
    db.insert(sick, "v2".into());
    assert!(a.items.invalidate(&sick).await.is_err());
    assert_eq!(a.source(well).await, Source::Redis);
    a.stored(sick).await;
    assert_eq!(a.get(sick).await, "v2");
    a.healthy().await;
}

#[tokio::test]
async fn a_shard_that_is_restored_from_a_snapshot_serves_nothing_that_was_invalidated() {
    restore_a_shard("").await;
}

#[tokio::test]
async fn a_shard_that_may_not_be_asked_whether_it_restarted_is_taken_to_have() {
    restore_a_shard("user app on >secret ~* +@all -info").await;
}

async fn restore_a_shard(user: &str) {
    let (mut nodes, db) = (cluster_with(0, user).await, db());
    let login = if user.is_empty() { "//" } else { "//app:secret@" };
    let store = RedisStore::cluster([nodes[0].url().replace("//", login)]).unwrap().budget(GENEROUS);
    let shard = nodes.iter().position(|node| node.try_run::<()>(&format!("EXISTS {STREAM}")).is_err()).unwrap();
    let (a, key) = (Instance::new(store, &db).await, key_on(&nodes, shard));
    a.get(key).await;
    nodes[shard].run::<()>("SAVE");
    db.insert(key, "v2".into());
    Instance::new(clustered(&nodes), &db).await.items.invalidate(&key).await.unwrap();
    nodes[shard].restart();
    a.stored(key).await;
    assert_eq!(a.get(key).await, "v2");
}
