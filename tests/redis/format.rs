//! The stored format, pinned to the vectors in `docs/stored-format.md`, and values of every size.

use std::collections::{BTreeMap, HashSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower::{BoxError, Layer};
use tower_levee::redis::{Codec, MessagePack, RedisCacheLayer, RedisStore};
use tower_levee::testing::{Origin, burst};
use tower_levee::{Cached, ErrorKind, Key, Keyspace, Levee, Source};

use crate::support::*;

const SPECIFICATION: &str = include_str!("../../docs/stored-format.md");

fn vector(name: &str) -> Vec<u8> {
    let hex = SPECIFICATION.lines().find_map(|line| line.strip_prefix(&format!("{name}:"))).unwrap().replace(' ', "");
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn levee<K, V>(store: &RedisStore, value: V) -> Levee<K, V>
where
    K: Key + Serialize + DeserializeOwned,
    V: Clone + Send + Sync + Serialize + DeserializeOwned + 'static,
{
    let items = Keyspace::new("items");
    Levee::new(
        &items,
        RedisCacheLayer::new(&items, store, MINUTE * 10).lease(MINUTE).layer(Origin::new(move |_| Some(value.clone()))),
    )
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Page {
    tenant: String,
    number: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Owner {
    Nobody,
    User(u64),
}

#[tokio::test]
async fn keys_are_readable() {
    let server = Server::start();
    let store = store(server.url());
    macro_rules! assert_named {
        ($($key:expr => $name:literal,)*) => {$(
            levee(&store, ()).get($key).await.unwrap();
            assert!(server.has($name) && SPECIFICATION.contains(concat!("`", $name, "`")), $name);
        )*};
    }
    assert_named! {
        42u64 => "items:42",
        "café/a:b 50%".to_owned() => "items:café/a%3Ab%2050%25",
        uuid::Uuid::from_u128(1) => "items:00000000-0000-0000-0000-000000000001",
        ("berlin".to_owned(), -7) => "items:berlin:-7",
        Page { tenant: "acme".into(), number: Some(2) } => "items:acme:+2",
        Page { tenant: "acme".into(), number: None } => "items:acme:~",
        Owner::Nobody => "items:Nobody",
        Owner::User(9) => "items:User:9",
        vec![1, 2] => "items:[1,2,]",
        BTreeMap::from([('a', true)]) => "items:[a:true,]",
    }
}

#[tokio::test]
async fn no_two_keys_are_alike() {
    let (server, mut random) = (Server::start(), fastrand::Rng::with_seed(7));
    let key = |_| {
        let (listed, present) = (random.usize(..3), random.bool());
        let mut text =
            || (0..random.usize(..3)).map(|_| char::from(random.choice(*b":,[]~+%3A").unwrap())).collect::<String>();
        (text(), present.then(&mut text), (0..listed).map(|_| text()).collect::<Vec<_>>())
    };
    let keys: HashSet<_> = (0..4_000).map(key).collect();
    burst(&levee(&store(server.url()), ()), keys.clone()).await;
    assert_eq!(server.run::<Vec<String>>("KEYS items:*").len(), keys.len());
}

#[tokio::test]
async fn keys_of_an_untagged_enum_keep_their_own_values() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Id {
        Number(u64),
        Text(String),
        Owner { owner: u64 },
        Alias(String),
    }
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    enum Nested {
        All,
        One { tenant: uuid::Uuid, id: Option<Id> },
    }
    async fn check<K: Key + Serialize + DeserializeOwned + std::fmt::Debug>(key: fn(Id) -> K) {
        let (server, items) = (Server::start(), Keyspace::<K, String>::new("items"));
        let tier = RedisCacheLayer::new(&items, &store(server.url()), MINUTE);
        let levee = Levee::new(&items, tier.layer(Origin::new(|key| Some(format!("{key:?}")))));
        let keys = [Id::Number(5), Id::Text("5".into()), Id::Owner { owner: 5 }, Id::Alias("5".into())].map(key);
        for key in keys.iter().chain(&keys) {
            assert_eq!(*levee.get(key.clone()).await.unwrap(), format!("{key:?}"));
        }
        // An alias is written just like a text, so it is served without Redis.
        assert_eq!((tier.stats().hits, tier.stats().unstorable), (3, 2));
        items.invalidate(&keys[0]).await.unwrap();
        assert_eq!(server.run::<Vec<String>>("KEYS items:*5#*").len(), 2);
    }
    check(|id| id).await;
    check(|id| Nested::One { tenant: uuid::Uuid::nil(), id: Some(id) }).await;
}

#[tokio::test]
async fn the_vectors_are_read_and_written() {
    let (server, db) = (Server::start(), Db::table([(11, "kettle".to_owned()), (12, "ha".repeat(20))]));
    let settings = |tier: Tier| tier.schema_version(7).compress_above(32).not_found_ttl(MINUTE);
    let a = Instance::with(store(server.url()), &db, MINUTE, settings).await;
    for (key, name) in (1..).zip(["value", "compressed", "absence"]) {
        let expected = vector(name);
        server.set(&format!("items:{key}"), &expected);
        let _ = a.shared.get(key + 10).await;
        let mut written: Vec<u8> = server.run(&format!("GET items:{}", key + 10));
        for time in [10..16, 22..34] {
            written[time.clone()].copy_from_slice(&expected[time]);
        }
        assert_eq!(written, expected, "{name}: {written:02x?}");
    }
    assert_eq!([a.get(1).await, a.get(2).await], ["kettle".to_owned(), "ha".repeat(20)]);
    assert_eq!((a.shared.get(3).await.unwrap_err().kind(), db.calls()), (ErrorKind::NotFound, 3));

    a.items.invalidate(&42).await.unwrap();
    let ((_, event),): ((String, BTreeMap<String, Vec<u8>>),) = server.run(&format!("XREVRANGE {STREAM} + - COUNT 1"));
    assert_eq!((&event["key"][..], &event["packed"][..], event["from"].len()), (&b"items:42"[..], &[0x2a][..], 16));
}

#[tokio::test]
async fn what_does_not_decode_is_a_counted_miss_and_is_replaced() {
    let (server, db) = (Server::start(), db());
    let a = Instance::with(store(server.url()), &db, MINUTE, |tier| tier.schema_version(7)).await;
    let (good, compressed) = (vector("value"), vector("compressed"));
    let changed = |bytes: &[u8], at: usize, byte| [&bytes[..at], &[byte], &bytes[at + 1..]].concat();
    let mut entries: Vec<_> = (0..good.len()).map(|length| good[..length].to_vec()).collect();
    // Another version, kind, schema and payload, and sizes of 4 GB and of too little.
    entries.extend([(1, 2), (17, 9), (21, 8), (48, b'x')].map(|(at, byte)| changed(&good, at, byte)));
    entries.extend([(34, 0xff), (37, 3)].map(|(at, byte)| changed(&compressed, at, byte)));
    for (key, entry) in (0..).zip(entries) {
        let counted = a.tier.stats().undecodable;
        server.set(&format!("items:{key}"), &entry);
        assert!(burst(&a.shared, [key; 10]).await.into_iter().all(|answer| *answer.unwrap() == "v1"));
        assert_eq!((a.source(key).await, db.calls_for(&key)), (Source::Redis, 1), "{entry:02x?}");
        assert!(a.tier.stats().undecodable > counted);
    }
    server.run::<()>("LPUSH items:999 foreign");
    assert_eq!(a.get(999).await, "v1");
}

#[tokio::test]
async fn a_changed_struct_is_never_misread() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Old {
        price: u32,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct New {
        weight: u32,
    }
    let server = Server::start();
    levee(&store(server.url()), Old { price: 1 }).get(1).await.unwrap();
    assert_eq!(levee(&store(server.url()), New { weight: 2 }).get(1).await.unwrap().weight, 2);
}

#[tokio::test]
async fn schema_versions_share_invalidations_and_not_values() {
    let (server, newer) = (Server::start(), Db::table([(1, "v2".to_owned())]));
    let a = Instance::new(store(server.url()), &db()).await;
    let b = Instance::with(store(server.url()), &newer, MINUTE, |tier| tier.schema_version(2)).await;
    assert_eq!([a.get(1).await, b.get_local(1).await, a.get(1).await], ["v1", "v2", "v1"]);
    newer.insert(1, "v3".into());
    a.items.invalidate(&1).await.unwrap();
    until(async || b.get_local(1).await == "v3").await;
}

#[tokio::test]
async fn a_codec_that_fails_or_panics_fails_no_read() {
    struct Picky;
    impl Codec<String> for Picky {
        fn encode(&self, value: &String) -> Result<Vec<u8>, BoxError> {
            if value == "1" { Err("no".into()) } else { Ok(value.clone().into()) }
        }

        fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
            if bytes == b"2" { std::panic::resume_unwind(Box::new(())) } else { Ok(str::from_utf8(bytes)?.into()) }
        }
    }
    let (server, items) = (Server::start(), Keyspace::new("items"));
    let tier = RedisCacheLayer::with_codec(&items, &store(server.url()), MINUTE, Picky);
    let levee = Levee::new(&items, tier.layer(Db::new(|key| Some(key.to_string()))));
    for key in [1, 2, 3, 1, 2, 3] {
        assert_eq!(*levee.get(key).await.unwrap(), key.to_string());
    }
    assert_eq!((tier.stats().hits, tier.stats().unstorable), (1, 2));
}

#[tokio::test]
async fn eight_megabytes_fit_and_are_not_sent_again_unchanged() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = (0..100_000).map(|_| random.alphanumeric()).collect::<String>().repeat(80);
    let (server, db) = (Server::start(), Db::table([(1, noise.clone()), (2, "a".repeat(8_000_000))]));
    let a =
        Instance::with(store(server.url()), &db, MINUTE * 10, |tier| tier.refresh_ahead(0.9999).lease(MINUTE)).await;
    a.get(1).await;
    a.get(2).await;
    assert!(server.run::<u64>("STRLEN items:1") > 8_000_000 && server.run::<u64>("STRLEN items:2") < 100_000);
    let received = || server.run::<redis::InfoDict>("INFO stats").get::<u64>("total_net_input_bytes").unwrap();
    let before = received();
    until(async || {
        let hit = a.shared.get(1).await.unwrap();
        assert!(*hit == noise && Cached::source(&hit) == Source::Redis);
        a.tier.stats().unchanged > 0
    })
    .await;
    assert!(received() - before < 1_000_000);
    assert!(a.get(2).await == "a".repeat(8_000_000));
}

#[tokio::test]
async fn a_key_or_a_value_past_its_limit_is_served_and_reported() {
    let (server, db) = (Server::start(), Db::table([(1, "a".repeat(2_000))]));
    let a = Instance::with(store(server.url()), &db, MINUTE, |tier| tier.max_value_size(1_000)).await;
    assert_eq!((a.get(1).await.len(), a.tier.stats().unstorable), (2_000, 1));
    let long = levee(&a.store, 5);
    assert_eq!(*long.get("k".repeat(10_000)).await.unwrap(), 5);
    long.keyspace().invalidate(&"k".repeat(10_000)).await.unwrap();
    until(async || server.run::<Vec<String>>("KEYS items:*").is_empty()).await;
}

#[test]
fn the_default_codec_reads_back_ids_and_addresses_that_serde_buffers() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Host {
        id: uuid::Uuid,
        address: std::net::IpAddr,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Host(Host),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flattened {
        #[serde(flatten)]
        host: Host,
    }

    let host = Host { id: uuid::Uuid::from_u128(1), address: [127, 0, 0, 1].into() };
    let value = (host.clone(), Tagged::Host(host.clone()), Flattened { host });
    let read: (Host, Tagged, Flattened) = MessagePack.decode(&MessagePack.encode(&value).unwrap()).unwrap();
    assert_eq!(read, value);
}
