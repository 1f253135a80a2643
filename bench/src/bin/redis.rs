//! The Redis tier against the redis crate's own clients, on servers that this starts on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::join_all;
use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig};
use redis::io::tcp::TcpSettings;
use redis::{FromRedisValue, InfoDict, IntoConnectionInfo, cmd};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tower::Layer;
use tower_levee::{Error, Keyspace, Levee, LocalHotCacheLayer, RedisCacheLayer, RedisStore, lookup_fn};
use tower_levee_bench::{Race, nanos_each, runtime, selected};

const TTL: Duration = Duration::from_secs(3600);
const ROUNDS: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    id: u64,
    text: String,
}

/// Words from a vocabulary of 500, which compress about as prose does.
fn item(size: usize) -> Item {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> = (0..500).map(|n| (0..3 + n % 7).map(|_| random.lowercase()).collect()).collect();
    let text = std::iter::repeat_with(|| &words[random.usize(..500)]).flat_map(|word| word.chars().chain([' ']));
    Item { id: 7, text: text.take(size - 12).collect() }
}

struct Server(Child, u16, #[allow(dead_code)] tempfile::TempDir);

impl Server {
    fn start(settings: &[&str]) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]).args(settings);
        let server =
            Self(command.current_dir(&folder).stdout(Stdio::null()).spawn().expect("redis-server"), port, folder);
        while redis::Client::open(server.url()).unwrap().get_connection().is_err() {
            std::thread::sleep(Duration::from_millis(10));
        }
        server
    }

    fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.1)
    }

    fn run<T: FromRedisValue>(&self, command: &str) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection).unwrap()
    }

    fn cpu_nanos(&self) -> f64 {
        let info: InfoDict = self.run("INFO cpu");
        ["used_cpu_sys", "used_cpu_user"].iter().map(|field| info.get::<f64>(field).unwrap() * 1e9).sum()
    }

    async fn manager(&self) -> ConnectionManager {
        let server =
            self.url().into_connection_info().unwrap().set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let config = ConnectionManagerConfig::new().set_response_timeout(None);
        ConnectionManager::new_with_config(redis::Client::open(server).unwrap(), config).await.unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn cluster() -> Vec<Server> {
    let buses = [(); 3].map(|()| free_port().to_string());
    let nodes: Vec<_> =
        buses.iter().map(|bus| Server::start(&["--cluster-enabled", "yes", "--cluster-port", bus])).collect();
    for (node, slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[0].1, buses[0]));
    }
    while !nodes.iter().all(|node| node.run::<String>("CLUSTER INFO").contains("state:ok")) {
        std::thread::sleep(Duration::from_millis(50));
    }
    nodes
}

fn ours(store: &RedisStore, name: &str, item: Item) -> (Levee<u64, Item>, RedisCacheLayer<u64, Item>) {
    let (keyspace, item) = (Keyspace::new(name), Arc::new(item));
    let tier = RedisCacheLayer::new(&keyspace, store, TTL);
    let origin = lookup_fn(async move |_| Ok::<_, Error>(Some(Item::clone(&item))));
    (Levee::new(&keyspace, tier.layer(origin)), tier)
}

/// Plain cache-aside, with the same codec.
async fn aside(redis: &mut impl ConnectionLike, name: &str, key: u64, item: &Item) -> Item {
    let key = format!("{name}:{key}");
    if let Some(bytes) = cmd("GET").arg(&key).query_async::<Option<Vec<u8>>>(redis).await.unwrap() {
        return rmp_serde::from_slice(&bytes).unwrap();
    }
    let item = item.clone();
    cmd("SET")
        .arg(key)
        .arg(rmp_serde::to_vec_named(&item).unwrap())
        .arg("EX")
        .arg(3600)
        .exec_async(redis)
        .await
        .unwrap();
    item
}

/// The nanoseconds per operation when `tasks` tasks share `operations`, each numbered differently.
fn timed<S, F>(runtime: &Runtime, tasks: u64, operations: u64, state: &S, work: fn(S, u64) -> F) -> f64
where
    S: Clone + Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let first = NEXT.fetch_add(operations, Relaxed);
    let task = |task| {
        let state = state.clone();
        runtime.spawn(async move {
            for number in (first + task..first + operations).step_by(tasks as usize) {
                work(state.clone(), number).await;
            }
        })
    };
    nanos_each(operations as usize, || {
        runtime.block_on(join_all((0..tasks).map(task))).into_iter().for_each(Result::unwrap);
    })
}

/// Reads of `keys` keys in turn. With `u64::MAX`, each is a miss.
#[derive(Clone, Copy)]
struct Reads {
    job: &'static str,
    size: usize,
    keys: u64,
    tasks: u64,
    operations: u64,
}

fn reads<C>(runtime: &Runtime, servers: &[Server], store: &RedisStore, peer: (&str, C), reads: Reads)
where
    C: ConnectionLike + Clone + Send + 'static,
{
    let Reads { job, size, keys, tasks, operations } = reads;
    let job = format!("{job}, {size} B, {tasks} tasks");
    if !selected(&job) {
        return;
    }
    let name: Arc<str> = format!("plain{size}-{}", keys % 10).into();
    let (levee, tier) = ours(store, &name.replace("plain", "items"), item(size));
    let (our_state, peer_state) = ((levee, keys), (peer.1, name, Arc::new(item(size)), keys));
    let with_cpu = |cpu: &mut Vec<f64>, run: &dyn Fn() -> f64| {
        let used = || servers.iter().map(Server::cpu_nanos).sum::<f64>();
        let (before, nanos) = (used(), run());
        cpu.push((used() - before) / operations as f64);
        nanos
    };
    let (mut our_cpu, mut peer_cpu) = (Vec::new(), Vec::new());
    let our_round = || {
        timed(runtime, tasks, operations, &our_state, |(levee, keys), n| async move {
            levee.get(n % keys).await.unwrap();
        })
    };
    let peer_round = || {
        timed(runtime, tasks, operations, &peer_state, |(mut redis, name, item, keys), n| async move {
            aside(&mut redis, &name, n % keys, &item).await;
        })
    };
    Race::new(job, "ns")
        .rounds(ROUNDS)
        .ours("RedisCacheLayer", || with_cpu(&mut our_cpu, &our_round))
        .peer(peer.0, || with_cpu(&mut peer_cpu, &peer_round))
        .run();
    let [our_cpu, peer_cpu] = [our_cpu, peer_cpu].map(|mut cpu| {
        cpu[1..].sort_by(f64::total_cmp);
        cpu[1 + ROUNDS / 2]
    });
    println!(
        "  Redis CPU: {our_cpu:.0} against {peer_cpu:.0} ns; reads that skipped Redis: {}",
        tier.stats().unleased_loads
    );
}

fn invalidations(runtime: &Runtime, server: &Server, store: &RedisStore) {
    let (levee, _) = ours(store, "written", item(100));
    let manager = runtime.block_on(server.manager());
    for (tasks, operations) in [(1, 1_000), (256, 20_000)] {
        let ours = || {
            timed(runtime, tasks, operations, levee.keyspace(), |items, key| async move {
                items.invalidate(&key).await.unwrap();
            })
        };
        let peer = || {
            timed(runtime, tasks, operations, &manager, |mut redis, key| async move {
                cmd("UNLINK").arg(format!("plain:{key}")).exec_async(&mut redis).await.unwrap();
                let event = ("events", "MAXLEN", "~", 100_000, "*", "key", key);
                cmd("XADD").arg(event).exec_async(&mut redis).await.unwrap();
            })
        };
        let race = Race::new(format!("invalidate, {tasks} tasks"), "ns").rounds(ROUNDS);
        race.ours("Keyspace::invalidate", ours).peer("UNLINK, then XADD", peer).run();
    }
}

/// From `invalidate` on one instance until another's local cache has the new value.
async fn propagation(url: String) {
    let (writer, reader) = (Keyspace::<u64, u64>::new("spread"), Keyspace::<u64, u64>::new("spread"));
    [&writer, &reader].iter().for_each(|keyspace| RedisStore::open(&url).unwrap().join(keyspace));
    let version = Arc::new(AtomicU64::new(0));
    let row = version.clone();
    let origin = lookup_fn(async move |_| Ok::<_, Error>(Some(row.load(Relaxed))));
    let reader = Levee::new(&reader, LocalHotCacheLayer::new(&reader, TTL).layer(origin));
    let mut delays = Vec::new();
    for written in 0..2_000 {
        version.store(written, Relaxed);
        let started = Instant::now();
        drop(writer.invalidate(&1));
        while *reader.get(1).await.unwrap() != written {
            tokio::task::yield_now().await;
        }
        delays.push(started.elapsed());
    }
    delays.sort();
    println!("\npropagation to another instance: p50 {:?}, p99 {:?}", delays[1_000], delays[1_980]);
}

fn floods(runtime: &Runtime, store: &RedisStore) {
    for (tasks, keys) in [(100_000, 100_000), (2_000, 500_000)] {
        let ((levee, tier), errors) = (ours(store, "flood", item(100)), store.stats().errors);
        let nanos = timed(runtime, tasks, keys, &levee, |levee, key| async move { drop(levee.get(key).await) });
        let (seconds, leased) = (nanos * keys as f64 / 1e9, tier.stats().leased_loads);
        println!(
            "\nflood of {keys} misses, {tasks} at once: {seconds:.2} s, {leased} leased, {} errors",
            store.stats().errors - errors
        );
    }
}

fn main() {
    let (runtime, server) = (runtime(2), [Server::start(&[])]);
    let store = RedisStore::open(server[0].url()).unwrap();
    runtime.block_on(store.ping()).unwrap();
    let manager = runtime.block_on(server[0].manager());
    let hits = Reads { job: "hit", size: 100, keys: 10_000, tasks: 256, operations: 100_000 };
    let misses = Reads { job: "miss", keys: u64::MAX, operations: 20_000, ..hits };
    for job in [
        hits,
        Reads { tasks: 16, operations: 30_000, ..hits },
        Reads { tasks: 1, operations: 4_000, ..hits },
        Reads { size: 20_000, keys: 1_000, operations: 5_000, ..hits },
        Reads { size: 8_000_000, keys: 2, tasks: 1, operations: 4, ..hits },
        misses,
        Reads { tasks: 1, operations: 1_000, ..misses },
    ] {
        reads(&runtime, &server, &store, ("ConnectionManager", manager.clone()), job);
    }
    invalidations(&runtime, &server[0], &store);
    if selected("propagation") {
        runtime.block_on(runtime.spawn(propagation(server[0].url()))).unwrap();
    }
    if selected("flood") {
        floods(&runtime, &store);
    }
    if selected("cluster hit, 100 B, 256 tasks") {
        let nodes = cluster();
        let client = redis::cluster::ClusterClient::new([nodes[0].url()]).unwrap();
        let peer = ("ClusterConnection", runtime.block_on(client.get_async_connection()).unwrap());
        let store = RedisStore::cluster([nodes[0].url()]).unwrap();
        reads(&runtime, &nodes, &store, peer, Reads { job: "cluster hit", operations: 40_000, ..hits });
    }
}
