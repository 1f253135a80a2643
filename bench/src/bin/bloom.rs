//! The Bloom guard: what it adds to a hit, what a refusal costs, and how a scan grows with its keys.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::time::{Duration, Instant};

use fastbloom::AtomicBloomFilter;
use foldhash::fast::RandomState;
use futures::stream;
use tokio::runtime::Handle;
use tower::{Layer, Service};
use tower_levee::{BloomGuardLayer, Keyspace, LocalHotCacheLayer, lookup_fn};
use tower_levee_bench::{Race, now, on_threads, runtime, selected, zipf};

const KEYS: u64 = 5_000_000;
const READS: usize = 500_000;

fn found(key: u64) -> Ready<Result<Option<u64>, Infallible>> {
    ready(Ok(Some(key)))
}

fn built(expected: u64, keys: u64) -> BloomGuardLayer<u64, u64> {
    let all_keys = move || stream::iter((0..keys).map(Ok::<_, Infallible>));
    let guard = BloomGuardLayer::new(&Keyspace::new("bench"), expected, all_keys).verify_per_second(0);
    Handle::current().block_on(guard.wait_until_built()).unwrap();
    guard
}

fn calls() {
    let guard = built(KEYS, KEYS);
    let bare = AtomicBloomFilter::with_false_pos(0.001).hasher(RandomState::default()).expected_items(KEYS as usize);
    (0..KEYS).for_each(|key| _ = bare.insert(&key));
    let uniform = |from: u64, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..READS).map(|_| from + random.u64(..KEYS)).collect()
    };
    type Draw<'a> = &'a dyn Fn(u64) -> Vec<u64>;
    let shapes: [(&str, Draw<'_>); 4] = [
        ("one hot key", &|_| vec![1; READS]),
        ("Zipf over 10,000", &|seed| zipf(10_000, READS, seed)),
        ("any of 5 million", &|seed| uniform(0, seed)),
        ("absent keys", &|seed| uniform(KEYS, seed)),
    ];
    for (index, (shape, draw)) in shapes.into_iter().enumerate() {
        for threads in [1, 2] {
            let reads: Vec<_> = (0..threads).map(draw).collect();
            let mut service = guard.layer(lookup_fn(found));
            Race::new(format!("call, {shape}, {threads} thread(s)"), "ns")
                .ours("guard over a ready origin", on_threads(&reads, move |&key| now(service.call(key))))
                .peer("fastbloom's look-up alone", on_threads(&reads, |key| bare.contains(key)))
                .run();
            if index < 2 {
                let cache = LocalHotCacheLayer::new(&Keyspace::<u64, u64>::new("bench"), Duration::from_secs(3_600));
                let mut plain = cache.capacity(20_000).layer(lookup_fn(found));
                reads.iter().flatten().for_each(|&key| drop(now(plain.call(key))));
                let mut guarded = guard.layer(plain.clone());
                Race::new(format!("call, local hit, {shape}, {threads} thread(s)"), "ns")
                    .ours("cache alone", on_threads(&reads, move |&key| now(plain.call(key))))
                    .ours("guard over the cache", on_threads(&reads, move |&key| now(guarded.call(key))))
                    .run();
            }
        }
    }
}

fn scans() {
    println!("\n{:>10}{:>10}{:>10}{:>8}{:>18}", "keys", "expected", "ns a key", "MB", "false positives");
    for (expected, keys) in [(500_000, 500_000), (KEYS, KEYS), (10 * KEYS, 10 * KEYS), (KEYS / 10, KEYS), (1_000, KEYS)]
    {
        let started = Instant::now();
        let guard = built(expected, keys);
        let nanos = started.elapsed().as_nanos() as u64 / keys;
        let mut service = guard.layer(lookup_fn(found));
        let passed = (keys..keys + 2_000_000).filter(|&key| now(service.call(key)).is_ok()).count();
        let (megabytes, percent) = (guard.stats().bytes as f64 / 1e6, passed as f64 / 20_000.0);
        println!("{keys:>10}{expected:>10}{nanos:>10}{megabytes:>8.2}{percent:>17.3}%");
    }
}

fn main() {
    let runtime = runtime(1);
    let _runtime = runtime.enter();
    calls();
    if selected("scan") {
        scans();
    }
}
