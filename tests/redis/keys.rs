//! The names of keys in Redis, pinned to `docs/stored-format.md`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use tower::Layer;
use tower_levee::redis::RedisCacheLayer;
use tower_levee::testing::{Origin, burst};
use tower_levee::{Key, Keyspace, Levee};

use crate::support::*;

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

/// Reads each key twice, checks that it gets its own value, and gives the names in Redis in order.
async fn names<K: Key + Serialize + DeserializeOwned + Debug>(keys: &[K]) -> Vec<String> {
    let (server, items) = (Server::start(), Keyspace::<K, String>::new("items"));
    let tier = RedisCacheLayer::new(&items, &store(server.url()), MINUTE);
    let levee = Levee::new(&items, tier.layer(Origin::new(|key| Some(format!("{key:?}")))));
    for key in keys.iter().chain(keys) {
        assert_eq!(*levee.get(key.clone()).await.unwrap(), format!("{key:?}"));
    }
    let mut names: Vec<String> = server.run("KEYS items:*");
    names.sort();
    let (stored, stats) = (names.len() as u64, tier.stats());
    assert_eq!((stats.hits, stats.unstorable), (stored, 2 * (keys.len() as u64 - stored)));
    items.invalidate(&keys[0]).await.unwrap();
    assert_eq!(server.run::<Vec<String>>("KEYS items:*").len(), names.len() - 1);
    names
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
enum Id {
    Number(u64),
    Text(String),
    Owner { owner: u64 },
    Alias(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Day(String);

impl TryFrom<String> for Day {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.len() == 10 { Ok(Self(text)) } else { Err("not a day") }
    }
}

fn day() -> Day {
    Day("2024-02-29".into())
}

/// An alias is written just like a text, so it is served without Redis.
fn ids() -> [Id; 4] {
    [Id::Number(5), Id::Text("5".into()), Id::Owner { owner: 5 }, Id::Alias("5".into())]
}

#[tokio::test]
async fn keys_with_an_untagged_enum_keep_their_own_values() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    enum Nested {
        One { tenant: uuid::Uuid, id: Option<Id> },
    }
    assert_eq!(names(&ids().map(|id| Nested::One { tenant: uuid::Uuid::nil(), id: Some(id) })).await.len(), 3);
    let ids = [Id::Number(5), Id::Alias("5".into())];
    assert_eq!(names(&ids.clone().map(|id| (day(), id))).await, ["items:2024-02-29:5"]);
    assert_eq!(names(&ids.map(|id| BTreeMap::from([(1, (day(), vec![id]))]))).await, ["items:[1:2024-02-29:[5,],]"]);
}

#[tokio::test]
async fn keys_that_share_a_name_keep_their_own_values_and_absences() {
    let (server, items) = (Server::start(), Keyspace::<(Day, Id), String>::new("items"));
    let find = |id: &Id| (*id != Id::Text("5".into())).then(|| format!("{id:?}"));
    let tier = RedisCacheLayer::new(&items, &store(server.url()), MINUTE);
    let levee = Levee::new(&items, tier.layer(Origin::new(move |(_, id): &(Day, Id)| find(id))));
    for id in ids().iter().chain(&ids()).flat_map(|id| [id; 2]) {
        assert_eq!(levee.get_optional((day(), id.clone())).await.unwrap().as_deref(), find(id).as_ref());
    }
    assert_eq!((server.run::<Vec<String>>("KEYS items:*").len(), tier.stats().hits), (1, 6));
}

#[tokio::test]
async fn an_entry_without_its_keys_mark_is_a_hit() {
    let (server, origin) = (Server::start(), Origin::new(|_| Some(2u8)));
    let plain = Keyspace::<(Day, u64), u8>::new("items");
    let tier = RedisCacheLayer::new(&plain, &store(server.url()), MINUTE);
    Levee::new(&plain, tier.layer(Origin::new(|_| Some(1u8)))).get((day(), 5)).await.unwrap();

    let marked = Keyspace::<(Day, Id), u8>::new("items");
    let tier = RedisCacheLayer::new(&marked, &store(server.url()), MINUTE);
    assert_eq!(*Levee::new(&marked, tier.layer(origin)).get((day(), Id::Number(5))).await.unwrap(), 1);
}

#[tokio::test]
async fn keys_that_differ_in_a_skipped_field_keep_their_own_values() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Scoped {
        id: u64,
        #[serde(skip)]
        tenant: u8,
    }
    assert_eq!(names(&[0, 1, 2].map(|tenant| Scoped { id: 5, tenant })).await, ["items:5"]);
}

/// Instances of two releases share invalidations only while these hold.
#[tokio::test]
async fn names_stay_the_same() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Empty {}
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    enum Shape {
        Bare(),
        Wrapped(Empty),
        Pair((), i128),
        Sparse {
            #[serde(skip_serializing_if = "Option::is_none")]
            first: Option<u8>,
            #[serde(default, skip_serializing_if = "String::is_empty")]
            second: String,
            third: Option<Option<u8>>,
        },
    }
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    #[serde(tag = "type", content = "data")]
    enum Tagged {
        Item { id: u64 },
    }
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct OneWay {
        #[serde(rename(serialize = "number"))]
        id: u64,
    }
    /// Like the ids and dates of some crates, it takes any data where that is human-readable.
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
    struct Lenient(String);
    impl<'de> Deserialize<'de> for Lenient {
        fn deserialize<D: Deserializer<'de>>(data: D) -> Result<Self, D::Error> {
            if !data.is_human_readable() {
                return String::deserialize(data).map(Self);
            }
            Ok(Self(serde_json::Value::deserialize(data)?.as_str().unwrap_or_default().into()))
        }
    }

    let sparse = Shape::Sparse { first: None, second: String::new(), third: Some(None) };
    assert_eq!(
        names(&[Shape::Bare(), Shape::Wrapped(Empty {}), Shape::Pair((), -1), sparse]).await,
        ["items:Bare", "items:Pair::-1", "items:Sparse:~:~:+~", "items:Wrapped:"]
    );
    let parts = (day(), Lenient("a".into()), IpAddr::from([10, 0, 0, 1]), std::ffi::CString::from(c"é:"));
    assert_eq!(names(&[parts]).await, ["items:2024-02-29:a:10.0.0.1:%C3%A9%3A"]);
    assert_eq!(
        names(&ids()).await,
        ["items:5#6d7587b404753dca", "items:5#929e358d27ae3ee2", "items:5#ea93dc3eafd9b01e"]
    );
    assert_eq!(names(&[Tagged::Item { id: 7 }]).await, ["items:Item:7"]);
    assert_eq!(names(&[OneWay { id: 7 }]).await, ["items:7"]);
    // The type decides, so a key that lacks the untagged part has a fingerprint too.
    assert_eq!(names(&[None::<Id>]).await, ["items:~#05264b395baf644c"]);
}
