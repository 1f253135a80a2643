//! The traffic of each bad day. Every setup gets the very same requests.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use indicatif::HumanCount;

use crate::key_file::read_keys;
use crate::readers::Setup;

const ROWS: u32 = 100_000;
const LONG_TTL: Duration = Duration::from_secs(300);
const SECOND: Duration = Duration::from_secs(1);

pub struct Scenario {
    pub name: &'static str,
    pub story: String,
    pub setups: &'static [Setup],
    /// The database holds the items `0..rows`.
    pub rows: u32,
    pub ttl: Duration,
    /// The items `0..cached` are read, and then `idle` passes, before anything is measured.
    pub cached: u32,
    pub idle: Duration,
    pub requests: Vec<u32>,
    /// The time from one request to the next, whether or not it has been answered.
    pub gap: Duration,
    pub outage: Option<Range<Duration>>,
}

impl Scenario {
    fn new(name: &'static str, story: impl Into<String>, requests: Vec<u32>, gap: Duration) -> Self {
        Self {
            name,
            story: story.into(),
            setups: &[Setup::Unprotected, Setup::Protected],
            rows: ROWS,
            ttl: LONG_TTL,
            cached: 0,
            idle: Duration::ZERO,
            requests,
            gap,
            outage: None,
        }
    }
}

pub fn disasters() -> Vec<Scenario> {
    let mut rng = Rng::with_seed(1);
    vec![stampede(), penetration(&mut rng), avalanche(&mut rng), outage(&mut rng)]
}

fn stampede() -> Scenario {
    let story = "One popular item has just expired, and 5,000 requests for it arrive at once.";
    let ttl = SECOND;
    Scenario { cached: 1, ttl, idle: ttl, ..Scenario::new("Stampede", story, vec![0; 5_000], Duration::ZERO) }
}

fn penetration(rng: &mut Rng) -> Scenario {
    let story = "For 3 s, 10,000 requests a second ask for random ids that do not exist.";
    Scenario::new("Penetration", story, (0..30_000).map(|_| rng.u32(ROWS..)).collect(), SECOND / 10_000)
}

fn avalanche(rng: &mut Rng) -> Scenario {
    let story = "The whole cache is lost. For 3 s, 10,000 requests a second ask for 8,000 items.";
    Scenario {
        setups: &[Setup::Unprotected, Setup::Protected, Setup::ProtectedWithoutBatching],
        ..Scenario::new("Avalanche", story, (0..30_000).map(|_| rng.u32(..8_000)).collect(), SECOND / 10_000)
    }
}

fn outage(rng: &mut Rng) -> Scenario {
    let story = "The database fails for 4 s of 6. 1,500 requests a second ask for 200 items with a 1 s TTL.";
    Scenario {
        cached: 200,
        ttl: SECOND,
        outage: Some(SECOND / 2..SECOND * 9 / 2),
        ..Scenario::new("Outage", story, (0..9_000).map(|_| rng.u32(..200)).collect(), SECOND / 1_500)
    }
}

/// Replays the keys of a file from a cold start. Each distinct key becomes a row.
pub fn trace(path: &Path, rate: u32) -> Result<Scenario> {
    let mut ids = HashMap::new();
    let mut requests = Vec::new();
    for key in read_keys::<String>(path)? {
        u32::try_from(requests.len() + 1)
            .ok()
            .with_context(|| format!("{} has over {} keys", path.display(), u32::MAX))?;
        let next = ids.len() as u32;
        requests.push(*ids.entry(key?).or_insert(next));
    }
    ensure!(!requests.is_empty(), "{} holds no keys; expected one key per line", path.display());
    let [count, keys, per_second] = [requests.len(), ids.len(), rate as usize].map(|n| HumanCount(n as u64));
    let story = format!("From a cold start, {count} requests for {keys} keys, at {per_second} a second.");
    Ok(Scenario { rows: ids.len() as u32, ..Scenario::new("Trace", story, requests, SECOND / rate) })
}
