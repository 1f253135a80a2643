//! Warms a cache from a file of keys, through a batching, limited stack, with a progress bar.
//!
//! ```text
//! seq 500000 > keys.txt
//! cargo run --release --features redis --example warm_up -- keys.txt --redis redis://127.0.0.1
//! ```

#[path = "common/key_file.rs"]
mod key_file;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::stream;
use indicatif::{ProgressBar, ProgressStyle};
use tower::{Layer, ServiceBuilder};
use tower_levee::redis::{RedisCacheLayer, RedisStore};
use tower_levee::warm_up::{WarmUp, WarmUpReport};
use tower_levee::{BatchLayer, CircuitBreakerLayer, Keyspace, Levee, LocalHotCacheLayer, OriginRateLimitLayer};

use crate::key_file::read_keys;

const TTL: Duration = Duration::from_secs(1_800);

const HELP: &str = "\
Loads each key of FILE from a simulated database into a cache.

Usage: cargo run --release --features redis --example warm_up -- FILE [--redis URL]

  FILE         UTF-8 text with one key per line, plain or gzipped
  --redis URL  Fill this Redis, under `warm-up-example:`, instead of a local cache
  -h, --help   Print this help
";

/// Stands for `SELECT * FROM items WHERE id = ANY($1)`.
async fn find_items(ids: Vec<String>) -> io::Result<HashMap<String, String>> {
    tokio::time::sleep(Duration::from_millis(2)).await;
    Ok(ids.into_iter().map(|id| (id.clone(), format!("item {id}"))).collect())
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    if args.contains(["-h", "--help"]) {
        return Ok(io::stdout().write_all(HELP.as_bytes())?);
    }
    let redis_url: Option<String> = args.opt_value_from_str("--redis")?;
    let file = match args.finish().as_slice() {
        [file] if !file.as_encoded_bytes().starts_with(b"-") => PathBuf::from(file),
        _ => bail!("expected one key file and at most --redis URL; --help says more"),
    };

    let items = Keyspace::<String, String>::new("warm-up-example");
    let origin = ServiceBuilder::new()
        .layer(BatchLayer::new())
        .layer(CircuitBreakerLayer::new())
        .layer(OriginRateLimitLayer::per_second(2_000))
        .service_fn(find_items);
    let report = if let Some(url) = redis_url {
        let store = RedisStore::open(url)?;
        store.ping().await.context("Redis does not answer")?;
        let redis = RedisCacheLayer::new(&items, &store, TTL);
        let report = warm(&Levee::new(&items, redis.layer(origin)), &file).await?;
        // A sick Redis fails no read, so the report cannot show it.
        let missed = redis.stats().unleased_loads + redis.stats().unstorable;
        ensure!(missed == 0, "{missed} keys were loaded but did not reach Redis; run this again");
        report
    } else {
        let local = LocalHotCacheLayer::new(&items, TTL).capacity(1_000_000);
        warm(&Levee::new(&items, local.layer(origin)), &file).await?
    };
    match report.first_error {
        Some(error) => bail!("{} keys failed, the first because {error}", report.failed),
        None => Ok(()),
    }
}

async fn warm(levee: &Levee<String, String>, file: &Path) -> Result<WarmUpReport> {
    let bar = progress_bar(file)?;
    let report = WarmUp::new(levee).on_progress(|_| bar.inc(1)).try_run_stream(stream::iter(read_keys(file)?)).await;
    bar.finish_and_clear();
    let report = report?;
    let WarmUpReport { loaded, already_cached, not_found, failed, .. } = report;
    writeln!(
        io::stdout(),
        "{} keys in {:.1} s: {loaded} loaded, {already_cached} already cached, {not_found} not found, {failed} failed",
        report.done(),
        bar.elapsed().as_secs_f64(),
    )?;
    Ok(report)
}

/// Counting the keys also finds a bad line before anything is loaded. A pipe can be read only once.
fn progress_bar(file: &Path) -> Result<ProgressBar> {
    if !file.is_file() {
        return Ok(ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {human_pos} keys")?));
    }
    let total = read_keys::<String>(file)?.try_fold(0, |count, key| key.map(|_| count + 1))?;
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} keys, {eta} left")?;
    Ok(ProgressBar::new(total).with_style(style))
}
