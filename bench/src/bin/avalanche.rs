//! Hot keys, fallbacks and warm-up. Given paths of traces, it measures the detector's accuracy on them instead.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/redis/support/server.rs"]
mod server;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use tower::{Layer, Service, ServiceBuilder};
use tower_levee::fallback::FallbackLayer;
use tower_levee::hot_keys::HotKeysLayer;
use tower_levee::redis::{RedisCacheLayer, RedisStore};
use tower_levee::warm_up::WarmUp;
use tower_levee::{
    BatchLayer, CircuitBreakerLayer, Key, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer, lookup_fn,
};
use tower_levee_bench::key_file::read_keys;
use tower_levee_bench::{Race, now, on_threads, runtime, selected, zipf};

use crate::server::Server;

const HOUR: Duration = Duration::from_secs(3_600);
const READS: usize = 500_000;

fn found<K>(_: K) -> Ready<Result<Option<u64>, Infallible>> {
    ready(Ok(Some(7)))
}

fn hits<K: Key>(shape: &str, keys: usize, key: fn(u64) -> K) {
    for threads in [1, 2] {
        let reads: Vec<Vec<K>> =
            (0..threads).map(|seed| zipf(keys, READS, seed).into_iter().map(key).collect()).collect();
        let keyspace = Keyspace::<K, u64>::new("bench");
        let mut plain = LocalHotCacheLayer::new(&keyspace, HOUR).capacity(2 * keys as u64).layer(lookup_fn(found::<K>));
        reads.iter().flatten().for_each(|key| drop(now(plain.call(key.clone()))));
        let mut counted = HotKeysLayer::share(&keyspace, 0.001).layer(plain.clone());
        let mut covered = FallbackLayer::new(&keyspace, |_, _| 0).layer(plain.clone());
        Race::new(format!("hit, {shape}, {threads} thread(s)"), "ns")
            .rounds(15)
            .ours("cache alone", on_threads(&reads, move |key| now(plain.call(key.clone()))))
            .ours("hot keys over the cache", on_threads(&reads, move |key| now(counted.call(key.clone()))))
            .ours("fallback over the cache", on_threads(&reads, move |key| now(covered.call(key.clone()))))
            .run();
    }
}

/// Replays a trace in steps, with a harvest after each, as if it took that many quarter seconds.
fn accuracy(path: &Path) -> Result<()> {
    let trace = read_keys::<String>(path)?.collect::<Result<Vec<_>>>()?;
    let mut counts = HashMap::<&str, u64>::new();
    trace.iter().for_each(|key| *counts.entry(key).or_default() += 1);
    let mut ranked: Vec<_> = counts.iter().map(|(&key, &count)| (Reverse(count), key)).collect();
    ranked.sort_unstable();
    ranked.truncate(100);
    println!("\n{}: of the true top 100, worst of 5 runs", path.display());
    for reads_per_second in [1_000, 10_000, 100_000, 4 * trace.len()] {
        let replay = |_| {
            let hot = HotKeysLayer::<String, u64>::share(&Keyspace::new("bench"), 0.001).window(HOUR);
            let mut service = hot.layer(lookup_fn(found::<String>));
            for step in trace.chunks(reads_per_second.div_ceil(4).max(1)) {
                step.iter().for_each(|key| drop(service.call(key.clone())));
                hot.stats();
            }
            let listed = hot.hottest(100);
            let exact = listed.iter().filter(|it| ranked.iter().any(|&(_, key)| key == it.key)).count();
            let is_tied_or_above = |key: &str| ranked.last().is_some_and(|&(Reverse(last), _)| counts[key] >= last);
            (listed.iter().filter(|it| is_tied_or_above(&it.key)).count(), exact)
        };
        let (found, exact) = (0..5).map(replay).min().unwrap_or_default();
        println!("  {reads_per_second:>8} reads a second: {found} ({exact} if ties for last place go by key)");
    }
    Ok(())
}

async fn find_items(ids: Vec<u64>) -> Result<HashMap<u64, String>, Infallible> {
    tokio::time::sleep(Duration::from_millis(2)).await;
    Ok(ids.into_iter().map(|id| (id, format!("{id:0100}"))).collect())
}

async fn warm_up(keys: u64) -> Result<()> {
    let server = Server::start();
    let (items, store) = (Keyspace::<u64, String>::new("bench"), RedisStore::open(server.url())?);
    store.ping().await?;
    let batching = BatchLayer::new();
    let stack = ServiceBuilder::new()
        .layer(RedisCacheLayer::new(&items, &store, HOUR))
        .layer(batching.clone())
        .layer(CircuitBreakerLayer::new())
        .layer(OriginRateLimitLayer::per_second(2_000))
        .service_fn(find_items);
    let levee = Levee::new(&items, stack);
    println!("\nwarm-up of {keys} keys");
    for run in ["empty Redis", "again"] {
        let (started, before) = (Instant::now(), batching.stats().batches);
        let report = tokio::spawn(WarmUp::new(&levee).run(0..keys)).await?;
        let (seconds, queries) = (started.elapsed().as_secs_f64(), batching.stats().batches - before);
        let stored: u64 = server.run("DBSIZE");
        println!("  {run:<12}{seconds:>6.2} s, {queries} queries, {} failed, {stored} keys in Redis", report.failed);
    }
    Ok(())
}

fn main() -> Result<()> {
    let traces: Vec<_> = std::env::args().skip(1).map(PathBuf::from).filter(|path| path.is_file()).collect();
    if !traces.is_empty() {
        return traces.iter().try_for_each(|path| accuracy(path));
    }
    let runtime = runtime(2);
    let _runtime = runtime.enter();
    hits("one hot u64", 1, |n| n);
    hits("Zipf over 10,000 u64", 10_000, |n| n);
    hits("Zipf over 300,000 u64", 300_000, |n| n);
    hits("Zipf over 10,000 String", 10_000, |n| format!("product:{n:08}"));
    for keys in [50_000, 500_000] {
        if selected(&format!("warm-up of {keys} keys")) {
            runtime.block_on(warm_up(keys))?;
        }
    }
    Ok(())
}
