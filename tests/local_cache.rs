//! The local cache, alone.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service, ServiceExt};
use tower_levee::testing::{Origin, burst};
use tower_levee::{Cached, Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, Source, lookup_fn};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const ABSENT: u64 = 1_000_000;

type Cache = LocalHotCacheLayer<u64, u64>;

struct Fixture {
    origin: Origin<u64, u64>,
    cache: Cache,
    levee: Levee<u64, u64>,
}

/// Every key below `ABSENT` is at version 1. Deadlines are exact unless `configure` says otherwise.
fn fixture(ttl: Duration, configure: impl FnOnce(Cache) -> Cache) -> Fixture {
    let items = Keyspace::new("items");
    let origin = Origin::new(|&id| (id < ABSENT).then_some(1));
    let cache = configure(LocalHotCacheLayer::new(&items, ttl).jitter(0.0).refresh_ahead(0.0));
    Fixture { levee: Levee::new(&items, cache.layer(origin.clone())), origin, cache }
}

impl Fixture {
    /// The version of key 1, and whether it is stale.
    async fn read(&self) -> Result<(u64, bool), ErrorKind> {
        self.levee.get(1).await.map(|value| (*value, value.is_stale())).map_err(|error| error.kind())
    }

    /// How many of `keys` had to be loaded.
    async fn loads_for(&self, keys: impl IntoIterator<Item = u64>) -> usize {
        let before = self.origin.calls();
        for key in keys {
            drop(self.levee.get(key).await);
        }
        self.origin.calls() - before
    }
}

/// A cache over an origin that gives each value the TTL in its key, in milliseconds.
fn with_origin_ttls(cache: impl FnOnce(Cache) -> Cache) -> (Origin<u64, u64>, Levee<u64, u64>) {
    let (items, origin) = (Keyspace::new("items"), Origin::table([]));
    let marked = origin.clone().map_response(|millis| match millis {
        u64::MAX => Cached::new(millis).no_store(),
        _ => Cached::new(millis).with_ttl(Duration::from_millis(millis)),
    });
    let cache = cache(LocalHotCacheLayer::new(&items, 60 * SECOND).jitter(0.0).refresh_ahead(0.0));
    (origin, Levee::new(&items, cache.layer(marked)))
}

#[tokio::test(start_paused = true)]
async fn a_value_is_a_hit_until_its_ttl_and_no_longer() {
    let f = fixture(10 * SECOND, |cache| cache);
    assert_eq!(Cached::source(&f.levee.get(1).await.unwrap()), Source::Origin);
    f.origin.insert(1, 2);
    sleep(10 * SECOND - MS).await;
    let hit = f.levee.get(1).await.unwrap();
    assert_eq!((*hit, Cached::source(&hit), Cached::age(&hit)), (1, Source::Local, 10 * SECOND - MS));
    sleep(MS).await;
    assert_eq!(f.read().await, Ok((2, false)));
    assert_eq!((f.cache.stats().hits, f.cache.stats().misses), (1, 2));
}

// Real time: a multi-thread runtime cannot be paused, and reads a cheaper clock.
#[tokio::test(flavor = "multi_thread")]
async fn the_ttl_is_an_upper_bound_on_the_cheap_clock_too() {
    let f = fixture(250 * MS, |cache| cache);
    f.read().await.unwrap();
    let loaded_by = Instant::now();
    f.origin.insert(1, 2);
    loop {
        let age_at_least = loaded_by.elapsed();
        if f.read().await == Ok((2, false)) {
            break;
        }
        assert!(age_at_least < 250 * MS);
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_misses_share_a_load_that_fills_even_if_all_leave() {
    let f = fixture(10 * SECOND, |cache| cache);
    f.origin.set_delay(100 * MS);
    timeout(20 * MS, f.levee.get_many([1; 1_000])).await.unwrap_err();
    sleep(100 * MS).await;
    assert_eq!(Cached::source(&f.levee.get(1).await.unwrap()), Source::Local);
    assert_eq!(f.origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_late_misser_looks_again_before_loading() {
    let f = fixture(10 * SECOND, |cache| cache);
    let paused_after_its_miss = f.cache.layer(f.origin.clone()).call(1);
    f.read().await.unwrap();
    paused_after_its_miss.await.unwrap();
    assert_eq!(f.origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_expiry_and_only_shortens() {
    for (elapsed, expected) in [(79, 0..=0), (90, 400..=600), (100, 1_000..=1_000)] {
        let f = fixture(100 * SECOND, |cache| cache.jitter(0.2));
        f.loads_for(0..1_000).await;
        sleep(elapsed * SECOND).await;
        let expired = f.loads_for(0..1_000).await;
        assert!(expected.contains(&expired), "{expired} expired after {elapsed} s");
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_busy_key_is_refreshed_before_it_expires() {
    let items = Keyspace::<u64, u64>::new("items");
    let origin = Origin::table([(1, 1)]).with_delay(50 * MS);
    let levee = Levee::new(&items, LocalHotCacheLayer::new(&items, 10 * SECOND).layer(origin.clone()));
    levee.get(1).await.unwrap();
    for _ in 0..600 {
        sleep(100 * MS).await;
        let value = levee.get(1).await.unwrap();
        assert_eq!((Cached::source(&value), value.is_stale()), (Source::Local, false));
    }
    assert!((7..=8).contains(&origin.calls()), "{} loads", origin.calls());
}

#[tokio::test(start_paused = true)]
async fn stale_readers_do_not_wait_and_one_refresh_lands() {
    let f = fixture(SECOND, |cache| cache.stale_while_revalidate(60 * SECOND));
    f.read().await.unwrap();
    f.origin.insert(1, 2);
    f.origin.set_delay(3 * SECOND);
    sleep(SECOND).await;
    for _ in 0..29 {
        let started = Instant::now();
        assert_eq!((f.read().await, started.elapsed()), (Ok((1, true)), Duration::ZERO));
        sleep(100 * MS).await;
    }
    sleep(200 * MS).await;
    assert_eq!((f.read().await, f.origin.calls(), f.cache.stats().stale), (Ok((2, false)), 2, 29));
}

#[tokio::test(start_paused = true)]
async fn a_stale_window_ends_unless_it_is_endless() {
    for (window, expected) in [(5 * SECOND, Ok((2, false))), (Duration::MAX, Ok((1, true)))] {
        let f = fixture(SECOND, |cache| cache.stale_while_revalidate(window));
        f.read().await.unwrap();
        f.origin.insert(1, 2);
        sleep(if window == Duration::MAX { 10_000_000 * SECOND } else { 6 * SECOND }).await;
        assert_eq!(f.read().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_reload_backs_off_and_then_recovers() {
    for window in [Cache::stale_while_revalidate, Cache::stale_if_error] {
        let f = fixture(SECOND, |cache| window(cache, 60 * SECOND));
        f.read().await.unwrap();
        f.origin.fail();
        sleep(SECOND).await;
        for _ in 0..300 {
            assert_eq!(f.read().await, Ok((1, true)));
            sleep(10 * MS).await;
        }
        assert_eq!(f.origin.calls(), 1 + 3);
        f.origin.recover();
        f.origin.insert(1, 2);
        f.read().await.unwrap();
        sleep(MS).await;
        assert_eq!(f.read().await, Ok((2, false)));
    }
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_timeouts_and_panics_and_is_checked_when_answering() {
    let f = fixture(SECOND, |cache| cache.stale_if_error(20 * SECOND));
    f.read().await.unwrap();
    f.origin.panic();
    sleep(SECOND).await;
    assert_eq!(f.read().await, Ok((1, true)));
    f.origin.hang();
    sleep(SECOND).await;
    assert_eq!(f.read().await, Ok((1, true)));
    // This load starts inside the window, and times out after it.
    sleep(SECOND).await;
    assert_eq!(f.read().await, Err(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn without_a_window_a_failure_is_passed_on_and_not_remembered() {
    let f = fixture(SECOND, |cache| cache.not_found_ttl(30 * SECOND));
    f.read().await.unwrap();
    sleep(SECOND).await;
    f.origin.hang();
    assert_eq!(f.read().await, Err(ErrorKind::Timeout));
    f.origin.recover();
    assert_eq!(f.read().await, Ok((1, false)));
}

#[tokio::test(start_paused = true)]
async fn a_failure_can_be_remembered_briefly() {
    let f = fixture(60 * SECOND, |cache| cache.failure_ttl(SECOND));
    f.origin.fail();
    assert_eq!(f.loads_for([1; 10]).await, 1);
    f.origin.recover();
    assert_eq!(f.read().await, Err(ErrorKind::Origin));
    sleep(SECOND).await;
    assert_eq!(f.read().await, Ok((1, false)));
}

#[tokio::test(start_paused = true)]
async fn an_absence_has_its_own_short_life() {
    let f = fixture(60 * SECOND, |cache| cache);
    assert_eq!(f.loads_for([ABSENT; 10]).await, 1);
    sleep(5 * SECOND).await;
    assert_eq!(f.loads_for([ABSENT; 10]).await, 1);
    assert_eq!(fixture(SECOND, |cache| cache.not_found_ttl(Duration::ZERO)).loads_for([ABSENT; 10]).await, 10);
}

#[tokio::test(start_paused = true)]
async fn an_absence_replaces_the_value_and_never_calls_up_a_stale_one() {
    for not_found_ttl in [Duration::ZERO, SECOND] {
        let f = fixture(SECOND, |cache| cache.stale_if_error(60 * SECOND).not_found_ttl(not_found_ttl));
        f.read().await.unwrap();
        f.origin.remove(1);
        sleep(SECOND).await;
        assert_eq!(f.read().await, Err(ErrorKind::NotFound));
        f.origin.fail();
        sleep(SECOND).await;
        assert_eq!((f.read().await, f.cache.stats().entries), (Err(ErrorKind::Origin), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_absent_keys_pushes_no_value_out() {
    let f = fixture(60 * SECOND, |cache| cache.capacity(100));
    f.loads_for(0..100).await;
    f.loads_for(ABSENT..ABSENT + 20_000).await;
    assert_eq!((f.loads_for(0..100).await, f.cache.stats().negative_entries), (0, 100));
}

#[tokio::test(start_paused = true)]
async fn the_origin_can_shorten_a_ttl_but_not_extend_it() {
    let (origin, levee) = with_origin_ttls(|cache| cache);
    for (key, millis) in [(1, 1_000), (2, 600_000), (3, 0), (4, u64::MAX)] {
        origin.insert(key, millis);
    }
    for (pause, calls) in [(0, [1, 1, 1, 1]), (0, [1, 1, 2, 2]), (1, [2, 1, 3, 3]), (59, [3, 2, 4, 4])] {
        sleep(pause * SECOND).await;
        assert!(levee.get_many(1..=4).await.iter().all(Result::is_ok));
        assert_eq!([1, 2, 3, 4].map(|key| origin.calls_for(&key)), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_has_its_own_deadline() {
    for (first, replaced_at, second, hit_at_5s) in
        [(1_000, 900, 10_000, true), (1_000, 1_100, 10_000, true), (4_000, 2_100, 1_000, false)]
    {
        let (origin, levee) = with_origin_ttls(|cache| cache.refresh_ahead(0.5));
        origin.insert(1, first);
        levee.get(1).await.unwrap();
        origin.insert(1, second);
        sleep(replaced_at * MS).await;
        levee.get(1).await.unwrap();
        sleep((if hit_at_5s { 5_000 } else { 3_500 } - replaced_at) * MS).await;
        assert_eq!(Cached::source(&levee.get(1).await.unwrap()) == Source::Local, hit_at_5s);
    }
}

#[tokio::test(start_paused = true)]
async fn durations_at_the_extremes_neither_panic_nor_last_forever() {
    for (ttl, loads_at_once, loads_later) in
        [(Duration::ZERO, 2, 1), (MS / 2, 1, 1), (500 * MS, 1, 1), (Duration::MAX, 1, 0)]
    {
        let f = fixture(ttl, |cache| {
            cache.jitter(0.2).refresh_ahead(0.2).stale_while_revalidate(SECOND).stale_if_error(Duration::MAX)
        });
        assert_eq!(f.loads_for([1, 1]).await, loads_at_once, "{ttl:?}");
        sleep(3_600 * SECOND).await;
        assert_eq!(f.loads_for([1]).await, loads_later, "{ttl:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_load_that_began_before_an_invalidation_is_stored() {
    for (refresh, absent, clear) in (0..8).map(|bits| (bits & 1 > 0, bits & 2 > 0, bits & 4 > 0)) {
        let f = fixture(SECOND, |cache| cache.stale_while_revalidate(60 * SECOND));
        if refresh {
            f.read().await.unwrap();
            sleep(SECOND).await;
        }
        if absent {
            f.origin.remove(1);
        }
        f.origin.set_delay(100 * MS);
        let early = burst(&f.levee, [1]);
        sleep(50 * MS).await;
        f.origin.insert(1, 2);
        f.origin.set_delay(10 * MS);
        drop(if clear { f.levee.keyspace().clear() } else { f.levee.keyspace().invalidate(&1) });
        assert_eq!(f.read().await, Ok((2, false)));
        early.await;
        sleep(100 * MS).await;
        assert_eq!(f.read().await, Ok((2, false)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_no_stale_fallback() {
    let f = fixture(SECOND, |cache| cache.stale_if_error(60 * SECOND));
    f.read().await.unwrap();
    sleep(SECOND).await;
    f.origin.fail();
    f.levee.keyspace().invalidate(&1).await.unwrap();
    assert_eq!(f.read().await, Err(ErrorKind::Origin));
}

#[tokio::test(start_paused = true)]
async fn a_full_cache_still_merges_and_fences_a_newcomer() {
    let f = fixture(60 * SECOND, |cache| cache.capacity(10));
    f.loads_for((10..20).cycle().take(1_000)).await;
    f.origin.set_delay(100 * MS);
    let callers = burst(&f.levee, [1; 20]);
    sleep(50 * MS).await;
    f.origin.insert(1, 2);
    f.levee.keyspace().invalidate(&1).await.unwrap();
    assert!(callers.await.into_iter().all(|answer| *answer.unwrap() == 1));
    assert_eq!((f.read().await, f.origin.calls_for(&1)), (Ok((2, false)), 2));
}

#[tokio::test(start_paused = true)]
async fn churn_never_exceeds_the_capacity_and_frees_what_it_evicts() {
    for capacity in [1, 2, 100] {
        let (items, token) = (Keyspace::<u64, Arc<()>>::new("items"), Arc::new(()));
        let cache = LocalHotCacheLayer::new(&items, 60 * SECOND).capacity(capacity).failure_ttl(SECOND);
        let value = token.clone();
        let origin =
            lookup_fn(async move |id: u64| if id % 7 == 1 { Err("down") } else { Ok((id % 5 != 1).then_some(value)) });
        let levee = Levee::new(&items, cache.layer(origin));
        let mut random = fastrand::Rng::with_seed(capacity);
        for _ in 0..30_000 {
            let key = if random.bool() { random.u64(..150) } else { random.u64(..) };
            drop(levee.get(key).await);
            if random.u8(..10) == 0 {
                items.invalidate(&key);
            }
            assert!(cache.stats().entries <= capacity && cache.stats().negative_entries <= capacity);
        }
        // Besides the values, the test and the origin's clones hold it.
        assert!(Arc::strong_count(&token) <= capacity as usize + 4, "{} alive", Arc::strong_count(&token));
        drop((levee, cache));
        assert_eq!(Arc::strong_count(&token), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn weights_bound_the_cache_and_an_oversized_value_is_only_served() {
    for unit in [1, 1 << 33] {
        let f = fixture(60 * SECOND, |cache| {
            cache.capacity_by_weight(1_000 * unit, move |&id, _| (if id == 0 { 1_001 } else { 100 }) * unit as usize)
        });
        f.loads_for((1..50).flat_map(|key| [key; 5]).cycle().take(5_000)).await;
        assert!((9..=10).contains(&f.cache.stats().entries), "{:?}", f.cache.stats());
        assert_eq!(f.loads_for([0, 0]).await, 2);
        assert!(f.levee.get(0).await.is_ok() && f.cache.stats().entries >= 9);
    }
}

#[tokio::test(start_paused = true)]
async fn expired_entries_are_dropped_as_new_ones_come() {
    let f = fixture(SECOND, |cache| cache);
    f.loads_for(0..1_000).await;
    sleep(SECOND).await;
    f.loads_for(1_000..1_500).await;
    assert_eq!(f.cache.stats().entries, 500);
}

#[tokio::test(start_paused = true)]
async fn popular_keys_survive_a_scan_and_new_favourites_still_get_in() {
    let f = fixture(3_600 * SECOND, |cache| cache.capacity(1_000));
    let among_strangers =
        |favourites: u64, strangers: u64| (0..10_000).flat_map(move |n| [favourites + n % 500, strangers + n]);
    f.loads_for(among_strangers(0, 100_000)).await;
    f.loads_for(200_000..205_000).await;
    assert!(f.loads_for(0..500).await <= 25);
    f.loads_for(among_strangers(1_000, 300_000).chain(among_strangers(1_000, 400_000))).await;
    assert!(f.loads_for(1_000..1_500).await <= 25);
}

#[tokio::test(start_paused = true)]
async fn a_loop_over_too_many_keys_hits_from_its_second_lap() {
    let f = fixture(3_600 * SECOND, |cache| cache.capacity(1_000));
    f.loads_for(0..1_500).await;
    assert!(f.loads_for(0..1_500).await <= 550);
}

#[tokio::test(start_paused = true)]
async fn traffic_that_suits_a_plain_lru_gets_its_hits() {
    // Each key is read twice, far apart; then working sets that nearly fill the cache follow each other.
    let twice: Vec<u64> = (1_000..11_000).flat_map(|n| [n, n - 350]).collect();
    let phases = (0..40_000).map(|n| n / 4_000 * 1_000 + n % 800).collect();
    for (reads, loads_of_lru) in [(twice, 10_350), (phases, 8_000)] {
        let loads = fixture(3_600 * SECOND, |cache| cache.capacity(1_000)).loads_for(reads).await;
        assert!(loads <= loads_of_lru + 1_000, "{loads} loads against {loads_of_lru}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_came_back_displaces_one_that_did_not() {
    let f = fixture(3_600 * SECOND, |cache| cache.capacity(1_000));
    let strangers = |first: u64| first..first + 1_200;
    f.loads_for(strangers(10_000).chain(0..500).chain(strangers(20_000)).chain(0..500)).await;
    let loads = f.loads_for(strangers(30_000).chain(0..500)).await - 1_200;
    assert!(loads <= 100, "{loads} loads");
}

#[tokio::test(start_paused = true)]
async fn favourites_that_are_no_longer_read_make_room() {
    // Working sets too large for the cache follow each other, so an LRU has no hit. Each is read four times.
    let reads = (0..120_000).map(|n| n / 6_000 * 10_000 + n % 1_500);
    let hits = 120_000 - fixture(3_600 * SECOND, |cache| cache.capacity(1_000)).loads_for(reads).await;
    assert!(hits >= 11_000, "{hits} hits");
}

#[tokio::test(start_paused = true)]
async fn a_heavy_value_is_stored_when_it_comes_back() {
    let f = fixture(3_600 * SECOND, |cache| cache.capacity_by_weight(1_000, |_, _| 300));
    assert!(f.loads_for((0..100).flat_map(|key| [key; 5])).await <= 200);

    // Also in a cache that has never been half full.
    let f = fixture(3_600 * SECOND, |cache| cache.capacity_by_weight(1_000, |&id, _| if id == 0 { 800 } else { 1 }));
    f.loads_for(1..=300).await;
    assert!(f.loads_for([0; 100]).await <= 15);
}

#[tokio::test(start_paused = true)]
async fn a_heavy_value_displaces_many_light_ones_only_when_it_is_hot() {
    for heavy in [300, 3_000, 9_000, 10_000] {
        let weigh = move |&id: &u64, _: &u64| if id == 0 { heavy } else { 1 };
        let f = fixture(3_600 * SECOND, |cache| cache.capacity_by_weight(10_000, weigh));
        f.loads_for((1..=10_000).cycle().take(30_000).chain(20_000..20_100).chain([0; 3])).await;
        assert_eq!(f.cache.stats().entries, 10_000, "weight {heavy}");
        let loads = f.loads_for([0; 100]).await;
        assert!(loads <= 15, "{loads} loads at weight {heavy}");
    }
}

#[tokio::test(start_paused = true)]
async fn heavy_values_take_over_when_light_ones_are_no_longer_read() {
    let weigh = |&id: &u64, _: &u64| if id < 100_000 { 1 } else { 400 };
    let f = fixture(3_600 * SECOND, |cache| cache.capacity_by_weight(10_000, weigh));
    f.loads_for(0..11_000).await;
    let loads = f.loads_for((100_000..102_000).flat_map(|key| [key; 4])).await;
    assert!(loads <= 4_100, "{loads} loads");
}

#[tokio::test(start_paused = true)]
async fn any_weights_are_served_and_stay_within_the_total() {
    for (seed, total) in (0..).zip([1_000, 1_000_000, u64::MAX / 2, u64::MAX].repeat(5)) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut weights: Vec<u64> = (0..30).map(|_| 1 + (random.u64(..total) >> random.u32(..6))).collect();
        let weigh = weights.clone();
        let f =
            fixture(3_600 * SECOND, |cache| cache.capacity_by_weight(total, move |&id, _| weigh[id as usize] as usize));
        for _ in 0..200 {
            let key = random.u64(..30);
            for _ in 0..random.u8(1..20) {
                assert!(f.levee.get(key).await.is_ok(), "seed {seed}");
            }
        }
        weights.sort();
        let lightest = weights.iter().take(f.cache.stats().entries as usize).map(|&weight| u128::from(weight));
        assert!(lightest.sum::<u128>() <= total.into(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn hot_heavy_values_can_fill_the_whole_cache() {
    let weigh = |&id: &u64, _: &u64| if id < 10 { 100_000 } else { 500 };
    let f = fixture(3_600 * SECOND, |cache| cache.capacity_by_weight(1_000_000, weigh));
    f.loads_for((10..2_010).flat_map(|key| [key; 20])).await;
    f.loads_for((0..10).cycle().take(300)).await;
    assert_eq!(f.loads_for(0..10).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_hash_panics_now_and_then_leaves_the_cache_working() {
    thread_local!(static HASHES_LEFT: std::cell::Cell<u64> = const { std::cell::Cell::new(u64::MAX) });
    #[derive(Clone, PartialEq, Eq)]
    struct Touchy(u64);
    impl std::hash::Hash for Touchy {
        fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
            if HASHES_LEFT.replace(HASHES_LEFT.get().wrapping_sub(1)) == 0 {
                std::panic::resume_unwind(Box::new(()));
            }
            self.0.hash(hasher);
        }
    }
    let items = Keyspace::new("items");
    let cache = LocalHotCacheLayer::new(&items, 60 * SECOND).capacity(24);
    let levee = Levee::new(&items, cache.layer(lookup_fn(async |key: Touchy| Ok::<_, Error>(Some(key.0)))));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let key = random.u64(..40);
        HASHES_LEFT.set(random.u64(..100));
        let read = tokio::spawn(levee.get(Touchy(key))).await;
        assert!(read.ok().and_then(Result::ok).is_none_or(|value| *value == key));
        HASHES_LEFT.set(u64::MAX);
        drop(items.invalidate(&Touchy(random.u64(..200))));
    }
    for key in 100..200 {
        assert_eq!(*levee.get(Touchy(key)).await.unwrap(), key);
    }
    assert_eq!(cache.stats().entries, 24);
}

/// Uses its keyspace when it is dropped.
struct Meddler(Keyspace<u64, Meddler>, u64);

impl Drop for Meddler {
    fn drop(&mut self) {
        self.0.invalidate(&(self.1 + 1_000));
        if self.1.is_multiple_of(7) {
            self.0.clear();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn values_are_dropped_while_no_lock_is_held() {
    let items = Keyspace::new("items");
    let (cache, keyspace) = (LocalHotCacheLayer::new(&items, SECOND).capacity(3), items.clone());
    let origin = lookup_fn(async move |id: u64| Ok::<_, Error>(Some(Meddler(keyspace, id))));
    let levee = Levee::new(&items, cache.layer(origin));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let key = random.u64(..8);
        match random.u8(..20) {
            0 => drop(items.clear()),
            1 => drop(items.invalidate(&key)),
            2 => sleep(SECOND).await,
            _ => assert_eq!(levee.get(key).await.unwrap().1, key),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_panicking_weigher_fails_the_read_and_nothing_else() {
    let f = fixture(SECOND, |cache| {
        cache.capacity_by_weight(10, |&id, _| if id == 1 { std::panic::resume_unwind(Box::new(())) } else { 1 })
    });
    assert_eq!(f.read().await, Err(ErrorKind::Origin));
    assert_eq!(f.loads_for([2, 2]).await, 1);
}

#[test]
fn threads_that_share_a_hot_value_all_see_its_invalidation() {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    let f = fixture(3_600 * SECOND, |cache| cache);
    for version in 1..=3 {
        f.origin.insert(1, version);
        f.levee.keyspace().invalidate(&1);
        let read_often = async || {
            for _ in 0..5_000 {
                assert_eq!(f.read().await, Ok((version, false)));
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| runtime.block_on(read_often())))));
    }
    assert_eq!(f.origin.calls(), 3);
}

#[test]
fn clones_on_any_thread_share_the_cache_and_leave_the_origin_alone() {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    let pool = Arc::new(());
    let held = pool.clone();
    let cache = LocalHotCacheLayer::new(&Keyspace::<u64, u64>::new("items"), 60 * SECOND);
    let mut service = cache.layer(lookup_fn(async move |id: u64| {
        drop(held);
        Ok::<_, Error>(Some(id))
    }));
    for _ in 0..40 {
        // Each service is a clone of a clone from another thread, which is then dropped.
        service = std::thread::scope(|scope| scope.spawn(|| service.clone()).join().unwrap());
        let clones = vec![service.clone(); 100];
        assert!(Arc::strong_count(&pool) <= 3, "{} clones of the origin", Arc::strong_count(&pool) - 1);
        clones.into_iter().for_each(|clone| assert_eq!(*runtime.block_on(clone.oneshot(7)).unwrap(), 7));
    }
    drop(service);
    assert_eq!((cache.stats().loads, Arc::strong_count(&pool)), (1, 1));
}

#[test]
fn a_hit_allocates_nothing() {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    let f = fixture(3_600 * SECOND, |cache| cache);
    let mut service = f.cache.layer(f.origin.clone());
    let mut read_all = async || {
        for key in (0..1_000).chain([ABSENT]) {
            let answers: [Result<_, Error>; 3] =
                [service.call(key).await, service.clone().oneshot(key).await, f.levee.get(key).await];
            assert!(answers.iter().all(|answer| answer.is_ok() == (key != ABSENT)));
        }
    };
    runtime.block_on(read_all());
    // With `metrics`, a busy counter starts a task ten times a second. Outside a runtime it cannot.
    let heap = allocation_counter::measure(|| futures::FutureExt::now_or_never(read_all()).unwrap());
    assert_eq!(heap.count_total, 0);
}

#[test]
fn bad_settings_name_themselves() {
    type Setter = fn(Cache) -> Cache;
    let cases: [(Setter, &str); 5] = [
        (|cache| cache.jitter(1.5), "jitter must be at least 0.0 and below 1.0"),
        (|cache| cache.jitter(f64::NAN), "jitter must be"),
        (|cache| cache.refresh_ahead(-0.1), "refresh_ahead must be"),
        (|cache| cache.capacity(0), "capacity must be at least 1"),
        (|cache| cache.capacity_by_weight(0, |_, _| 1), "capacity_by_weight must be at least 1"),
    ];
    for (configure, expected) in cases {
        let panic = std::panic::catch_unwind(|| drop(fixture(SECOND, configure))).unwrap_err();
        let message =
            panic.downcast_ref::<String>().map_or_else(|| *panic.downcast_ref::<&str>().unwrap(), String::as_str);
        assert!(message.contains(expected), "{message}");
    }
}
