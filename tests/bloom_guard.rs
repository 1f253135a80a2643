//! The Bloom guard, alone and above a cache.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_levee::bloom_guard::{BloomGuard, BloomGuardLayer};
use tower_levee::testing::{Origin, OriginDown, burst};
use tower_levee::{Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, lookup_fn};

type Keys = BoxStream<'static, io::Result<u64>>;
type Guard = BloomGuardLayer<u64, u64>;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const ABSENT: u64 = 1 << 40;

fn keys(range: Range<u64>) -> Keys {
    stream::iter(range.map(Ok)).boxed()
}

/// What a scan reads, which a test can change.
struct Replica {
    scan: Mutex<Arc<dyn Fn() -> Keys + Send + Sync>>,
    scans: AtomicU64,
}

impl Replica {
    fn set(&self, scan: impl Fn() -> Keys + Send + Sync + 'static) {
        *self.scan.lock().unwrap() = Arc::new(scan);
    }
}

/// A guard without the self-check, over a replica that has `rows`.
fn setup(expected: u64, rows: Range<u64>) -> (Keyspace<u64, u64>, Arc<Replica>, Guard) {
    let items = Keyspace::new("items");
    let replica = Arc::new(Replica { scan: Mutex::new(Arc::new(move || keys(rows.clone()))), scans: 0.into() });
    let guard = BloomGuardLayer::with_state(&items, expected, replica.clone(), |replica| {
        replica.scans.fetch_add(1, SeqCst);
        let scan = replica.scan.lock().unwrap().clone();
        scan()
    });
    (items, replica, guard.verify_per_second(0))
}

/// How many of `keys` the guard lets through.
fn passing(guard: &Guard, keys: Range<u64>) -> usize {
    let mut service = guard.layer(lookup_fn(async |key: u64| Ok::<_, Error>(Some(key))));
    keys.filter(|&key| service.call(key).now_or_never().unwrap().is_ok()).count()
}

fn announce(items: &Keyspace<u64, u64>, keys: Range<u64>) {
    keys.for_each(|key| drop(items.invalidate(&key)));
}

#[tokio::test(start_paused = true)]
async fn is_open_until_built_and_then_refuses_absent_keys() {
    let (_, replica, guard) = setup(10_000, 0..0);
    replica.set(|| sleep(SECOND).map(|()| keys(0..100)).flatten_stream().boxed());
    let origin = Origin::new(|&key: &u64| (key < 100).then_some(key));
    let service = guard.layer(origin.clone());
    burst(&service, 100..200).await;
    assert_eq!((origin.calls(), guard.stats().open), (100, true));

    guard.wait_until_built().await.unwrap();
    let answers = burst(&service, 100..200).await;
    assert!(answers.iter().all(|answer| answer.as_ref().unwrap_err().kind() == ErrorKind::NotFound));
    assert_eq!(origin.calls(), 100);
    assert!(burst(&service, 0..100).await.iter().all(Result::is_ok));
    let stats = guard.stats();
    assert_eq!((stats.open, stats.refused, stats.scans, stats.keys, stats.fill), (false, 100, 1, 100, 0.01));
}

#[tokio::test(start_paused = true)]
async fn the_rate_holds_when_full_and_when_outgrown() {
    for expected in [100_000, 90_000, 1_000, 0] {
        let (_, _, guard) = setup(expected, 0..100_000);
        guard.wait_until_built().await.unwrap();
        assert_eq!(passing(&guard, 0..100_000), 100_000);
        // The hash is seeded at random, so this leaves five deviations above the 180 that may be due.
        let false_positives = passing(&guard, ABSENT..ABSENT + 200_000);
        assert!(false_positives < 250, "{false_positives} with room for {expected}");
    }
}

#[tokio::test(start_paused = true)]
async fn five_million_keys_fit_in_ten_megabytes() {
    let (_, _, guard) = setup(5_000_000, 0..10);
    guard.wait_until_built().await.unwrap();
    assert!((9_000_000..10_000_000).contains(&guard.stats().bytes));
}

#[tokio::test(start_paused = true)]
async fn a_key_passes_from_the_start_of_its_write() {
    let (items, _, guard) = setup(1_000, 0..10);
    guard.wait_until_built().await.unwrap();
    assert_eq!(passing(&guard, 50..51), 0);
    let write = items.write(50, sleep(SECOND));
    assert_eq!(passing(&guard, 50..51), 1);
    write.await;
}

#[tokio::test(start_paused = true)]
async fn announced_keys_survive_any_rescans_of_a_lagging_replica() {
    let (items, replica, guard) = setup(1_000, 0..10);
    announce(&items, 100..110);
    replica.set(|| keys(0..10).chain(sleep(SECOND).map(|()| Ok(10)).into_stream()).boxed());
    tokio::join!(guard.wait_until_built(), async {
        sleep(SECOND / 2).await;
        announce(&items, 110..120);
    })
    .0
    .unwrap();
    // Even after a scan of a replica that had caught up.
    replica.set(|| keys(0..120));
    guard.rebuild().await.unwrap();
    replica.set(|| keys(0..10));
    items.clear().await.unwrap();
    sleep(100 * HOUR).await;
    assert!(guard.stats().scans > 100);
    assert_eq!((passing(&guard, 100..120), passing(&guard, 20..100)), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn endless_writes_take_bounded_memory_and_lose_no_key() {
    let (items, _, guard) = setup(1_000, 0..0);
    announce(&items, 0..140_000);
    guard.rebuild().await.unwrap();
    let bytes = guard.stats().bytes;
    announce(&items, 140_000..280_000);
    guard.rebuild().await.unwrap();
    assert_eq!(guard.stats().bytes, bytes);
    assert_eq!(passing(&guard, 0..280_000), 280_000);
    assert!(passing(&guard, ABSENT..ABSENT + 10_000) < 10);
}

#[tokio::test(start_paused = true)]
async fn many_writes_bring_an_early_scan_that_releases_the_keys_it_shows() {
    let (items, replica, guard) = setup(1_000, 0..10);
    guard.wait_until_built().await.unwrap();
    replica.set(|| keys(0..69_000));
    announce(&items, 0..70_000);
    let before = guard.stats().bytes;
    sleep(2 * SECOND).await;
    assert!(guard.stats().bytes < before / 4);
    assert_eq!(passing(&guard, 0..70_000), 70_000);
}

#[tokio::test(start_paused = true)]
async fn a_stated_lag_lets_deleted_keys_go() {
    let (items, _, guard) = setup(1_000, 0..10);
    let guard = guard.max_scan_lag(60 * SECOND);
    announce(&items, 100..140_000);
    sleep(59 * SECOND).await;
    guard.rebuild().await.unwrap();
    assert_eq!(passing(&guard, 100..140_000), 139_900);
    sleep(SECOND).await;
    guard.rebuild().await.unwrap();
    assert_eq!(passing(&guard, 100..140_000), 0);
}

#[tokio::test(start_paused = true)]
async fn a_periodic_rescan_adds_and_drops_keys() {
    let (_, replica, guard) = setup(1_000, 0..10);
    let guard = guard.rescan_every(60 * SECOND);
    guard.wait_until_built().await.unwrap();
    replica.set(|| keys(10..20));
    sleep(50 * SECOND).await;
    assert_eq!((passing(&guard, 0..10), passing(&guard, 10..20)), (10, 0));
    sleep(11 * SECOND).await;
    assert_eq!((passing(&guard, 0..10), passing(&guard, 10..20)), (0, 10));
}

#[tokio::test(start_paused = true)]
async fn after_a_clear_only_a_later_scan_closes_the_guard() {
    let (items, replica, guard) = setup(1_000, 0..10);
    let guard = guard.rescan_every(Duration::MAX);
    guard.wait_until_built().await.unwrap();
    replica.set(|| sleep(SECOND).map(|()| keys(0..10)).flatten_stream().boxed());
    let clear = async {
        sleep(SECOND / 2).await;
        replica.set(|| keys(0..20));
        items.clear().await.unwrap();
    };
    tokio::join!(guard.rebuild(), clear).0.unwrap();
    // An add does not pass for a rebuild.
    announce(&items, 101..102);
    assert_eq!((guard.stats().open, passing(&guard, 0..100)), (true, 100));
    guard.wait_until_built().await.unwrap();
    assert_eq!(passing(&guard, 0..100), 20);
}

#[tokio::test(start_paused = true)]
async fn the_self_check_is_limited_and_finds_an_unannounced_row() {
    let (_, replica, guard) = setup(1_000, 0..10);
    let guard = guard.verify_per_second(3);
    let origin = Origin::table([(50, 50), (51, 51)]);
    let service = guard.layer(origin.clone());
    guard.wait_until_built().await.unwrap();
    burst(&service, 100..200).await;
    assert_eq!((origin.calls(), guard.stats().verified, guard.stats().open), (3, 3, false));

    sleep(SECOND).await;
    replica.set(|| sleep(SECOND).map(|()| keys(0..10)).flatten_stream().boxed());
    assert_eq!(service.clone().oneshot(50).await.unwrap(), 50);
    assert!(burst(&service, [51; 20]).await.iter().all(Result::is_ok));
    assert_eq!((guard.stats().open, guard.stats().unannounced), (true, 1));
    guard.wait_until_built().await.unwrap();
    assert_eq!(passing(&guard.verify_per_second(0), 50..51), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failure_or_a_racing_write_is_no_surprise_to_the_self_check() {
    let (items, _, guard) = setup(1_000, 0..10);
    let guard = guard.verify_per_second(10);
    let origin = Origin::table([(50, 50)]).with_delay(SECOND);
    let service = guard.layer(origin.clone());
    guard.wait_until_built().await.unwrap();
    let read = burst(&service, [50]);
    sleep(SECOND / 2).await;
    announce(&items, 50..51);
    assert!(read.await[0].is_ok());
    origin.fail();
    assert!(service.oneshot(60).await.unwrap_err().downcast_ref::<OriginDown>().is_some());
    let stats = guard.stats();
    assert_eq!((stats.verified, stats.unannounced, stats.open), (2, 0, false));
}

#[tokio::test(start_paused = true)]
async fn a_broken_scan_is_reported_changes_nothing_and_is_retried() {
    let broken: [fn() -> Keys; 4] = [
        || keys(0..5).chain(stream::iter([Err(io::Error::other("lost"))])).boxed(),
        || keys(0..5).chain(stream::pending()).boxed(),
        || keys(0..5).chain(stream::poll_fn(|_| panic!("in the stream"))).boxed(),
        || panic!("in the function"),
    ];
    for scan in broken {
        let (_, replica, guard) = setup(1_000, 0..0);
        replica.set(scan);
        guard.wait_until_built().await.unwrap_err();
        assert_eq!((passing(&guard, 0..100), guard.stats().failed_scans), (100, 1));
        replica.set(|| keys(0..10));
        sleep(2 * SECOND).await;
        assert_eq!(passing(&guard, 0..100), 10);
        replica.set(scan);
        guard.rebuild().await.unwrap_err();
        assert_eq!(passing(&guard, 0..100), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn scans_are_shared_and_paced() {
    let (items, replica, guard) = setup(1_000, 0..10);
    futures::future::try_join_all((0..20).map(|_| guard.rebuild())).await.unwrap();
    assert_eq!(replica.scans.swap(0, SeqCst), 1);
    replica.set(|| sleep(SECOND).map(|()| keys(0..10)).flatten_stream().boxed());
    for _ in 0..1_000 {
        items.clear().await.unwrap();
        sleep(SECOND / 10).await;
    }
    assert_eq!(replica.scans.load(SeqCst), 10);
}

#[tokio::test(start_paused = true)]
async fn a_process_on_its_own_rescans_at_once() {
    let (items, _, guard) = setup(100_000, 0..100_000);
    guard.wait_until_built().await.unwrap();
    for _ in 0..3 {
        sleep(2 * SECOND).await;
        items.clear().await.unwrap();
        sleep(SECOND / 100).await;
        assert!(!guard.stats().open);
    }
}

#[cfg(feature = "redis")]
#[tokio::test(start_paused = true)]
async fn a_fleet_staggers_its_rescans_but_not_its_start_or_a_rebuild() {
    fastrand::seed(1);
    let no_server = tempfile::tempdir().unwrap();
    let fleet = [(); 8].map(|()| {
        let (items, _, guard) = setup(40_000, 0..40_000);
        let url = format!("unix://{}/redis.sock", no_server.path().display());
        tower_levee::RedisStore::open(url).unwrap().join(&items);
        (items, guard)
    });
    let clear = || fleet.iter().for_each(|(items, _)| drop(items.clear()));
    let scans = || fleet.iter().map(|(_, guard)| guard.stats().scans).sum::<u64>();

    // A new instance hears of old clears as it catches up.
    futures::future::try_join_all(fleet.iter().map(|(_, guard)| guard.wait_until_built())).await.unwrap();
    clear();
    sleep(3 * SECOND).await;
    assert_eq!(scans(), 16);

    clear();
    for _ in 0..13 {
        let before = scans();
        sleep(SECOND).await;
        assert!(scans() - before <= 5);
    }
    assert_eq!(scans(), 24);

    sleep(SECOND).await;
    clear();
    sleep(SECOND / 1_000).await;
    let started = tokio::time::Instant::now();
    fleet[0].1.rebuild().await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn an_endless_ready_scan_starves_nobody_and_ends_with_the_last_handle() {
    let (_items, replica, guard) = setup(1_000, 0..u64::MAX);
    let service = guard.layer(Origin::table([(ABSENT, 1)]));
    drop(guard);
    while replica.scans.load(SeqCst) == 0 {
        tokio::task::yield_now().await;
    }
    assert_eq!(service.oneshot(ABSENT).await.unwrap(), 1);
    for _ in 0..10 {
        tokio::task::yield_now().await;
    }
    assert_eq!(Arc::strong_count(&replica), 1);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[test]
fn is_built_outside_a_runtime_and_outlives_one() {
    let (_, replica, guard) = setup(1_000, 0..10);
    let service = guard.layer(Origin::table([(1, 1)]));
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime().block_on(async {
        service.oneshot(1).await.unwrap();
        sleep(SECOND).await;
    });
    assert_eq!(passing(&guard, 0..100), 10);
    replica.set(|| keys(0..20));
    runtime().block_on(guard.rebuild()).unwrap();
    assert_eq!(passing(&guard, 0..100), 20);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_key_is_hidden_while_scans_take_announced_keys_over() {
    let (items, replica, guard) = setup(1_000, 0..0);
    let written = Arc::new(AtomicU64::new(0));
    let visible = written.clone();
    replica.set(move || keys(0..visible.load(SeqCst)));
    let scanner = guard.clone();
    let scanner = tokio::spawn(async move { while scanner.rebuild().await.is_ok() {} });
    guard.wait_until_built().await.unwrap();
    for start in (0..80_000).step_by(100) {
        announce(&items, start..start + 100);
        written.store(start + 100, SeqCst);
        assert_eq!(passing(&guard, start / 2..start / 2 + 100) + passing(&guard, start..start + 100), 200);
    }
    scanner.abort();
}

#[tokio::test(start_paused = true)]
async fn readies_what_it_calls_and_survives_callers_and_panics() {
    let (_, _, guard) = setup(1_000, 0..10);
    let guard = guard.verify_per_second(100);
    let origin = Origin::new(|&key: &u64| (key < 10).then_some(key)).with_delay(SECOND);
    let mut limited = ServiceBuilder::new().layer(&guard).concurrency_limit(1).service(origin.clone());
    let buffered = ServiceBuilder::new().layer(&guard).buffer(1).service(origin.clone());
    guard.wait_until_built().await.unwrap();
    for key in [1, 50] {
        drop(limited.call(key));
        assert!(limited.call(key).now_or_never().is_none());
    }
    assert_eq!(origin.in_flight(), 0);
    assert_eq!(burst(&limited, 0..20).await.iter().flatten().count(), 10);
    assert_eq!(origin.peak_in_flight(), 1);
    assert_eq!(burst(&buffered, 0..20).await.iter().flatten().count(), 10);
    origin.panic();
    for answer in burst(&limited, [1, 50]).await {
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::Origin);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_and_a_refusal_allocate_nothing() {
    let (items, _, guard) = setup(1_000, 0..10);
    let cache = LocalHotCacheLayer::new(&items, HOUR);
    let levee = Levee::new(&items, ServiceBuilder::new().layer(&guard).layer(cache).service(Origin::table([(1, 1)])));
    guard.wait_until_built().await.unwrap();
    let read = || [1, 50].map(|key| levee.get(key).now_or_never().unwrap().is_ok());
    (0..1_000).for_each(|_| assert_eq!(read(), [true, false]));
    assert_eq!(allocation_counter::measure(|| assert_eq!(read(), [true, false])).count_total, 0);
}

#[test]
#[should_panic(expected = "false_positive_rate must be")]
fn a_rate_of_zero_is_refused() {
    let _ = setup(1, 0..0).2.false_positive_rate(0.0);
}

#[test]
#[should_panic(expected = "expected_keys must be at most")]
fn an_impossible_size_is_refused() {
    setup(u64::MAX, 0..0);
}

#[test]
fn is_send_sync_and_clone() {
    fn shareable<T: Send + Sync + Clone>() {}
    fn sendable(_: impl Send) {}
    shareable::<Guard>();
    shareable::<BloomGuard<Origin<u64, u64>, u64, u64>>();
    let guard = BloomGuardLayer::<u64, u64>::new(&Keyspace::new("items"), 1, || keys(0..1));
    sendable((guard.rebuild(), guard.wait_until_built(), guard.layer(Origin::table([(1, 1)])).call(1)));
}
