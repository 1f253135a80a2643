//! Plays one scenario against one setup, and measures it.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::database::{Database, Query};
use crate::readers::{Outcome, Reader, Setup};
use crate::report::title;
use crate::scenarios::Scenario;

/// Slow enough for every setup to keep up.
const WARM_UP_GAP: Duration = Duration::from_millis(2);

pub struct Figures {
    pub queries: usize,
    pub keys_queried: usize,
    pub peak_queries_per_second: usize,
    pub requests: usize,
    pub answered: usize,
    pub stale: usize,
    /// Of the answered requests. `None` if there were none.
    pub p99: Option<Duration>,
}

pub async fn run(scenario: &Scenario, setup: Setup) -> Result<Figures> {
    let warm_up: Vec<_> = (0..scenario.cached).collect();
    let progress = ProgressBar::new((warm_up.len() + scenario.requests.len()) as u64)
        .with_style(ProgressStyle::with_template("  {msg} [{bar:30}] {percent}%")?.progress_chars("=> "))
        .with_message(title(setup));

    let database = Database::with_items(scenario.rows)?;
    let reader = Reader::new(setup, database.clone(), scenario.rows, scenario.ttl).await?;
    play(&reader, &warm_up, WARM_UP_GAP, &progress).await;
    sleep(scenario.idle).await;
    database.take_log();

    let (reads, outage) =
        tokio::join!(play(&reader, &scenario.requests, scenario.gap, &progress), stage_outage(scenario, &database));
    progress.finish_and_clear();
    outage?;
    Ok(figures(&reads, &database.take_log()))
}

/// Sends each request when it is due, and times it from then, so a slow answer holds no request back.
async fn play(reader: &Reader, requests: &[u32], gap: Duration, progress: &ProgressBar) -> Vec<(Outcome, Duration)> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let mut due = Instant::now();
    for &id in requests {
        if Instant::now() < due {
            sleep_until(due).await;
        }
        let (reader, sender) = (reader.clone(), sender.clone());
        tokio::spawn(async move { sender.send((reader.read(id).await, due.elapsed())) });
        progress.inc(1);
        due += gap;
    }
    drop(sender);
    let mut reads = Vec::with_capacity(requests.len());
    while receiver.recv_many(&mut reads, requests.len()).await > 0 {}
    reads
}

async fn stage_outage(scenario: &Scenario, database: &Database) -> Result<()> {
    let Some(outage) = &scenario.outage else { return Ok(()) };
    sleep(outage.start).await;
    database.set_down(true)?;
    sleep(outage.end - outage.start).await;
    database.set_down(false)
}

fn figures(reads: &[(Outcome, Duration)], queries: &[Query]) -> Figures {
    let mut waits: Vec<_> =
        reads.iter().filter(|(outcome, _)| *outcome != Outcome::Failed).map(|read| read.1).collect();
    waits.sort_unstable();
    let mut sent: Vec<_> = queries.iter().map(|query| query.sent_at).collect();
    sent.sort_unstable();
    let in_second_from = |first: usize| sent[first..].partition_point(|&at| at - sent[first] < Duration::from_secs(1));
    Figures {
        queries: queries.len(),
        keys_queried: queries.iter().map(|query| query.keys).sum(),
        peak_queries_per_second: (0..sent.len()).map(in_second_from).max().unwrap_or(0),
        requests: reads.len(),
        answered: waits.len(),
        stale: reads.iter().filter(|(outcome, _)| *outcome == Outcome::Stale).count(),
        p99: waits.get(waits.len() * 99 / 100).copied(),
    }
}
