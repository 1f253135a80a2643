//! The stack that every instance of a fleet runs.

use std::time::Duration;

use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_levee::redis::{RedisCacheLayer, RedisStore};
use tower_levee::{BloomGuardLayer, Cached, Error, Keyspace, Levee, optional_cache};

use super::proxy::Proxy;
use super::server::Server;
use crate::database::Database;
use crate::history::{Key, Row};
use crate::seeds::Dice;
use crate::stack::{Cache, Erased, Limiter};

pub const INSTANCES: usize = 3;
/// Outlasts a history, so that no expiry can hide a lost invalidation.
const LONG: Duration = Duration::from_secs(600);
/// Too long for a busy machine to use up.
const AMPLE: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Plan {
    /// Whether Redis and the way to it stay well.
    pub healthy: bool,
    pub bloom: bool,
    pub local: Option<Cache>,
    pub ttl: Duration,
    pub not_found_ttl: Duration,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    refresh_ahead: f64,
    lease: Duration,
    stream_capacity: u32,
    pub limiter: Limiter,
}

impl Plan {
    pub fn random(dice: &mut Dice) -> Self {
        let (healthy, short) = (dice.percent(25), dice.percent(30));
        let ttl = if short && !healthy { Duration::from_millis(150) } else { LONG };
        let local = Cache { ttl: LONG, not_found_ttl: LONG, failure_ttl: Duration::ZERO, ..Cache::random(dice) };
        Self {
            healthy,
            bloom: dice.percent(40),
            local: dice.percent(75).then_some(local),
            ttl,
            not_found_ttl: ttl,
            stale_while_revalidate: dice.millis(&[0, 200]),
            stale_if_error: dice.millis(&[0, 400]),
            refresh_ahead: dice.pick(&[0.0, 0.5]),
            lease: if healthy { AMPLE } else { dice.millis(&[100, 2_000]) },
            stream_capacity: if healthy { 1_000 } else { dice.pick(&[2, 1_000]) },
            limiter: Limiter { per_second: dice.pick(&[50, 500]), ..Limiter::random(dice) },
        }
    }

    fn redis(&self, keyspace: &Keyspace<Key, Row>, store: &RedisStore) -> RedisCacheLayer<Key, Row> {
        RedisCacheLayer::new(keyspace, store, self.ttl)
            .not_found_ttl(self.not_found_ttl)
            .stale_while_revalidate(self.stale_while_revalidate)
            .stale_if_error(self.stale_if_error)
            .refresh_ahead(self.refresh_ahead)
            .refresh_backoff(Duration::from_millis(50))
            .lease(self.lease)
    }
}

/// Shares nothing with the others but Redis and the database.
pub struct Instance {
    pub levee: Levee<Key, Row>,
    pub store: RedisStore,
}

impl Instance {
    pub fn start(number: usize, plan: &Plan, proxy: &Proxy, database: &Database) -> Self {
        let [budget, timeout] =
            [50, 500].map(|millis| if plan.healthy { AMPLE } else { Duration::from_millis(millis) });
        let keyspace = Keyspace::new("rows").load_timeout(timeout);
        let store = RedisStore::open(&proxy.url).unwrap().budget(budget).stream_capacity(plan.stream_capacity);
        let store = store.ramp(Duration::from_millis(if plan.healthy { 0 } else { 100 }));
        let stack = ServiceBuilder::new()
            .layer(optional_cache(&keyspace, plan.local.map(|cache| cache.layer(&keyspace))))
            .layer(plan.redis(&keyspace, &store))
            .layer(plan.limiter.layer())
            .service(database.by_key(number));
        let mut stack = Erased::new(stack.map_err(Error::new));
        if plan.bloom {
            let database = database.clone();
            // With no self-check, only the stream can tell it of another instance's row.
            let guard = BloomGuardLayer::new(&keyspace, 16, move || database.scan(number, true)).verify_per_second(0);
            stack = Erased::new(guard.layer(stack));
        }
        Self { levee: Levee::new(&keyspace, stack), store }
    }
}

/// Shows what Redis holds to a process that has just started and has no origin.
pub struct Witness {
    store: RedisStore,
    _proxy: Proxy,
}

impl Witness {
    pub fn start(server: &Server) -> Self {
        let proxy = Proxy::start(server);
        Self { store: RedisStore::open(&proxy.url).unwrap(), _proxy: proxy }
    }

    pub fn get(&self, plan: &Plan, key: Key) -> impl Future<Output = Result<Cached<Row>, Error>> + use<> {
        let keyspace = Keyspace::new("rows").load_timeout(Duration::from_millis(500));
        let origin = service_fn(async |_| Err::<Row, _>(Error::new("a witness has no origin")));
        Levee::new(&keyspace, plan.redis(&keyspace, &self.store).layer(origin)).get(key)
    }
}
