//! Flights, the fence and invalidation.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use shuttle::future::{block_on, yield_now};
use shuttle::sync::atomic::{AtomicU64, Ordering::SeqCst};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt, service_fn};

use super::{advance, crowd, explore, join};
use crate::{Cached, Error, ErrorKind, Keyspace, LocalHotCacheLayer, SingleflightLayer};

const KEY: u64 = 7;
const TTL: Duration = Duration::from_secs(60);
/// The version of a row that does not exist yet.
const ABSENT: u64 = 0;

#[derive(Clone, Copy, Debug)]
enum Shape {
    Singleflight,
    Cache,
    CacheOverSingleflight,
    TwoCaches,
}

const CACHES: [Shape; 3] = [Shape::Cache, Shape::CacheOverSingleflight, Shape::TwoCaches];

/// One row, whose value is its version, behind a stack.
#[derive(Clone)]
struct World {
    keyspace: Keyspace<u64, u64>,
    stack: BoxCloneSyncService<u64, Cached<u64>, Error>,
    version: Arc<AtomicU64>,
    /// The latest version whose invalidation has returned.
    settled: Arc<AtomicU64>,
    loads: Arc<AtomicU64>,
}

impl World {
    fn new(shape: Shape, first_version: u64) -> Self {
        let keyspace = Keyspace::new("rows");
        let [version, settled, loads] = [first_version, first_version, 0].map(|n| Arc::new(AtomicU64::new(n)));
        let counters = (version.clone(), loads.clone());
        let origin = service_fn(move |_: u64| {
            let (version, loads) = counters.clone();
            async move {
                let nth = loads.fetch_add(1, SeqCst);
                let version = version.load(SeqCst);
                // Loads take turns to move to a task of their own, and to end on their caller's.
                if nth % 2 == first_version % 2 {
                    yield_now().await;
                }
                if version == ABSENT { Err(Error::not_found()) } else { Ok(version) }
            }
        });
        let cache = || LocalHotCacheLayer::new(&keyspace, TTL).stale_while_revalidate(TTL).not_found_ttl(TTL);
        let (singleflight, stack) = (SingleflightLayer::new(&keyspace), ServiceBuilder::new());
        let stack = match shape {
            Shape::Singleflight => BoxCloneSyncService::new(stack.layer(singleflight).service(origin)),
            Shape::Cache => BoxCloneSyncService::new(stack.layer(cache()).service(origin)),
            Shape::CacheOverSingleflight => {
                BoxCloneSyncService::new(stack.layer(cache()).layer(singleflight).service(origin))
            }
            Shape::TwoCaches => BoxCloneSyncService::new(stack.layer(cache()).layer(cache()).service(origin)),
        };
        Self { keyspace, stack, version, settled, loads }
    }

    /// Reads the row, and checks that no invalidation was lost.
    fn read(&self) {
        let settled = self.settled.load(SeqCst);
        let version = match block_on(self.stack.clone().oneshot(KEY)) {
            Ok(version) => *version,
            Err(error) if error.kind() == ErrorKind::NotFound => ABSENT,
            Err(error) => panic!("{error}"),
        };
        assert!(version >= settled, "no lost invalidation: got version {version} after {settled} had settled");
    }

    /// Has two readers race with a writer.
    fn race(&self, invalidate: fn(&Keyspace<u64, u64>)) {
        let world = self.clone();
        let readers = crowd(2, move || (0..2).for_each(|_| world.read()));
        let version = self.version.fetch_add(1, SeqCst) + 1;
        invalidate(&self.keyspace);
        self.settled.store(version, SeqCst);
        self.read();
        join(readers);
        self.read();
    }

    fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }
}

fn invalidate(keyspace: &Keyspace<u64, u64>) {
    keyspace.invalidate(&KEY);
}

#[test]
fn a_load_never_outlives_an_invalidation() {
    for shape in CACHES.into_iter().chain([Shape::Singleflight]) {
        for first_version in [ABSENT, 1] {
            explore(move || World::new(shape, first_version).race(invalidate));
        }
    }
}

#[test]
fn a_load_never_outlives_a_clear() {
    explore(|| World::new(Shape::TwoCaches, 1).race(|keyspace| _ = keyspace.clear()));
}

#[test]
fn a_stored_value_never_moves_up_past_an_invalidation() {
    explore(|| {
        let world = World::new(Shape::TwoCaches, 1);
        world.read();
        world.race(invalidate);
    });
}

#[test]
fn a_refresh_never_outlives_an_invalidation() {
    for shape in CACHES {
        explore(move || {
            let world = World::new(shape, 1);
            world.read();
            advance(TTL);
            world.race(invalidate);
        });
    }
}

#[test]
fn concurrent_misses_make_one_load() {
    for shape in CACHES {
        for first_version in [ABSENT, 1] {
            explore(move || {
                let world = World::new(shape, first_version);
                let reader = world.clone();
                join(crowd(3, move || reader.read()));
                assert_eq!(world.loads(), 1, "one load");
            });
        }
    }
}

#[test]
fn concurrent_stale_reads_make_one_refresh() {
    explore(|| {
        let world = World::new(Shape::Cache, 1);
        world.read();
        advance(TTL);
        let reader = world.clone();
        join(crowd(3, move || reader.read()));
        while block_on(world.stack.clone().oneshot(KEY)).unwrap().is_stale() {
            shuttle::thread::yield_now();
        }
        assert_eq!(world.loads(), 2, "one load");
    });
}

#[test]
fn a_leader_that_leaves_strands_nobody() {
    explore(|| {
        let world = World::new(Shape::CacheOverSingleflight, 2);
        let reader = world.clone();
        let readers = crowd(2, move || reader.read());
        world.stack.clone().oneshot(KEY).now_or_never();
        join(readers);
        assert_eq!(world.loads(), 1, "one load");
    });
}
