//! Servers, a faulty network, and application instances.

mod proxy;
mod server;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_levee::redis::{RedisCacheLayer, RedisStore};
use tower_levee::testing::Origin;
use tower_levee::{Cached, Key, Keyspace, Levee, LocalHotCacheLayer, Source};

pub use self::proxy::Proxy;
pub use self::server::Server;

pub const MINUTE: Duration = Duration::from_secs(60);
/// For tests that are not about the budget: a loaded machine must not look like a sick Redis.
pub const GENEROUS: Duration = Duration::from_secs(5);
pub const STREAM: &str = "{levee}:items";
pub const SPECIFICATION: &str = include_str!("../../../docs/stored-format.md");

pub type Db = Origin<u64, String>;
pub type Tier = RedisCacheLayer<u64, String>;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Every key holds `v1`.
pub fn db() -> Db {
    Origin::new(|_| Some("v1".to_owned()))
}

pub fn store(url: String) -> RedisStore {
    RedisStore::open(url).unwrap().budget(GENEROUS)
}

/// Redis over an origin in which every key holds `value`.
pub fn levee<K, V>(store: &RedisStore, value: V) -> Levee<K, V>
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

#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let (place, deadline) = (std::panic::Location::caller(), Instant::now() + MINUTE / 2);
    async move {
        while !condition().await {
            assert!(Instant::now() < deadline, "the condition at {place} never held");
            sleep(ms(5)).await;
        }
    }
}

/// One process of a fleet. It shares nothing with the others but Redis and the origin.
pub struct Instance {
    pub store: RedisStore,
    pub items: Keyspace<u64, String>,
    pub tier: Tier,
    /// Redis over the origin.
    pub shared: Levee<u64, String>,
    /// A local cache over those.
    pub local: Levee<u64, String>,
}

impl Instance {
    pub async fn new(store: RedisStore, db: &Db) -> Self {
        Self::with(store, db, MINUTE * 10, |tier| tier).await
    }

    /// Waits until it is connected.
    pub async fn with(store: RedisStore, db: &Db, ttl: Duration, adjust: impl FnOnce(Tier) -> Tier) -> Self {
        let instance = Self::cold(store, db, ttl, adjust);
        instance.healthy().await;
        instance
    }

    pub fn cold(store: RedisStore, db: &Db, ttl: Duration, adjust: impl FnOnce(Tier) -> Tier) -> Self {
        let items = Keyspace::new("items").load_timeout(MINUTE);
        let tier = adjust(RedisCacheLayer::new(&items, &store, ttl).lease(MINUTE).jitter(0.0).refresh_ahead(0.0));
        let shared = Levee::new(&items, tier.layer(db.clone()));
        let local = Levee::new(&items, LocalHotCacheLayer::new(&items, MINUTE * 10).layer(tier.layer(db.clone())));
        Self { store, items, tier, shared, local }
    }

    pub async fn healthy(&self) {
        until(async || {
            let answers = self.store.ping().await.is_ok();
            let stats = self.store.stats();
            answers
                && stats.stream_is_current
                && stats.state == Default::default()
                && stats.unconfirmed_invalidations == 0
        })
        .await;
    }

    /// Reads through Redis, past the local cache.
    pub async fn get(&self, key: u64) -> String {
        self.shared.get(key).await.unwrap().to_string()
    }

    pub async fn get_local(&self, key: u64) -> String {
        self.local.get(key).await.unwrap().to_string()
    }

    pub async fn source(&self, key: u64) -> Source {
        Cached::source(&self.shared.get(key).await.unwrap())
    }

    /// Reads until Redis answers.
    pub async fn stored(&self, key: u64) {
        until(async || self.source(key).await == Source::Redis).await;
    }
}
