//! The singleflight layer, alone.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_levee::singleflight::Singleflight;
use tower_levee::testing::{Origin, OriginDown, burst};
use tower_levee::{Error, ErrorKind, Keyspace, Levee, SingleflightLayer, lookup_fn};
use tracing::Instrument;

const MS: Duration = Duration::from_millis(1);

type Database = Origin<u64, u64>;

fn setup() -> (Keyspace<u64, u64>, Database, Singleflight<Database, u64, u64>) {
    let items = Keyspace::new("items").load_timeout(1_000 * MS);
    let origin = Origin::new(|&id| (id < 100).then_some(id * 10)).with_delay(100 * MS);
    let service = SingleflightLayer::new(&items).layer(origin.clone());
    (items, origin, service)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_callers_make_one_call_for_each_key() {
    let (items, origin, _) = setup();
    let layer = SingleflightLayer::new(&items);
    let answers = burst(&layer.layer(origin.clone()), [1, 2].repeat(500)).await;
    assert!(answers.into_iter().map(|answer| *answer.unwrap()).eq([10, 20].repeat(500)));
    assert_eq!((origin.calls(), layer.stats().loads, layer.stats().merged), (2, 2, 998));
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_on_several_threads_share_the_call() {
    let layer = SingleflightLayer::new(&Keyspace::<u64, u64>::new("items"));
    let origin = Origin::table([(1, 10)]);
    origin.hold();
    let callers = burst(&layer.layer(origin.clone()), [1; 1_000]);
    while layer.stats().merged < 999 {
        tokio::task::yield_now().await;
    }
    origin.release();
    assert!(callers.await.iter().all(Result::is_ok));
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn every_caller_can_inspect_the_error_and_the_next_starts_afresh() {
    let (_, origin, service) = setup();
    origin.fail();
    for answer in burst(&service, [1; 3]).await {
        assert_eq!(answer.unwrap_err().downcast_ref(), Some(&OriginDown));
    }
    origin.recover();
    assert_eq!(*service.oneshot(1).await.unwrap(), 10);
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_absence_is_shared_and_nothing_is_kept() {
    let (_, origin, service) = setup();
    for round in 1..=2 {
        assert!(
            burst(&service, [404; 3]).await.into_iter().all(|answer| answer.unwrap_err().kind() == ErrorKind::NotFound)
        );
        assert_eq!(origin.calls(), round);
    }
}

#[tokio::test(start_paused = true)]
async fn the_load_goes_on_when_the_first_caller_leaves() {
    let (_, origin, service) = setup();
    let started = Instant::now();
    timeout(20 * MS, service.clone().oneshot(1)).await.unwrap_err();
    assert!(burst(&service, [1; 4]).await.iter().all(Result::is_ok));
    assert_eq!((started.elapsed(), origin.calls()), (100 * MS, 1));
}

#[tokio::test(start_paused = true)]
async fn a_first_caller_that_is_no_longer_polled_holds_nobody_up() {
    let (_, origin, service) = setup();
    let mut first = service.clone().oneshot(1);
    timeout(MS, &mut first).await.unwrap_err();
    assert_eq!(*service.oneshot(1).await.unwrap(), 10);
    assert_eq!((*first.await.unwrap(), origin.calls()), (10, 1));
}

#[tokio::test(start_paused = true)]
async fn a_hung_load_is_dropped_at_the_timeout() {
    let (_, origin, service) = setup();
    origin.hang();
    let started = Instant::now();
    assert!(burst(&service, [1; 3]).await.into_iter().all(|answer| answer.unwrap_err().kind() == ErrorKind::Timeout));
    assert_eq!((started.elapsed(), origin.in_flight()), (1_000 * MS, 0));
    origin.recover();
    assert_eq!(*service.oneshot(1).await.unwrap(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_polled_only_to_start_and_to_finish() {
    let (_, _, service) = setup();
    let polls = AtomicUsize::new(0);
    let counted = |mut call: tower::util::Oneshot<_, _>| {
        let polls = &polls;
        std::future::poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            std::pin::Pin::new(&mut call).poll(cx)
        })
    };
    let (first, second) = tokio::join!(counted(service.clone().oneshot(1)), counted(service.oneshot(1)));
    assert!(first.is_ok() && second.is_ok());
    assert_eq!(polls.load(Relaxed), 4);
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_sends_later_callers_to_a_new_load() {
    let (items, origin, service) = setup();
    let early = burst(&service, [1]);
    sleep(50 * MS).await;
    origin.insert(1, 11);
    items.invalidate(&1).await.unwrap();
    let late = burst(&service, [1]);
    // The old load ends first, and must not unregister the new one.
    sleep(60 * MS).await;
    assert_eq!(*service.oneshot(1).await.unwrap(), 11);
    assert_eq!((*early.await.remove(0).unwrap(), *late.await.remove(0).unwrap(), origin.calls()), (10, 11, 2));
}

#[tokio::test(start_paused = true)]
async fn an_origin_may_ask_its_own_stack_for_another_key_but_not_for_the_same() {
    let items = Keyspace::<u64, u64>::new("items").load_timeout(1_000 * MS);
    let stack = Arc::new(OnceLock::<Levee<u64, u64>>::new());
    let inner = stack.clone();
    let origin = lookup_fn(async move |id: u64| match id {
        1 => Ok(Some(*inner.get().unwrap().get(2).await? + 1)),
        2 => Ok::<_, Error>(Some(20)),
        _ => Ok(Some(*inner.get().unwrap().get(id).await?)),
    });
    let levee = stack.get_or_init(|| Levee::new(&items, SingleflightLayer::new(&items).layer(origin)));
    assert_eq!(*levee.get(1).await.unwrap(), 21);
    let started = Instant::now();
    assert_eq!(levee.get(3).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(started.elapsed(), 1_000 * MS);
}

struct Request {
    key: (u32, u64),
    trace_id: &'static str,
}

impl Borrow<(u32, u64)> for Request {
    fn borrow(&self) -> &(u32, u64) {
        &self.key
    }
}

#[tokio::test(start_paused = true)]
async fn the_origin_gets_the_whole_request_inside_the_callers_span() {
    use tracing_subscriber::registry::LookupSpan;
    // Global, because a test on another thread may be the first to reach the span, and tracing remembers its answer.
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    tracing::callsite::rebuild_interest_cache();
    let origin = lookup_fn(async |request: Request| {
        sleep(MS).await;
        let id = tracing::Span::current().id().unwrap();
        let spans = tracing::dispatcher::get_default(|dispatch| {
            let span = dispatch.downcast_ref::<tracing_subscriber::Registry>().unwrap().span(&id).unwrap();
            span.scope().map(|span| span.name()).collect::<Vec<_>>().join(" in ")
        });
        Ok::<_, Error>(Some(format!("{} {} {spans}", request.key.0, request.trace_id)))
    });
    let service = SingleflightLayer::new(&Keyspace::<(u32, u64), String>::new("items")).layer(origin);
    let call = |tenant, trace_id| {
        service.clone().oneshot(Request { key: (tenant, 1), trace_id }).instrument(tracing::info_span!("handler"))
    };
    let answers = futures::future::try_join_all([call(7, "a"), call(7, "b"), call(8, "c")]).await.unwrap();
    let answers: Vec<_> = answers.iter().map(|answer| answer.as_str()).collect();
    assert_eq!(answers, ["7 a levee_load in handler", "7 a levee_load in handler", "8 c levee_load in handler"]);
}

#[test]
fn a_load_whose_runtime_stops_frees_its_key() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (_, origin, service) = setup();
    runtime().block_on(async { timeout(MS, service.clone().oneshot(1)).await.unwrap_err() });
    assert_eq!(*runtime().block_on(service.oneshot(1)).unwrap(), 10);
    assert_eq!(origin.calls(), 2);
}

#[test]
fn a_load_on_a_runtime_that_nobody_drives_times_out_for_the_others() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (_, _, service) = setup();
    let idle = runtime();
    idle.block_on(async { timeout(MS, service.clone().oneshot(1)).await.unwrap_err() });
    runtime().block_on(async {
        let joined = timeout(2_000 * MS, service.clone().oneshot(1)).await.expect("it hung");
        assert_eq!(joined.unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(*service.oneshot(1).await.unwrap(), 10);
    });
}

#[tokio::test(start_paused = true)]
async fn a_long_chain_of_loads_does_not_overflow_the_stack() {
    let items = Keyspace::<u64, u64>::new("items");
    let stack = Arc::new(OnceLock::<Levee<u64, u64>>::new());
    let own = stack.clone();
    let origin = lookup_fn(async move |n: u64| match n {
        0 => Ok::<_, Error>(Some(0)),
        _ => Ok(Some(n + *own.get().unwrap().get(n - 1).await?)),
    });
    let levee = stack.get_or_init(|| Levee::new(&items, SingleflightLayer::new(&items).layer(origin)));
    assert_eq!(*levee.get(10_000).await.unwrap(), 50_005_000);
}
