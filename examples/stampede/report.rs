//! Everything that is printed.

use std::io::{Result, Write};

use indicatif::HumanCount;

use crate::database::{CONNECTIONS, POOL_TIMEOUT, ROUND_TRIP};
use crate::measure::Figures;
use crate::readers::{CAPACITY, QUERIES_PER_SECOND, Setup};
use crate::scenarios::Scenario;

pub fn introduction(out: &mut impl Write) -> Result<()> {
    let (capacity, limit) = (HumanCount(CAPACITY), HumanCount(QUERIES_PER_SECOND.into()));
    writeln!(
        out,
        "\
database     SQLite behind {CONNECTIONS} connections. Each query has a simulated {ROUND_TRIP:?} round trip,
             and fails if it waits {POOL_TIMEOUT:?} for a connection.
unprotected  A cache of {capacity} entries: look, query on a miss, store.
protected    tower-levee: a Bloom guard, a cache of the same size, batching, a circuit
             breaker and a limit of {limit} queries a second."
    )
}

pub fn heading(out: &mut impl Write, scenario: &Scenario, number: usize, of: usize) -> Result<()> {
    writeln!(out, "\n[{number}/{of}] {}\n{}\n", scenario.name, scenario.story)
}

pub fn title(setup: Setup) -> &'static str {
    match setup {
        Setup::Unprotected => "unprotected",
        Setup::Protected => "protected",
        Setup::ProtectedWithoutBatching => "no batching",
    }
}

pub fn table(out: &mut impl Write, columns: &[(Setup, Figures)]) -> Result<()> {
    let mut row = |label: &str, cell: fn(Setup, &Figures) -> String| {
        write!(out, "  {label:<22}")?;
        columns.iter().try_for_each(|(setup, figures)| write!(out, "{:>14}", cell(*setup, figures)))?;
        writeln!(out)
    };
    row("", |setup, _| title(setup).into())?;
    row("database queries", |_, figures| count(figures.queries))?;
    if columns.iter().any(|(_, figures)| figures.keys_queried > figures.queries) {
        row("  keys in them", |_, figures| count(figures.keys_queried))?;
    }
    row("peak queries a second", |_, figures| count(figures.peak_queries_per_second))?;
    row("requests answered", |_, figures| share(figures.answered, figures.requests))?;
    if columns.iter().any(|(_, figures)| figures.stale > 0) {
        row("  with a stale value", |_, figures| share(figures.stale, figures.requests))?;
    }
    row("p99 of the answers", |_, figures| {
        figures.p99.map_or("-".into(), |p99| format!("{:.1} ms", p99.as_secs_f64() * 1e3))
    })
}

fn count(count: usize) -> String {
    HumanCount(count as u64).to_string()
}

/// Rounded down, so that 100% means all.
fn share(part: usize, whole: usize) -> String {
    format!("{:.1}%", (part as f64 * 1e3 / whole as f64).floor() / 10.0)
}
