//! The hot-key detector, and what caches do with it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{advance, sleep};
use tower::{Layer, Service, ServiceBuilder};
use tower_levee::hot_keys::{ColdKeys, ColdKeysLayer, HotKeys, HotKeysLayer, Refresher};
use tower_levee::testing::{Origin, burst};
use tower_levee::{
    Cached, Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer, Source, lookup_fn,
};

const SECOND: Duration = Duration::from_secs(1);

type Hot = HotKeysLayer<u64, u64>;

fn items() -> Keyspace<u64, u64> {
    Keyspace::new("items")
}

fn echo() -> Origin<u64, u64> {
    Origin::new(|&key| Some(key))
}

fn read(hot: &Hot, keys: impl IntoIterator<Item = u64>) {
    let mut service = hot.layer(lookup_fn(async |key: u64| Ok::<_, Error>(Some(key))));
    keys.into_iter().for_each(|key| drop(service.call(key)));
}

/// Reads `keys` every tenth of a second.
async fn read_for(hot: &Hot, tenths: u32, keys: &[u64]) {
    for _ in 0..tenths {
        read(hot, keys.iter().copied());
        sleep(SECOND / 10).await;
    }
}

fn alive_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

#[tokio::test(start_paused = true)]
async fn lists_keys_with_their_rates_and_forgets_them() {
    for window in [SECOND, 10 * SECOND, 33 * SECOND] {
        let hot = Hot::per_second(&items(), 25).window(window);
        read_for(&hot, 600, &[1, 1, 1, 1, 2, 2, 3]).await;
        let listed = hot.hottest(2);
        assert_eq!(listed.iter().map(|it| (it.key, it.is_hot)).collect::<Vec<_>>(), [(1, true), (2, false)]);
        assert!((36.0..44.0).contains(&listed[0].per_second), "{listed:?} in {window:?}");
        let stats = hot.stats();
        assert_eq!((stats.reads, stats.hot_keys, stats.tracked_keys), (4_200, 1, 3));

        sleep(window / 2).await;
        assert!(hot.is_hot(&1));
        advance(window).await;
        assert!(!hot.is_hot(&1) && hot.hottest(10).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn notices_a_new_hot_key_within_a_second_whatever_the_window() {
    let crowd: Vec<_> = (0..1_000).collect();
    let with_newcomer = [&crowd[..], &[7_777; 20]].concat();
    for hot in [Hot::per_second(&items(), 100), Hot::share(&items(), 0.01)] {
        let hot = hot.window(600 * SECOND);
        read_for(&hot, 101, &crowd).await;
        assert_eq!(hot.stats().hot_keys, 0);
        read_for(&hot, 10, &with_newcomer).await;
        assert!(hot.is_hot(&7_777));
        assert_eq!(hot.stats().hot_keys, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn lists_a_hot_key_that_is_a_sliver_of_the_traffic() {
    let hot = Hot::per_second(&items(), 15);
    read_for(&hot, 15, &[&[1; 2_000][..], &[2; 2]].concat()).await;
    let listed: Vec<_> = hot.hottest(10).into_iter().map(|it| (it.key, it.is_hot)).collect();
    assert_eq!(listed, [(1, true), (2, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_share_needs_more_than_a_lone_read_and_shows_in_light_traffic() {
    let hot = Hot::share(&items(), 0.5);
    for reads in 1..=12 {
        read(&hot, [1]);
        sleep(SECOND / 2).await;
        assert_eq!(hot.is_hot(&1), reads >= 10);
    }
}

#[tokio::test(start_paused = true)]
async fn finds_the_top_hundred_of_a_long_tail_in_fixed_memory() {
    let mut random = fastrand::Rng::with_seed(1);
    let trace: Vec<u64> = (0..200_000).map(|_| 1e7_f64.powf(random.f64()) as u64).collect();
    let mut counts = HashMap::<u64, u32>::new();
    trace.iter().for_each(|&key| *counts.entry(key).or_default() += 1);
    let mut ranked: Vec<_> = counts.values().copied().collect();
    ranked.sort_unstable_by_key(|&count| Reverse(count));
    for reads_per_second in [4_000, 200_000] {
        let hot = Hot::per_second(&items(), 100).window(600 * SECOND);
        for chunk in trace.chunks(reads_per_second) {
            read(&hot, chunk.iter().copied());
            sleep(SECOND).await;
        }
        let found = hot.hottest(100).iter().filter(|it| counts[&it.key] >= ranked[99]).count();
        assert!(found >= 95, "{found} at {reads_per_second} a second");
        assert!(counts.len() > 50_000 && hot.stats().tracked_keys <= 16_384);
    }
}

#[tokio::test(start_paused = true)]
async fn the_hot_set_is_bounded_and_keeps_the_busiest() {
    let hot = Hot::per_second(&items(), 1);
    read(&hot, (0..8_000).chain([7_999; 5]));
    assert_eq!(hot.stats().hot_keys, 4_096);
    assert!(hot.is_hot(&7_999));
}

#[test]
fn adds_up_threads_and_never_counts_a_read_twice() {
    let hot = Hot::per_second(&items(), 100).window(3_600 * SECOND);
    std::thread::scope(|scope| {
        let readers = [(); 2].map(|()| scope.spawn(|| read(&hot, (0..200_000).map(|n| n % 2))));
        while !readers.iter().all(|reader| reader.is_finished()) {
            hot.stats();
        }
    });
    read(&hot, [2; 1_000]);
    let listed = hot.hottest(3);
    let reads = listed[0].per_second / listed[2].per_second * 1_000.0;
    assert!((180_000.0..200_001.0).contains(&reads), "{reads}");
    assert_eq!(hot.stats().reads, 401_000);
}

#[tokio::test(start_paused = true)]
async fn string_keys_are_asked_for_by_str_and_hit_without_allocating() {
    let names = Keyspace::<String, usize>::new("names");
    let hot = HotKeysLayer::per_second(&names, 10);
    let cache = LocalHotCacheLayer::new(&names, 30 * SECOND);
    let levee = Levee::new(&names, hot.layer(cache.layer(Origin::new(|name: &String| Some(name.len())))));
    for _ in 0..1_000 {
        levee.get_ref("kettle").await.unwrap();
    }
    assert!(hot.is_hot("kettle") && !hot.is_hot("toaster"));
    let key = "kettle".to_owned();
    assert_eq!(allocation_counter::measure(|| drop(levee.get(key).now_or_never().unwrap())).count_total, 0);
}

fn cached(items: &Keyspace<u64, u64>, hot: &Hot, cold: ColdKeysLayer<u64, u64>) -> (Levee<u64, u64>, Origin<u64, u64>) {
    let origin = echo();
    let cache = LocalHotCacheLayer::new(items, 30 * SECOND);
    (Levee::new(items, ServiceBuilder::new().layer(hot).layer(cache).layer(cold).service(origin.clone())), origin)
}

#[tokio::test(start_paused = true)]
async fn only_hot_keys_are_stored() {
    let items = items();
    for hot in [Hot::per_second(&items, 50), Hot::share(&items, 0.2)] {
        let (levee, origin) = cached(&items, &hot, hot.store_only_hot());
        for millisecond in 0..2_000 {
            levee.get(1).await.unwrap();
            levee.get(100 + millisecond % 200).await.unwrap();
            sleep(SECOND / 1_000).await;
        }
        assert!(origin.calls_for(&1) <= 50, "{}", origin.calls_for(&1));
        assert_eq!(origin.calls_for(&100), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn hot_keys_get_the_longer_ttl() {
    let items = items();
    let hot = Hot::per_second(&items, 50);
    let (levee, origin) = cached(&items, &hot, hot.cold_ttl(2 * SECOND));
    origin.set_delay(SECOND / 100);
    burst(&levee, [1; 50].into_iter().chain([2])).await;
    for (pause, calls) in [(SECOND, (1, 1)), (20 * SECOND, (1, 2))] {
        sleep(pause).await;
        burst(&levee, [1, 2]).await;
        assert_eq!((origin.calls_for(&1), origin.calls_for(&2)), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_stays_fresh_without_readers_until_it_cools() {
    let items = items();
    let hot = Hot::per_second(&items, 1).window(200 * SECOND);
    let (levee, origin) = cached(&items, &hot, hot.store_only_hot());
    origin.set_delay(SECOND / 10);
    let _refresher = hot.keep_fresh(&levee, 60 * SECOND);
    levee.get(1).await.unwrap();
    sleep(195 * SECOND).await;
    assert!((7..=9).contains(&origin.calls()), "{}", origin.calls());
    assert_eq!(hot.stats().reads, 1);
    assert_eq!(Cached::source(&levee.get(1).now_or_never().unwrap().unwrap()), Source::Local);

    sleep(210 * SECOND).await;
    let calls = origin.calls();
    sleep(200 * SECOND).await;
    assert_eq!(origin.calls(), calls);
}

#[tokio::test(start_paused = true)]
async fn hot_keys_are_refilled_at_once_after_a_clear_busiest_first() {
    let items = items();
    let hot = Hot::per_second(&items, 10);
    let (loaded, mut order) = tokio::sync::mpsc::unbounded_channel();
    let origin = Origin::new(move |&key: &u64| loaded.send(key).ok().map(|()| key));
    let levee = Levee::new(&items, hot.layer(LocalHotCacheLayer::new(&items, 600 * SECOND).layer(origin)));
    let _refresher = hot.keep_fresh(&levee, 60 * SECOND);
    burst(&levee, [&[1; 20][..], &[2; 40], &[3; 30], &[4; 5]].concat()).await;
    sleep(SECOND).await;
    let mut keys = Vec::new();
    assert_eq!(order.recv_many(&mut keys, 10).await, 4);
    items.clear().await.unwrap();
    sleep(SECOND / 1_000).await;
    order.recv_many(&mut keys, 10).await;
    assert_eq!(keys[4..], [2, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_origin_is_asked_once_a_period_and_tasks_end_with_their_handles() {
    let items = items();
    let hot = Hot::per_second(&items, 1);
    let (levee, origin) = cached(&items, &hot, hot.store_only_hot());
    let refresher = hot.keep_fresh(&levee, SECOND);
    origin.panic();
    assert_eq!(levee.get(1).await.unwrap_err().kind(), ErrorKind::Origin);
    sleep(5 * SECOND).await;
    assert_eq!(origin.calls(), 6);
    drop((hot, levee, refresher));
    sleep(SECOND).await;
    assert_eq!((origin.calls(), alive_tasks()), (6, 0));
}

#[tokio::test(start_paused = true)]
async fn readies_what_it_calls_and_holds_nothing_for_callers_that_left() {
    let hot = Hot::per_second(&items(), 5);
    let origin = echo().with_delay(SECOND);
    let layers = || ServiceBuilder::new().layer(&hot).layer(hot.store_only_hot());
    let mut limited = layers().concurrency_limit(1).service(origin.clone());
    drop(limited.call(1));
    assert!(limited.call(1).now_or_never().is_none());
    assert_eq!(origin.in_flight(), 0);
    assert!(burst(&limited, 0..10).await.iter().all(Result::is_ok));
    assert_eq!(origin.peak_in_flight(), 1);
    assert!(burst(&layers().buffer(1).service(origin), 0..10).await.iter().all(Result::is_ok));
}

#[test]
#[should_panic(expected = "share must be above 0.0 and at most 1.0, not 5")]
fn a_percentage_is_no_share() {
    Hot::share(&items(), 5.0);
}

#[test]
fn is_send_sync_and_clone() {
    fn shareable<T: Send + Sync + Clone>() {}
    fn sendable<T: Send + Sync>() {}
    shareable::<(Hot, ColdKeysLayer<u64, u64>)>();
    shareable::<HotKeys<ColdKeys<Origin<u64, u64>, u64, u64>, u64>>();
    sendable::<Refresher>();
}

#[tokio::test(start_paused = true)]
async fn a_refill_keeps_to_the_limit_and_yields_to_live_reads() {
    let items = items();
    let (hot, origin) = (Hot::per_second(&items, 1).window(600 * SECOND), echo());
    let stack = ServiceBuilder::new()
        .layer(&hot)
        .layer(LocalHotCacheLayer::new(&items, 600 * SECOND))
        .layer(OriginRateLimitLayer::per_second(20));
    let levee = Levee::new(&items, stack.service(origin.clone()));
    read(&hot, 0..400);
    let _refresher = hot.keep_fresh(&levee, 600 * SECOND);
    sleep(2 * SECOND).await;
    assert!((30..=42).contains(&origin.calls()), "{}", origin.calls());
    tokio::time::timeout(SECOND / 10, levee.get(1_000)).await.unwrap().unwrap();
    sleep(40 * SECOND).await;
    assert_eq!(origin.calls(), 401);
}
