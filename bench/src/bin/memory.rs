//! Heap bytes and time per entry of the local cache beside moka's, as the cache grows.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tower::Layer;
use tower_levee::{Keyspace, Levee, LocalHotCacheLayer, lookup_fn};
use tower_levee_bench::{nanos_each, now, runtime, selected};

const TTL: Duration = Duration::from_secs(3_600);

/// Loads `keys` keys, `reads` times each, and gives the bytes then held per entry and the time per key.
fn measure<C>(entries: u64, keys: u64, reads: usize, build: impl FnOnce() -> C, read: impl Fn(&C, u64)) -> String {
    let (mut kept, mut nanos) = (None, 0.0);
    let heap = allocation_counter::measure(|| {
        let cache = kept.insert(build());
        nanos = nanos_each(keys as usize, || (0..keys).for_each(|key| (0..reads).for_each(|_| read(cache, key))));
    });
    format!("{} B, {nanos:.0} ns", heap.bytes_current as u64 / entries)
}

fn main() {
    let runtime = runtime(1);
    let _runtime = runtime.enter();
    println!("| Entries | State | tower-levee | moka::sync |\n|--:|---|--:|--:|");
    for entries in [1_000, 100_000, 1_000_000, 10_000_000] {
        // Keys that are read often end up in moka's region, where an entry costs the most.
        for (state, keys, reads) in [("filled", entries, 1), ("overfilled with busy keys", 2 * entries, 300)] {
            if entries * reads as u64 > 30_000_000 || !selected(&format!("{entries} {state}")) {
                continue;
            }
            let build = || {
                let keyspace = Keyspace::<u64, u64>::new("bench");
                let local = LocalHotCacheLayer::new(&keyspace, TTL).capacity(entries);
                Levee::new(&keyspace, local.layer(lookup_fn(async |key: u64| Ok::<_, Infallible>(Some(key)))))
            };
            let ours = measure(entries, keys, reads, build, |levee, key| drop(now(levee.get(key))));
            let build = || moka::sync::Cache::builder().max_capacity(entries).time_to_live(TTL).build();
            let moka = measure(entries, keys, reads, build, |moka, key| drop(moka.get_with(key, || Arc::new(key))));
            println!("| {entries} | {state} | {ours} | {moka} |");
        }
    }
}
