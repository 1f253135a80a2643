//! What an operator sees: the exported metrics, the spans and the logs.

#[path = "redis/support/server.rs"]
#[expect(dead_code, reason = "the Redis tests use the rest")]
mod server;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::stream;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tokio::time::{advance, sleep, timeout};
use tower::ServiceBuilder;
use tower_levee::testing::{Origin, burst};
use tower_levee::{
    BatchLayer, BloomGuardLayer, CircuitBreakerLayer, FallbackLayer, HotKeysLayer, Keyspace, Levee, LocalHotCacheLayer,
    OriginRateLimitLayer, RedisCacheLayer, RedisStore, lookup_fn,
};

use self::server::Server;

const MINUTE: Duration = Duration::from_secs(60);

/// The process's one recorder. Tests keep apart by the names of their keyspaces and layers.
static METRICS: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().set_buckets(&[0.2, 1.0]).unwrap().install_recorder().unwrap());

static LOG: LazyLock<Log> = LazyLock::new(|| {
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(|| LOG.clone()).init();
    Log::default()
});

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn observe() {
    LazyLock::force(&METRICS);
    LazyLock::force(&LOG);
}

fn logged(text: &str) -> Vec<String> {
    String::from_utf8_lossy(&LOG.0.lock()).lines().filter(|line| line.contains(text)).map(Into::into).collect()
}

fn value(series: &str) -> Option<f64> {
    METRICS.render().lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}

/// Busy counters and gauges are exported a moment late.
async fn eventually(series: &str, wanted: impl Fn(f64) -> bool) {
    let reached = timeout(MINUTE, async {
        while !value(series).is_some_and(&wanted) {
            sleep(Duration::from_millis(20)).await;
        }
    });
    assert!(reached.await.is_ok(), "{series} is {:?} in:\n{}", value(series), METRICS.render());
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("levee_")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_cache_exports_its_hits_misses_stale_answers_merges_and_load_times() {
    observe();
    let items = Keyspace::<u64, u64>::new("counted");
    let origin = Origin::table([(1, 1)]).with_delay(Duration::from_millis(300));
    let cache = LocalHotCacheLayer::new(&items, MINUTE).stale_if_error(MINUTE);
    let service = ServiceBuilder::new().layer(cache).service(origin.clone());

    burst(&service, [1; 10]).await;
    burst(&service, [1; 1_000]).await;
    advance(MINUTE).await;
    origin.fail();
    burst(&service, [1]).await;

    let labels = r#"keyspace="counted",tier="local""#;
    for (name, count) in [
        ("levee_cache_hits_total", 1_000.0),
        ("levee_cache_misses_total", 11.0),
        ("levee_cache_stale_total", 1.0),
        ("levee_merged_calls_total", 9.0),
        ("levee_loads_total", 2.0),
    ] {
        eventually(&format!("{name}{{{labels}}}"), |value| value == count).await;
    }
    let loads_within = |bound| value(&format!(r#"levee_load_seconds_bucket{{{labels},le="{bound}"}}"#));
    assert_eq!((loads_within("0.2"), loads_within("1")), (Some(0.0), Some(2.0)));
}

#[tokio::test(start_paused = true)]
async fn the_limiter_exports_origin_calls_and_refusals() {
    observe();
    let limiter = OriginRateLimitLayer::per_second(1).burst(3).max_wait(Duration::ZERO).name("limited");
    burst(&ServiceBuilder::new().layer(limiter).service(Origin::table([(1, 1)])), [1; 10]).await;

    assert_eq!(value(r#"levee_origin_calls_total{layer="limited"}"#), Some(3.0));
    assert_eq!(value(r#"levee_limiter_refusals_total{layer="limited"}"#), Some(7.0));
}

#[tokio::test(start_paused = true)]
async fn the_breaker_exports_its_state_and_logs_each_change_once() {
    observe();
    let origin = Origin::table([(1, 1)]);
    let breaker = CircuitBreakerLayer::new().consecutive_failures(3).open_for(MINUTE).name("tripped");
    let service = ServiceBuilder::new().layer(breaker).service(origin.clone());
    let state = || value(r#"levee_breaker_state{layer="tripped"}"#);
    assert_eq!(state(), Some(0.0));

    origin.fail();
    burst(&service, [1; 103]).await;
    assert_eq!(state(), Some(1.0));
    assert_eq!(value(r#"levee_breaker_refusals_total{layer="tripped"}"#), Some(100.0));
    assert_eq!(logged("tripped").len(), 1, "opened");

    origin.recover();
    advance(MINUTE).await;
    burst(&service, [1; 100]).await;
    assert_eq!(state(), Some(0.0));
    assert_eq!(logged("tripped").len(), 3, "opened, half-open, closed");
}

#[tokio::test(start_paused = true)]
async fn a_span_covers_each_load_inside_the_span_of_its_first_caller() {
    observe();
    let items = Keyspace::<u64, u64>::new("spanned");
    let origin = lookup_fn(async |id| {
        sleep(Duration::from_millis(10)).await;
        tracing::info!("said by the origin");
        Ok::<_, io::Error>(Some(id))
    });
    let levee =
        Levee::new(&items, ServiceBuilder::new().layer(LocalHotCacheLayer::new(&items, MINUTE)).service(origin));

    tracing::Instrument::instrument(async { levee.get_many([1; 5]).await }, tracing::info_span!("request")).await;

    let lines = logged("said by the origin");
    assert_eq!(lines.len(), 1);
    assert!(lines[0].contains(r#"request:levee_load{keyspace="spanned" tier="local"}"#), "{}", lines[0]);
}

#[tokio::test]
async fn a_full_stack_exports_what_the_docs_and_alerts_name_and_never_a_key() {
    observe();
    let mut server = Server::start();
    let redis = RedisStore::open(server.url()).unwrap().budget(MINUTE);
    let items = Keyspace::<String, u64>::new("full");
    let key = || "secret-key".to_owned();
    let bloom =
        BloomGuardLayer::new(&items, 100, move || stream::iter([Ok::<_, io::Error>(key())])).verify_per_second(0);
    let stack = ServiceBuilder::new()
        .layer(&bloom)
        .layer(HotKeysLayer::per_second(&items, 1).window(MINUTE))
        .layer(FallbackLayer::new(&items, |_, _| 0))
        // It stores nothing, so that every read reaches Redis.
        .layer(LocalHotCacheLayer::new(&items, Duration::ZERO))
        .layer(RedisCacheLayer::new(&items, &redis, MINUTE))
        .layer(BatchLayer::new().name("full"))
        .layer(CircuitBreakerLayer::new().name("full"))
        .layer(OriginRateLimitLayer::per_second(1_000).name("full"))
        .service(Origin::table([(key(), 1)]).batched());
    let levee = Levee::new(&items, stack);
    bloom.wait_until_built().await.unwrap();
    let reader = levee.clone();
    let traffic = tokio::spawn(async move {
        loop {
            reader.get_many([key(), "secret-absent-key".into()]).await;
            sleep(Duration::from_millis(5)).await;
        }
    });

    for series in [
        r#"levee_cache_hits_total{keyspace="full",tier="redis"}"#,
        r#"levee_cache_misses_total{keyspace="full",tier="redis"}"#,
        r#"levee_bloom_refused_total{keyspace="full"}"#,
        r#"levee_bloom_fill_ratio{keyspace="full"}"#,
        r#"levee_hot_keys{keyspace="full"}"#,
        r#"levee_batches_total{layer="full"}"#,
    ] {
        eventually(series, |value| value > 0.0).await;
    }
    server.kill();
    drop(items.invalidate(&key()));
    let address = format!("127.0.0.1:{}", server.port);
    eventually(&format!(r#"levee_redis_errors_total{{layer="redis {address}"}}"#), |errors| errors > 1.0).await;
    eventually(r#"levee_redis_unconfirmed_invalidations{keyspace="full"}"#, |count| count == 1.0).await;
    traffic.abort();

    let exposition = METRICS.render();
    assert!(!exposition.contains("secret"), "{exposition}");
    assert_eq!(logged("secret"), [""; 0]);
    for series in exposition.lines().filter(|line| line.starts_with("levee_")) {
        assert!(series.contains("{keyspace=") || series.contains("{layer="), "{series}");
    }

    let exported = metric_names(&exposition);
    for rules in [include_str!("../docs/alerts.yml"), include_str!("alerts.yml")] {
        let named = metric_names(rules);
        assert!(!named.is_empty() && named.is_subset(&exported), "not exported: {:?}", &named - &exported);
    }
    let documented = metric_names(include_str!("../docs/observability.md"));
    let families = exposition.lines().filter(|line| line.starts_with("# TYPE")).flat_map(metric_names);
    assert_eq!(families.filter(|name| !documented.contains(name)).collect::<Vec<_>>(), [""; 0], "not documented");
}
