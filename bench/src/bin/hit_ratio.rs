//! The local cache's hit ratio beside moka's two policies, on made-up traffic and on the traces given
//! as arguments: one number per line, plain or gzipped.

use std::convert::Infallible;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use tower::Layer;
use tower_levee::{Keyspace, Levee, LocalHotCacheLayer, lookup_fn};
use tower_levee_bench::key_file::read_keys;
use tower_levee_bench::{runtime, zipf};

fn ours(trace: &[u64], capacity: u64) -> u64 {
    let keyspace = Keyspace::<u64, ()>::new("bench");
    let local = LocalHotCacheLayer::new(&keyspace, Duration::from_secs(3_600)).capacity(capacity);
    let levee = Levee::new(&keyspace, local.layer(lookup_fn(async |_: u64| Ok::<_, Infallible>(Some(())))));
    runtime(1).block_on(async {
        for &key in trace {
            levee.get(key).await.unwrap();
        }
    });
    local.stats().hits
}

fn moka(trace: &[u64], capacity: u64, policy: EvictionPolicy) -> u64 {
    let cache = moka::sync::Cache::builder().max_capacity(capacity).eviction_policy(policy).build();
    trace.iter().filter(|&&key| !cache.entry(key).or_insert(()).is_fresh()).count() as u64
}

/// Reads of `live` sessions at random. After one read in eight, a new session takes the place.
fn sessions(live: u64, length: u64) -> Vec<u64> {
    let (mut random, mut sessions) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..live));
    let read = |at| {
        let session = &mut sessions[random.usize(..live as usize)];
        if random.u8(..8) == 0 { std::mem::replace(session, live + at) } else { *session }
    };
    (0..length).map(read).collect()
}

fn main() -> anyhow::Result<()> {
    let popular = zipf(100_000, 400_000, 1);
    let reshaped = |reshape: fn(u64, u64) -> u64| (0..).zip(&popular).map(|(at, &key)| reshape(at, key)).collect();
    let mut traces: Vec<(String, Vec<u64>)> = vec![
        ("Zipf".into(), popular.clone()),
        ("Zipf with scans".into(), reshaped(|at, key| if at / 20_000 % 3 == 2 { 1_000_000 + at } else { key })),
        ("Zipf that shifts".into(), reshaped(|at, key| key + at / 40_000 * 1_000_000)),
        ("newest first".into(), reshaped(|at, key| 1_000_000 + at / 4 - key / 5)),
        ("5,100 keys among strangers".into(), reshaped(|at, _| if at % 2 == 0 { at / 2 % 5_100 } else { 10_000 + at })),
        ("working sets of 800".into(), reshaped(|at, _| at / 4_000 * 1_000 + at % 800)),
        ("working sets of 1,500".into(), reshaped(|at, _| at / 6_000 * 10_000 + at % 1_500)),
        ("each key twice, far apart".into(), reshaped(|at, _| 10_000 + at / 2 - at % 2 * 4_000)),
        ("8,000 live sessions".into(), sessions(8_000, 400_000)),
        ("loop of 1,500".into(), reshaped(|at, _| at % 1_500)),
        ("loop of 12,000".into(), reshaped(|at, _| at % 12_000)),
    ];
    for path in std::env::args().skip(1) {
        let keys = read_keys(path.as_ref())?.collect::<Result<_, _>>()?;
        traces.push((path, keys));
    }
    println!("| Trace | Capacity | tower-levee | moka TinyLFU | moka LRU |\n|---|--:|--:|--:|--:|");
    for (name, trace) in &traces {
        for capacity in [1_000, 10_000] {
            let [tiny_lfu, lru] =
                [EvictionPolicy::tiny_lfu(), EvictionPolicy::lru()].map(|policy| moka(trace, capacity, policy));
            let [ours, tiny_lfu, lru] =
                [ours(trace, capacity), tiny_lfu, lru].map(|hits| 100.0 * hits as f64 / trace.len() as f64);
            println!("| {name} | {capacity} | {ours:.1} | {tiny_lfu:.1} | {lru:.1} |");
        }
    }
    Ok(())
}
