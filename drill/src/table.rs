//! A drill's figures as a Markdown table, a column for each contender.

use crate::drills::Drill;
use crate::figures::{PROPAGATION, Run};

type Row = (&'static str, fn(&Run) -> String);

const COMMON: [Row; 7] = [
    ("Peak queries a second", |run| count(run.peak_queries(run.whole()))),
    ("Peak rows a second", |run| count(run.peak_rows())),
    ("Database CPU", |run| format!("{:.2} s", run.database_cpu.as_secs_f64())),
    ("Answered", |run| percent(run.answered_share())),
    ("Answered past the TTL", |run| percent(run.stale_share())),
    ("p99 of the answers", |run| run.p99().map_or("none".into(), |p99| format!("{:.1} ms", p99.as_secs_f64() * 1e3))),
    ("Time to recover", |run| run.recovery().map_or("not yet".into(), |time| format!("{:.1} s", time.as_secs_f64()))),
];

fn particular(drill: Drill) -> &'static [Row] {
    match drill {
        Drill::HotKey => &[
            ("Queries for the key", |run| count(run.hot_key_queries())),
            ("Requests that waited for one", |run| count(run.hot_key_waiters())),
        ],
        Drill::Flood => &[("Absent ids stopped in the app", |run| percent(run.absent_ids_stopped()))],
        Drill::MassExpiry | Drill::FlushAll | Drill::ColdStart => &[],
        Drill::RedisOutage => &[("Peak queries after a return", |run| {
            count(run.aftermaths().into_iter().map(|after| run.peak_queries(after)).max().unwrap_or(0))
        })],
        Drill::DatabaseOutage => &[("Attempts while down or hung", |run| count(run.queries_in_faults()))],
        Drill::Writes => &[
            ("Old values on the writer", |run| count(run.old_on_writer())),
            ("Old values elsewhere, 100 ms on", |run| count(run.old_elsewhere(PROPAGATION))),
        ],
    }
}

pub fn markdown(runs: &[Run]) -> String {
    let line = |label: &str, cell: &dyn Fn(&Run) -> String| {
        let cells = runs.iter().map(|run| format!(" {:>1$} |", cell(run), run.plan.contender.title().len()));
        format!("| {label:<31} |{}\n", cells.collect::<String>())
    };
    let mut table = line("", &|run| run.plan.contender.title().into());
    table += &line(&"-".repeat(31), &|run| format!("{:->1$}", ":", run.plan.contender.title().len()));
    for (label, cell) in particular(runs[0].plan.drill).iter().chain(&COMMON) {
        table += &line(label, cell);
    }
    table
}

/// With a comma between thousands.
pub fn count(number: usize) -> String {
    if number < 1_000 { number.to_string() } else { format!("{},{:03}", count(number / 1_000), number % 1_000) }
}

/// Rounded down, so that 100% means all.
pub fn percent(share: f64) -> String {
    format!("{:.2}%", (share * 1e4).floor() / 100.0)
}
