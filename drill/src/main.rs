//! Disaster drills on real PostgreSQL and Redis. `scripts/drill` runs this, and docs/drills.md gives the method.
//!
//! The `stage` starts the `servers` and four copies of this program as `app`s, which read through
//! one of the `contenders` and `record` everything. `figures` turns the records into numbers.

mod app;
mod chart;
mod contenders;
mod database;
mod drills;
mod figures;
mod plan;
mod promises;
mod record;
mod servers;
mod stage;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::contenders::Kind;
use crate::drills::Drill;
use crate::plan::Pace;
use crate::servers::Postgres;

const HELP: &str = "\
Runs disaster drills on a PostgreSQL and a Redis of its own, and fails if tower-levee breaks a promise.

Usage: scripts/drill [OPTIONS] [DRILL...]

Drills (default: all):
  hot-key  flood  mass-expiry  flushall  cold-start  redis-outage  database-outage  writes

Options:
  --quick       Only tower-levee with batching, under a light load; checks counts, not timings
  --only NAME   Only this contender, and may be repeated:
                cache-aside, moka, amalgam, levee-unbatched or levee
  --rate N      Requests a second to the fleet, from 1000 to 1000000
  --charts DIR  Where the SVG charts go [default: docs/drills if all contenders run, else nowhere]
  --verbose     Show the apps' logs
  -h, --help    Print this help
";

struct Options {
    drills: Vec<Drill>,
    contenders: Vec<Kind>,
    pace: Pace,
    charts: Option<PathBuf>,
    verbose: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut args = pico_args::Arguments::from_env();
    let result = if args.contains(["-h", "--help"]) {
        print!("{HELP}");
        Ok(())
    } else if args.contains(app::FLAG) {
        if args.contains("--verbose") {
            tracing_subscriber::fmt().with_writer(io::stderr).init();
        }
        app::run().await
    } else {
        // Dropping the run stops its servers and removes their files.
        tokio::select! {
            biased;
            stopped = interrupted() => stopped,
            ended = run(args) => ended,
        }
    };
    result.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(args: pico_args::Arguments) -> Result<()> {
    let Options { drills, contenders, pace, charts, verbose } = Options::parse(args)?;
    let mut postgres = Postgres::create().await.context("cannot set up PostgreSQL")?;
    let mut broken = 0;
    for drill in drills {
        println!("\n### {}\n", drill.title());
        let mut runs = Vec::new();
        for &contender in &contenders {
            eprintln!("running {} for {:?}", contender.title(), drill.length());
            runs.push(stage::run(drill, contender, pace, &mut postgres, verbose).await?);
        }
        println!("{}", table::markdown(&runs));
        for promise in promises::check(&runs) {
            println!("- {}: {}", if promise.kept { "kept" } else { "BROKEN" }, promise.text);
            broken += usize::from(!promise.kept);
        }
        if let Some(folder) = &charts {
            let path = folder.join(format!("{}.svg", drill.name()));
            let written = fs::create_dir_all(folder).and_then(|()| fs::write(&path, chart::svg(&runs)));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    ensure!(broken == 0, "promises broken: {broken}");
    Ok(())
}

async fn interrupted() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    bail!("interrupted")
}

impl Options {
    fn parse(mut args: pico_args::Arguments) -> Result<Self> {
        let (quick, verbose) = (args.contains("--quick"), args.contains("--verbose"));
        let mut pace = if quick { Pace::QUICK } else { Pace::FULL };
        let rate = args.opt_value_from_str("--rate")?.unwrap_or(pace.requests_per_second);
        ensure!((1_000..=1_000_000).contains(&rate), "--rate must be from 1000 to 1000000, not {rate}");
        pace.requests_per_second = rate;
        let mut charts = args.opt_value_from_str("--charts")?;
        let only: Vec<String> = args.values_from_str("--only")?;
        let mut contenders = pick(&only, &Kind::ALL, Kind::name, "contender")?;
        if only.is_empty() && quick {
            contenders = vec![Kind::Levee];
        } else if only.is_empty() {
            charts.get_or_insert_with(|| concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/drills").into());
        }
        let names: Vec<_> = args.finish().iter().map(|name| name.to_string_lossy().into_owned()).collect();
        let drills = pick(&names, &Drill::ALL, Drill::name, "drill or option")?;
        Ok(Self { drills, contenders, pace, charts, verbose })
    }
}

/// Those of `all` that are named, or all of them if none is.
fn pick<T: Copy>(names: &[String], all: &[T], name_of: fn(T) -> &'static str, what: &str) -> Result<Vec<T>> {
    if let Some(unknown) = names.iter().find(|&name| all.iter().all(|&one| name_of(one) != name)) {
        bail!("{unknown:?} is no {what}; --help lists them");
    }
    Ok(all.iter().copied().filter(|&one| names.is_empty() || names.iter().any(|name| name == name_of(one))).collect())
}
