//! Puts an SQLite database through four bad days, behind a plain cache and behind tower-levee.
//!
//! ```text
//! cargo run --release --example stampede
//! cargo run --release --example stampede -- --trace keys.txt.gz
//! ```
//!
//! `readers.rs` has the stack, and `scenarios.rs` the traffic.

mod database;
#[path = "../common/key_file.rs"]
mod key_file;
mod measure;
mod readers;
mod report;
mod scenarios;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::scenarios::Scenario;

const DEFAULT_RATE: u32 = 50_000;

const HELP: &str = "\
Puts an SQLite database through a stampede, a penetration flood, an avalanche and an
outage, behind a plain cache and behind tower-levee, and prints what each let through.

Usage: cargo run --release --example stampede [-- OPTIONS]

Options:
  --trace FILE  Replay FILE instead: UTF-8 text with one key per line, plain or gzipped
  --rate N      Requests a second for --trace [default: 50000]
  -h, --help    Print this help
";

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    let mut out = io::stdout();
    let mut args = pico_args::Arguments::from_env();
    if args.contains(["-h", "--help"]) {
        return Ok(out.write_all(HELP.as_bytes())?);
    }
    let scenarios = chosen_scenarios(args)?;
    if cfg!(debug_assertions) {
        eprintln!("note: this is a debug build, so its timings mean little. Add --release.\n");
    }

    report::introduction(&mut out)?;
    for (index, scenario) in scenarios.iter().enumerate() {
        report::heading(&mut out, scenario, index + 1, scenarios.len())?;
        let mut columns = Vec::new();
        for &setup in scenario.setups {
            columns.push((setup, measure::run(scenario, setup).await?));
        }
        report::table(&mut out, &columns)?;
    }
    Ok(())
}

fn chosen_scenarios(mut args: pico_args::Arguments) -> Result<Vec<Scenario>> {
    let trace: Option<PathBuf> = args.opt_value_from_str("--trace").context("--trace takes the name of a file")?;
    let rate: Option<NonZeroU32> =
        args.opt_value_from_str("--rate").context("--rate takes a whole number from 1 up")?;
    if let Some(unknown) = args.finish().first() {
        bail!("unexpected argument {unknown:?}; --help lists the options");
    }
    match (trace, rate) {
        (Some(path), rate) => Ok(vec![scenarios::trace(&path, rate.map_or(DEFAULT_RATE, NonZeroU32::get))?]),
        (None, Some(_)) => bail!("--rate needs --trace FILE"),
        (None, None) => Ok(scenarios::disasters()),
    }
}
