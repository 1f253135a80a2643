//! Local hits and misses, through every interface, beside the fastest in-process caches.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use pingora_memory_cache::MemoryCache;
use tokio::runtime::Handle;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_levee::{
    BloomGuardLayer, CircuitBreakerLayer, Key, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer,
    SingleflightLayer, lookup_fn,
};
use tower_levee_bench::{Race, nanos_each, now, on_threads, runtime, selected, zipf};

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
    let moka = moka::sync::Cache::builder().max_capacity(2 * entries as u64).time_to_live(TTL);
    let moka = moka.build_with_hasher(RandomState::default());
    // One cache at a time, so that none is scattered among the others in memory.
    keys().for_each(|key| drop(now(levee.get(key))));
    keys().for_each(|key| quick.insert(key, (Arc::new(VALUE), Instant::now() + TTL)));
    keys().for_each(|key| pingora.put(&key, Arc::new(VALUE), Some(TTL)));
    keys().for_each(|key| moka.insert(key, Arc::new(VALUE)));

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
            .peer("quick_cache and a TTL check", on_threads(&reads, |key| quick.get(key).filter(unexpired)))
            .peer("pingora-memory-cache", on_threads(&reads, |key| pingora.get(key)))
            .peer("moka::sync", on_threads(&reads, |key| moka.get(key)))
            .run();
    }
    assert_eq!(local.stats().misses, entries as u64, "every timed read was a hit");
}

/// Every key is new. With `reads` above one, each is then read again, so that it competes for a place.
fn misses(state: &str, capacity: u64, reads: usize) {
    let filled = if capacity < MISSES { 2 * capacity } else { 0 };
    let timed = |load: &mut dyn FnMut(u64)| {
        let mut load = |key| (0..reads).for_each(|_| load(key));
        (MISSES..MISSES + filled).for_each(&mut load);
        nanos_each(MISSES as usize, || (0..MISSES).for_each(load))
    };
    let load = || Ok::<_, Infallible>(Arc::new(VALUE));
    Race::new(format!("miss, load and insert, {state}"), "ns")
        .ours("Service::call", || {
            let local = LocalHotCacheLayer::new(&Keyspace::<u64, Value>::new("bench"), TTL).capacity(capacity);
            let mut service = local.layer(lookup_fn(found::<u64>));
            timed(&mut |key| drop(black_box(now(service.call(key)).unwrap())))
        })
        .peer("moka::future try_get_with", || {
            let moka = moka::future::Cache::builder().max_capacity(capacity).time_to_live(TTL);
            let moka = moka.build_with_hasher(RandomState::default());
            timed(&mut |key| drop(black_box(now(moka.try_get_with(key, async { load() })))))
        })
        .peer("moka::sync try_get_with", || {
            let moka = moka::sync::Cache::builder().max_capacity(capacity).time_to_live(TTL);
            let moka = moka.build_with_hasher(RandomState::default());
            timed(&mut |key| drop(black_box(moka.try_get_with(key, load))))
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
    for entries in [1_000, 1_000_000, 10_000_000] {
        hits("u64", entries, &["Zipf"], |n| n);
    }
    misses("room to spare", 10 * MISSES, 1);
    misses("full cache, each key read once", 10_000, 1);
    misses("full cache, each key read 4 times", 10_000, 4);
    singleflight();
}
