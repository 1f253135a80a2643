//! Local hits and misses, through every interface, beside the fastest in-process caches.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use futures::FutureExt;
use futures::future::try_join_all;
use pingora_memory_cache::MemoryCache;
use tokio::runtime::{Handle, Runtime};
use tokio::task::yield_now;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_levee::{
    BloomGuardLayer, CircuitBreakerLayer, Key, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer,
    SingleflightLayer, lookup_fn,
};
use tower_levee_bench::{Race, nanos_each, now, on_threads, runtime, selected, wait, zipf};

const TTL: Duration = Duration::from_secs(3_600);
const READS: usize = 1_000_000;
const MISSES: u64 = 100_000;

type Value = [u64; 4];
const VALUE: Value = [7; 4];

fn found<K>(_: K) -> std::future::Ready<Result<Option<Value>, Infallible>> {
    ready(Ok(Some(VALUE)))
}

/// The peers take a borrowed key. A `Service` takes an owned one, so ours also pay for cloning it.
fn hits<K: Key>(key_type: &str, entries: usize, shapes: &[&str], key: fn(u64) -> K) {
    let job = |shape: &str, threads: usize| format!("hit, {key_type}, {entries} entries, {shape}, {threads} thread(s)");
    let cases = shapes.iter().flat_map(|shape| [(shape, 1), (shape, 2)]);
    let cases: Vec<_> = cases.filter(|(shape, threads)| selected(&job(shape, *threads))).collect();
    if cases.is_empty() {
        return;
    }
    let keys = move || (0..entries as u64).map(key);
    let keyspace = Keyspace::<K, Value>::new("bench");
    let local = LocalHotCacheLayer::new(&keyspace, TTL).capacity(2 * entries as u64);
    let service = local.layer(lookup_fn(found::<K>));
    let levee = Levee::new(&keyspace, service.clone());
    let bloom =
        BloomGuardLayer::new(&keyspace, entries as _, move || futures::stream::iter(keys().map(Ok::<_, Infallible>)));
    Handle::current().block_on(bloom.wait_until_built()).unwrap();
    let full_stack = ServiceBuilder::new()
        .layer(bloom)
        .layer(local.clone())
        .layer(SingleflightLayer::new(&keyspace))
        .layer(CircuitBreakerLayer::new())
        .layer(OriginRateLimitLayer::per_second(2_000))
        .service(lookup_fn(found::<K>));
    let full_stack = Levee::new(&keyspace, full_stack);
    let quick = quick_cache::sync::Cache::<K, (Arc<Value>, Instant)>::new(2 * entries);
    let pingora = MemoryCache::<K, Arc<Value>>::new(2 * entries);
    let moka = moka_sync(2 * entries as u64);
    // One cache at a time, so that none is scattered among the others in memory.
    keys().for_each(|key| drop(now(levee.get(key))));
    keys().for_each(|key| quick.insert(key, (Arc::new(VALUE), Instant::now() + TTL)));
    keys().for_each(|key| pingora.put(&key, Arc::new(VALUE), Some(TTL)));
    keys().for_each(|key| moka.insert(key, Arc::new(VALUE)));
    let unshared: HashMap<_, _, RandomState> = keys().map(|key| (key, Arc::new(VALUE))).collect();

    for (&shape, threads) in cases {
        let draw = |seed| zipf(if shape == "one hot key" { 1 } else { entries }, READS, seed);
        let reads: Vec<Vec<K>> = (0..threads).map(|seed| draw(seed as u64).into_iter().map(key).collect()).collect();
        let (mut called, cloned) = (service.clone(), service.clone());
        let unexpired = |(_, until): &(Arc<Value>, Instant)| Instant::now() < *until;
        Race::new(job(shape, threads), "ns")
            .ours("Service::call", on_threads(&reads, move |key| now(called.call(key.clone()))))
            .ours("oneshot on a clone", on_threads(&reads, move |key| now(cloned.clone().oneshot(key.clone()))))
            .ours("Levee::get", on_threads(&reads, |key| now(levee.get(key.clone()))))
            .ours("Levee::get, full stack", on_threads(&reads, |key| now(full_stack.get(key.clone()))))
            .ours("the floor: a HashMap, no lock or TTL", on_threads(&reads, |key| unshared.get(key).cloned()))
            .peer("quick_cache and a TTL check", on_threads(&reads, |key| quick.get(key).filter(unexpired)))
            .peer("pingora-memory-cache", on_threads(&reads, |key| pingora.get(key)))
            .peer("moka::sync", on_threads(&reads, |key| moka.get(key)))
            .run();
    }
    assert_eq!(local.stats().misses, entries as u64, "every timed read was a hit");
}

fn cache(capacity: u64) -> LocalHotCacheLayer<u64, Value> {
    LocalHotCacheLayer::new(&Keyspace::new("bench"), TTL).capacity(capacity)
}

fn moka_sync<K: Key>(capacity: u64) -> moka::sync::Cache<K, Arc<Value>, RandomState> {
    moka::sync::Cache::builder().max_capacity(capacity).time_to_live(TTL).build_with_hasher(RandomState::default())
}

fn moka_future(capacity: u64) -> moka::future::Cache<u64, Arc<Value>, RandomState> {
    moka::future::Cache::builder().max_capacity(capacity).time_to_live(TTL).build_with_hasher(RandomState::default())
}

fn load() -> Result<Arc<Value>, Infallible> {
    Ok(Arc::new(VALUE))
}

/// Times `reads`, one list for each thread, in a new cache that has seen `earlier`.
fn read_through(job: String, capacity: u64, earlier: &[u64], reads: &[Vec<u64>]) {
    fn timed<T>(earlier: &[u64], reads: &[Vec<u64>], mut read: impl FnMut(&u64) -> T + Clone + Send) -> f64 {
        earlier.iter().for_each(|key| drop(read(key)));
        on_threads(reads, read)()
    }
    let service = || cache(capacity).layer(lookup_fn(found::<u64>));
    Race::new(job, "ns")
        .ours("Service::call", || {
            let mut service = service();
            timed(earlier, reads, move |&key| wait(service.call(key)))
        })
        .ours("Levee::get", || {
            let levee = Levee::<u64, Value>::new(&Keyspace::new("bench"), service());
            timed(earlier, reads, |&key| wait(levee.get(key)))
        })
        .peer("moka::future try_get_with", || {
            let moka = moka_future(capacity);
            timed(earlier, reads, |&key| wait(moka.try_get_with(key, async { load() })))
        })
        .peer("moka::sync try_get_with", || {
            let moka = moka_sync(capacity);
            timed(earlier, reads, |&key| moka.try_get_with(key, load))
        })
        .run();
}

fn misses() {
    let earlier: Vec<u64> = (u64::MAX - 20_000..u64::MAX).collect();
    for threads in [1, 2] {
        let job = |state| format!("miss, load and insert, {state}, {threads} thread(s)");
        let new_keys = |times| -> Vec<Vec<u64>> {
            let share = |thread| (0..MISSES).map(|at| thread * MISSES + at / times).collect();
            (0..threads).map(share).collect()
        };
        read_through(job("room to spare"), 10 * MISSES, &[], &new_keys(1));
        read_through(job("full cache"), 10_000, &earlier, &new_keys(1));
        read_through(job("full cache, each key read 4 times"), 10_000, &earlier, &new_keys(4));
        let popular: Vec<_> = (0..threads).map(|seed| zipf(100_000, 2 * MISSES as usize, seed)).collect();
        read_through(job("full cache, Zipf over 10 times its keys"), 10_000, &zipf(100_000, 100_000, 9), &popular);
    }
}

/// The origin makes its caller wait once, as a real one does. 64 tasks share one worker.
fn misses_that_wait(runtime: &Runtime) {
    fn timed<F: Future + Send>(runtime: &Runtime, read: impl Fn(u64) -> F + Clone + Send + 'static) -> f64 {
        let task = |first| {
            let read = read.clone();
            runtime.spawn(async move {
                for key in (first..MISSES).step_by(64) {
                    black_box(read(key).await);
                }
            })
        };
        nanos_each(MISSES as usize, || drop(runtime.block_on(try_join_all((0..64).map(task))).unwrap()))
    }
    Race::new("miss, load and insert, full cache, an origin that waits", "ns")
        .ours("Levee::get", || {
            let origin = lookup_fn(|key: u64| yield_now().then(move |()| found(key)));
            let levee = Levee::<u64, Value>::new(&Keyspace::new("bench"), cache(10_000).layer(origin));
            timed(runtime, move |key| levee.get(key))
        })
        .peer("moka::future try_get_with", || {
            let moka = Arc::new(moka_future(10_000));
            timed(runtime, move |key| {
                let moka = moka.clone();
                async move { moka.try_get_with(key, yield_now().map(|()| load())).await }
            })
        })
        .run();
}

fn singleflight() {
    let mut ours = SingleflightLayer::new(&Keyspace::<u64, Value>::new("bench")).layer(lookup_fn(found::<u64>));
    let origin = tower::service_fn(|_: u64| ready(Ok::<Value, Infallible>(VALUE)));
    let mut peer = tower_resilience_coalesce::CoalesceLayer::new(|key: &u64| *key).layer(origin);
    let timed = |call: &mut dyn FnMut(u64)| nanos_each(MISSES as usize, || (0..MISSES).for_each(call));
    Race::new("singleflight, one caller", "ns")
        .ours("Service::call", || timed(&mut |key| drop(black_box(now(ours.call(key))))))
        .peer("tower-resilience", || timed(&mut |key| drop(black_box(now(peer.call(key))))))
        .run();
}

fn main() {
    #[cfg(feature = "metrics")]
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    let runtime = runtime(1);
    let _runtime = runtime.enter();
    hits("u64", 10_000, &["one hot key", "Zipf"], |n| n);
    hits("String", 10_000, &["Zipf"], |n| format!("product:{n:08}"));
    hits("tuple", 10_000, &["Zipf"], |n| (n as u32 % 7, n));
    hits("u64", 1_000, &["Zipf"], |n| n);
    misses();
    misses_that_wait(&runtime);
    singleflight();
    // Last, because they leave the heap in pieces.
    hits("u64", 1_000_000, &["Zipf"], |n| n);
    hits("u64", 10_000_000, &["Zipf"], |n| n);
}
