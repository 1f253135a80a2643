//! `Keyspace`, `Levee`, `Cached` and `Error`.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};
use tower_levee::testing::{Origin, burst};
use tower_levee::{Cached, Error, ErrorKind, Keyspace, Levee, LocalHotCacheLayer, lookup_fn};

const MS: Duration = Duration::from_millis(1);

async fn filled() -> (Origin<u64, u64>, Levee<u64, u64>) {
    let (items, origin) = (Keyspace::new("items"), Origin::table([(1, 1), (2, 1)]));
    let levee = Levee::new(&items, LocalHotCacheLayer::new(&items, 60_000 * MS).layer(origin.clone()));
    levee.get_many(1..=3).await;
    (origin, levee)
}

#[tokio::test(start_paused = true)]
async fn a_write_keeps_its_own_error_and_invalidates_all_the_same() {
    let (origin, levee) = filled().await;
    let write = levee.keyspace().write(1, async move {
        origin.insert(1, 2);
        Err::<(), _>(io::ErrorKind::TimedOut)
    });
    assert_eq!(write.await, Err(io::ErrorKind::TimedOut));
    assert_eq!(*levee.get(1).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_write_runs_to_its_end_and_then_invalidates() {
    let (origin, levee) = filled().await;
    drop(levee.keyspace().write(1, async move {
        sleep(100 * MS).await;
        origin.insert(1, 2);
    }));
    sleep(50 * MS).await;
    assert_eq!(*levee.get(1).await.unwrap(), 1);
    sleep(51 * MS).await;
    assert_eq!(*levee.get(1).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_panicking_write_invalidates_and_passes_the_panic_on() {
    let (origin, levee) = filled().await;
    let write = levee.keyspace().write(1, async move {
        origin.insert(1, 2);
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(tokio::spawn(write).await.unwrap_err().is_panic());
    assert_eq!(*levee.get(1).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_every_key_it_touched_even_after_it_ended() {
    let (origin, levee) = filled().await;
    let database = origin.clone();
    let write = levee.keyspace().write_with(|touched| async move {
        for key in [1, 3] {
            database.insert(key, 2);
            touched.add(key);
        }
        touched
    });
    let touched = write.await;
    origin.insert(2, 2);
    touched.add(2);
    assert!(levee.get_many(1..=3).await.into_iter().all(|answer| *answer.unwrap() == 2));
}

#[test]
fn everything_can_be_built_and_started_outside_a_runtime() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (items, origin) = (Keyspace::<u64, u64>::new("items"), Origin::table([(1, 1)]).with_delay(MS));
    let levee = Levee::new(&items, LocalHotCacheLayer::new(&items, 60_000 * MS).layer(origin.clone()));
    assert_eq!(*runtime.block_on(levee.get(1)).unwrap(), 1);
    runtime.block_on(items.write(1, async move { origin.insert(1, 2) }));
    assert_eq!(*runtime.block_on(levee.get(1)).unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn string_keys_are_read_and_invalidated_by_str() {
    let (users, origin) = (Keyspace::<String, u8>::new("users"), Origin::table([("ada".to_owned(), 1)]));
    let levee = Levee::new(&users, LocalHotCacheLayer::new(&users, 1_000 * MS).layer(origin.clone()));
    assert_eq!(*levee.get_ref("ada").await.unwrap(), 1);
    origin.remove("ada".into());
    users.invalidate("ada").await.unwrap();
    assert!(levee.get_optional("ada".into()).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_levee_waits_for_a_foreign_layer_on_top_and_holds_none_of_its_permits() {
    let (items, origin) = (Keyspace::<u64, u64>::new("items"), Origin::new(|&id| Some(id)).with_delay(10 * MS));
    let levee = Levee::new(
        &items,
        ServiceBuilder::new().concurrency_limit(1).map_response(|id| id + 1).service(origin.clone()),
    );
    timeout(MS, levee.get_many(0..3)).await.unwrap_err();
    assert!(burst(&levee, 0..10).await.into_iter().map(|answer| *answer.unwrap()).eq(1..=10));
    assert_eq!(origin.peak_in_flight(), 1);
}

#[test]
fn a_cached_value_serialises_as_itself_and_stays_out_of_debug() {
    #[derive(serde::Serialize)]
    struct NotClone {
        password: &'static str,
    }
    let value = Cached::new(NotClone { password: "swordfish" });
    let shortened = value.clone().with_ttl(MS);
    assert_eq!(serde_json::to_string(&shortened).unwrap(), r#"{"password":"swordfish"}"#);
    assert!(std::ptr::eq(&*value, &*shortened));
    assert!(!format!("{value:?}").contains("swordfish"));
}

#[test]
fn our_own_error_is_unwrapped_however_it_was_boxed() {
    let wrapped = [
        Error::new(Error::not_found()),
        Error::new(BoxError::from(Error::not_found())),
        Error::new(anyhow::Error::from(Error::not_found())),
    ];
    assert_eq!(wrapped.map(|error| error.kind()), [ErrorKind::NotFound; 3]);
    assert_eq!(allocation_counter::measure(|| drop(Error::new(Error::not_found()).clone())).count_total, 0);
}

#[tokio::test]
async fn the_origins_error_is_reachable_through_anyhow() {
    use anyhow::Context;
    let origin = lookup_fn(async |with_context: bool| -> anyhow::Result<Option<HashMap<u8, u8>>> {
        let failed = Err(io::Error::from(io::ErrorKind::BrokenPipe));
        if with_context { failed.context("reading items") } else { Ok(failed?) }
    });
    for with_context in [false, true] {
        let error = origin.oneshot(with_context).await.unwrap_err();
        assert_eq!(error.downcast_ref::<io::Error>().map(io::Error::kind), Some(io::ErrorKind::BrokenPipe));
    }
}

#[test]
#[should_panic(expected = "load_timeout must be longer than zero")]
fn a_zero_load_timeout_is_refused() {
    drop(Keyspace::<u64, u64>::new("items").load_timeout(Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn towers_timeout_is_a_timeout() {
    let origin = Origin::table([(1, 1)]);
    origin.hang();
    let stack = tower::timeout::Timeout::new(origin, Duration::from_secs(1));
    let error = Levee::<u64, u64>::new(&Keyspace::new("keys"), stack).get(1).await.unwrap_err();
    assert_eq!(error.kind(), tower_levee::ErrorKind::Timeout);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_poll_ready_holds_no_capacity() {
    use std::task::{Context, Poll};

    #[derive(Clone)]
    struct NeverReady;

    impl tower::Service<u64> for NeverReady {
        type Response = u64;
        type Error = Error;
        type Future = std::future::Ready<Result<u64, Error>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
            std::panic::resume_unwind(Box::new("the pool is broken"))
        }

        fn call(&mut self, _: u64) -> Self::Future {
            unreachable!()
        }
    }

    let limited = tower::limit::ConcurrencyLimit::new(NeverReady, 1);
    let [first, second] = [(); 2].map(|()| Levee::<u64, u64>::new(&Keyspace::new("items"), limited.clone()));
    first.get(1).await.unwrap_err();
    let answer = tokio::time::timeout(Duration::from_secs(1), second.get(1)).await;
    assert_eq!(answer.expect("the first call still has the only permit").unwrap_err().kind(), ErrorKind::Origin);
}
