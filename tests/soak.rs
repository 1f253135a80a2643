//! Ten minutes and ten million distinct keys through the full stack while Redis flaps.
#![cfg(all(feature = "redis", unix))]

#[path = "simulation/fleet/proxy.rs"]
mod proxy;
#[allow(dead_code, reason = "the Redis tests use the rest")]
#[path = "redis/support/server.rs"]
mod server;

use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, future, io, thread};

use futures::{FutureExt, stream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep_until};
use tower::ServiceBuilder;
use tower_levee::hot_keys::HotKeysLayer;
use tower_levee::redis::{RedisCacheLayer, RedisStore};
use tower_levee::{
    BloomGuardLayer, CircuitBreakerLayer, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer, lookup_fn,
};

use self::proxy::{Condition, Proxy};
use self::server::Server;

/// Ten million keys take ten minutes, or longer if the machine cannot keep up.
const PACE: Duration = Duration::from_micros(60);
const CALLERS: usize = 500;
const HOT_KEYS: u64 = 100;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
struct Sample {
    keys: u64,
    resident_kib: u64,
    tasks: u64,
}

#[test]
#[ignore = "takes ten minutes; run scripts/soak"]
fn memory_and_tasks_stay_flat() {
    let keys = env::var("LEVEE_SOAK_KEYS").map_or(10_000_000, |keys| keys.parse().expect("a number of keys"));
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let mut server = Server::start();
    let proxy = Proxy::start(&server);
    let next_key = Arc::new(AtomicU64::new(0));
    let instances = [(); 2].map(|()| Instance::new(&proxy, next_key.clone()));

    let began = Instant::now();
    let caller = |n: usize| runtime.spawn(call(instances[n % 2].levee.clone(), next_key.clone(), keys, began));
    let callers: Vec<_> = (0..CALLERS).map(caller).collect();
    let mut samples = Vec::new();
    while !callers.iter().all(|caller| caller.is_finished()) {
        flap(samples.len(), &mut server, &proxy);
        thread::sleep(SECOND);
        samples.push(sample(&runtime, next_key.load(Relaxed).min(keys)));
    }
    callers.into_iter().for_each(|caller| runtime.block_on(caller).unwrap());
    println!("{keys} keys in {:.0?}", began.elapsed());

    println!("| Keys | Peak memory (MiB) | Peak tasks |\n|---|---|---|");
    let peak = |from: u64, to: u64, of: fn(&Sample) -> u64| {
        let span = samples.iter().filter(|sample| (keys * from / 10..=keys * to / 10).contains(&sample.keys));
        span.map(of).max().expect("a tenth of the keys takes over a second")
    };
    let [memory, tasks]: [fn(&Sample) -> u64; 2] = [|it| it.resident_kib, |it| it.tasks];
    for tenth in 0..10 {
        let [memory, tasks] = [memory, tasks].map(|of| peak(tenth, tenth + 1, of));
        println!("| to {} | {:.1} | {tasks} |", keys * (tenth + 1) / 10, memory as f64 / 1024.0);
    }
    for Instance { store, redis, .. } in &instances {
        let (store, redis) = (store.stats(), redis.stats());
        println!("{store:?}\n{redis:?}");
        assert!(store.reconnects > 0 && store.invalidations_received > 0 && redis.unleased_loads > 0);
        assert!(redis.leased_loads > keys / 20, "Redis was hardly used");
    }
    // Over the second half, a leak of one byte a key would fail this.
    assert!(peak(5, 10, memory) <= peak(0, 5, memory) + 4 * 1024, "memory grows");
    assert!(peak(5, 10, tasks) <= peak(0, 5, tasks) + CALLERS as u64, "the task count grows");

    proxy.set(Condition::Clear);
    drop(instances);
    let have_ended = (0..60).any(|_| {
        thread::sleep(SECOND);
        runtime.metrics().num_alive_tasks() == 0
    });
    assert!(have_ended, "tasks outlive the last handle");
}

struct Instance {
    levee: Levee<u64, String>,
    store: RedisStore,
    redis: RedisCacheLayer<u64, String>,
}

impl Instance {
    fn new(proxy: &Proxy, next_key: Arc<AtomicU64>) -> Self {
        let rows = Keyspace::new("rows").load_timeout(SECOND);
        let store = RedisStore::open(&proxy.url).unwrap();
        let redis = RedisCacheLayer::new(&rows, &store, 5 * SECOND);
        // The table is a window that moves with the load, and is rescanned before the load leaves it.
        let scan = move || {
            let first = next_key.load(Relaxed);
            stream::iter((0..HOT_KEYS).chain(first.saturating_sub(10_000)..first + 600_000).map(Ok::<_, io::Error>))
        };
        let stack = ServiceBuilder::new()
            .layer(HotKeysLayer::per_second(&rows, 20))
            .layer(BloomGuardLayer::new(&rows, 700_000, scan).rescan_every(20 * SECOND).max_scan_lag(SECOND))
            .layer(LocalHotCacheLayer::new(&rows, 3 * SECOND).stale_if_error(3 * SECOND))
            .layer(redis.clone())
            .layer(CircuitBreakerLayer::new())
            .layer(OriginRateLimitLayer::per_second(20_000).max_in_flight(100))
            .service(lookup_fn(find));
        Self { levee: Levee::new(&rows, stack), store, redis }
    }
}

async fn find(key: u64) -> io::Result<Option<String>> {
    tokio::task::yield_now().await;
    match key % 20_000 {
        1_000 => future::pending().await,
        2_000 => std::panic::resume_unwind(Box::new("as planned")),
        3_000..3_002 => Err(io::Error::other("as planned")),
        _ => Ok((!key.is_multiple_of(7)).then(|| format!("{key:0100}"))),
    }
}

async fn call(levee: Levee<u64, String>, next_key: Arc<AtomicU64>, keys: u64, began: Instant) {
    while let key = next_key.fetch_add(1, Relaxed)
        && key < keys
    {
        sleep_until(began + PACE.mul_f64(key as f64 + 1.0)).await;
        if key % 50 == 0 {
            // This caller leaves without its answer.
            levee.get(key).now_or_never();
        } else if let Ok(row) = levee.get(key).await {
            assert_eq!(row.parse(), Ok(key));
        }
        match key % 101 {
            0 => drop(levee.keyspace().invalidate(&key)),
            1..20 => drop(levee.get(key / 101 % HOT_KEYS).await),
            _ => {}
        }
    }
}

/// Three bad seconds in every ten, each time of another kind.
fn flap(second: usize, server: &mut Server, proxy: &Proxy) {
    use Condition::*;
    let slow = Duration::from_millis(200);
    let troubles = [Cut, DropsReplies, DelaysRequests(slow), DropsRequests, DelaysReplies(slow)];
    match (second % 10, troubles.get(second / 10 % (troubles.len() + 1))) {
        (7, Some(&trouble)) => proxy.set(trouble),
        (7, None) => server.restart(),
        (0, _) => proxy.set(Clear),
        _ => {}
    }
}

fn sample(runtime: &Runtime, keys: u64) -> Sample {
    let ps = Command::new("ps").args(["-o", "rss=", "-p", &process::id().to_string()]).output().unwrap();
    let resident_kib = String::from_utf8_lossy(&ps.stdout).trim().parse().unwrap();
    Sample { keys, resident_kib, tasks: runtime.metrics().num_alive_tasks() as u64 }
}
