//! The stored format, pinned to the vectors in `docs/stored-format.md`, and values of every size.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower::{BoxError, Layer};
use tower_levee::redis::{Codec, MessagePack, RedisCacheLayer};
use tower_levee::testing::burst;
use tower_levee::{Cached, ErrorKind, Keyspace, Levee, Source};

use crate::support::*;

fn vector(name: &str) -> Vec<u8> {
    let hex = SPECIFICATION.lines().find_map(|line| line.strip_prefix(&format!("{name}:"))).unwrap().replace(' ', "");
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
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

#[tokio::test]
async fn a_value_comes_back_as_the_origin_gave_it_or_is_not_stored() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Cents(u64);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Amount {
        Small(u8),
        Large(u64),
        Price(Cents),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Total {
        #[serde(skip_deserializing)]
        sum: u32,
    }
    async fn is_stored<V>(server: &Server, value: V) -> bool
    where
        V: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned + 'static,
    {
        let (levee, key) = (levee(&store(server.url()), value.clone()), fastrand::u64(..));
        levee.get(key).await.unwrap();
        let again = levee.get(key).await.unwrap();
        assert_eq!(*again, value);
        Cached::source(&again) == Source::Redis
    }
    let server = Server::start();
    macro_rules! assert_stored {
        ($expected:literal: $($value:expr),*) => {
            $(assert_eq!(is_stored(&server, $value).await, $expected, "{}", stringify!($value));)*
        };
    }
    assert_stored!(false: Some(None::<u8>), Some(()), vec![(1, Some(serde_json::Value::Null))]);
    assert_stored!(false: Amount::Large(5), Amount::Price(Cents(500)), Total { sum: 3 });
    assert_stored!(true: Some(Some(1)), None::<Option<u8>>, Amount::Small(5), Amount::Large(500), Total { sum: 0 });
    // These come back in another order.
    assert_stored!(true: (0..99).collect::<HashSet<_>>(), (0..99).zip(1..).collect::<HashMap<_, _>>());
    assert_stored!(true: serde_json::json!({"a": [null, 1, -1, 0.5, "b"]}), (u128::MAX, 0.1f32, 'é'));
}
