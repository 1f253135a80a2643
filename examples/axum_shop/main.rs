//! A small shop on axum, sqlx and SQLite, with a different stack behind each endpoint.
//!
//! ```text
//! cargo run --example axum_shop --features axum,redis,metrics
//! curl -i http://127.0.0.1:3000/items/42
//! ```
//!
//! `shop.rs` has the stacks, and `routes.rs` the reads and the writes.

mod database;
mod routes;
mod shop;

use std::env::{self, VarError};
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tower_levee::RedisStore;

use crate::database::Database;
use crate::shop::Shop;

const HELP: &str = "\
A small shop on axum, sqlx and SQLite, with a different stack behind each endpoint.

It takes no arguments, and reads these environment variables:
  SHOP_ADDR  Where to listen [default: 127.0.0.1:3000]
  SHOP_DB    The SQLite file, made and stocked if it is missing [default: axum_shop.db, beside the program]
  REDIS_URL  A Redis to share values and invalidations through [default: none]
";

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    run().await.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run() -> Result<()> {
    match env::args_os().nth(1) {
        Some(argument) if argument == "--help" || argument == "-h" => {
            return Ok(io::stdout().write_all(HELP.as_bytes())?);
        }
        Some(argument) => bail!("unexpected argument {argument:?}; --help lists the settings"),
        None => {}
    }
    let metrics = install_metrics()?;
    let address = setting("SHOP_ADDR")?.unwrap_or_else(|| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(&address)
        .await
        .with_context(|| format!("cannot listen on {address}; set SHOP_ADDR to a free host:port"))?;
    let redis = setting("REDIS_URL")?.map(|url| RedisStore::open(&url)).transpose().context("cannot use REDIS_URL")?;
    let file = setting("SHOP_DB")?.map_or(env::current_exe()?.with_file_name("axum_shop.db"), Into::into);
    let database =
        Database::open(&file).await.with_context(|| format!("cannot open the database {}", file.display()))?;

    let shop = Shop::new(database, redis.as_ref());
    let app = routes::router(shop).route("/metrics", get(async move || metrics.render()));
    let url = format!("http://{}", listener.local_addr()?);
    println!("The shop is open at {url}, {} Redis. Try:\n", if redis.is_some() { "with" } else { "without" });
    println!("{}", routes::TOUR.replace("URL", &url));
    axum::serve(listener, app).with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) }).await?;
    if let Some(redis) = redis {
        // An unconfirmed invalidation would die with the process.
        redis.flush_invalidations(Duration::from_secs(5)).await?;
    }
    Ok(())
}

/// An empty variable counts as unset.
fn setting(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
        value => Ok(value.ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())),
    }
}

fn install_metrics() -> Result<PrometheusHandle> {
    // Without buckets the exporter makes summaries, which cannot be summed over instances.
    let buckets = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1.0, 2.5, 5.0, 10.0];
    let metrics = PrometheusBuilder::new().set_buckets(&buckets)?.install_recorder()?;
    let upkeep = metrics.clone();
    // The exporter keeps every sample until it is scraped or tidied.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}
