//! What happens in each drill, and when. Times count from the first request.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::plan::ROWS;

pub const HOT_KEY: u32 = 0;
/// The keys that the `Writes` drill changes.
pub const WRITTEN: Range<u32> = 0..20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Drill {
    HotKey,
    Flood,
    MassExpiry,
    FlushAll,
    ColdStart,
    RedisOutage,
    DatabaseOutage,
    Writes,
}

#[derive(Clone, Copy)]
pub enum Fault {
    FlushRedis,
    /// It comes back empty.
    KillRedis,
    FreezeRedis,
    StopDatabase,
    HangDatabase,
}

impl Drill {
    pub const ALL: [Self; 8] = [
        Self::HotKey,
        Self::Flood,
        Self::MassExpiry,
        Self::FlushAll,
        Self::ColdStart,
        Self::RedisOutage,
        Self::DatabaseOutage,
        Self::Writes,
    ];

    pub fn name(self) -> &'static str {
        self.outline().0
    }

    pub fn title(self) -> &'static str {
        self.outline().1
    }

    /// When the trouble starts. The traffic before it fills the local caches.
    pub fn onset(self) -> Duration {
        Duration::from_secs(self.outline().2.start)
    }

    pub fn length(self) -> Duration {
        Duration::from_secs(self.outline().2.end)
    }

    fn outline(self) -> (&'static str, &'static str, Range<u64>) {
        match self {
            Self::HotKey => ("hot-key", "A hot key expires", 5..6),
            Self::Flood => ("flood", "A flood of absent ids", 1..6),
            Self::MassExpiry => ("mass-expiry", "100,000 keys expire together", 2..8),
            Self::FlushAll => ("flushall", "Redis is flushed", 2..8),
            Self::ColdStart => ("cold-start", "A cold start", 0..6),
            Self::RedisOutage => ("redis-outage", "Redis is killed, then frozen", 2..30),
            Self::DatabaseOutage => ("database-outage", "The database is down, then hung", 2..30),
            Self::Writes => ("writes", "Writes race slow reads", 1..6),
        }
    }

    pub fn faults(self) -> Vec<(Fault, Range<Duration>)> {
        let faults = match self {
            Self::FlushAll => vec![(Fault::FlushRedis, 0, 0)],
            Self::RedisOutage => vec![(Fault::KillRedis, 0, 10), (Fault::FreezeRedis, 14, 24)],
            Self::DatabaseOutage => vec![(Fault::StopDatabase, 0, 10), (Fault::HangDatabase, 14, 24)],
            _ => vec![],
        };
        let at = |seconds| self.onset() + Duration::from_secs(seconds);
        faults.into_iter().map(|(fault, from, to)| (fault, at(from)..at(to))).collect()
    }

    /// Whether the copy of `id` that Redis starts with expires at the onset.
    pub fn expires(self, id: u32) -> bool {
        matches!((self, id), (Self::HotKey, HOT_KEY) | (Self::MassExpiry | Self::DatabaseOutage, _))
    }

    /// How long a query takes after it has read its rows.
    pub fn query_delay(self) -> Duration {
        match self {
            Self::HotKey => Duration::from_millis(200),
            Self::Writes => Duration::from_millis(50),
            _ => Duration::ZERO,
        }
    }

    /// The key of a request that is due at `time`.
    pub fn key(self, time: Duration, zipf: &Zipf, rng: &mut Rng) -> u32 {
        match self {
            Self::HotKey if rng.bool() => HOT_KEY,
            Self::Flood if time >= self.onset() && rng.f64() < 0.9 => rng.u32(ROWS..),
            _ => zipf.sample(rng),
        }
    }
}

impl Fault {
    pub fn title(self) -> &'static str {
        match self {
            Self::FlushRedis => "FLUSHALL",
            Self::KillRedis => "Redis killed",
            Self::FreezeRedis => "Redis frozen",
            Self::StopDatabase => "database down",
            Self::HangDatabase => "database hung",
        }
    }
}

/// The popularity of the rows: Zipf with exponent 0.99, as in YCSB.
pub struct Zipf(Vec<f64>);

impl Zipf {
    pub fn new() -> Self {
        let sums = (1..=ROWS).scan(0.0, |sum, rank| {
            *sum += f64::from(rank).powf(-0.99);
            Some(*sum)
        });
        Self(sums.collect())
    }

    fn sample(&self, rng: &mut Rng) -> u32 {
        let target = rng.f64() * self.0[self.0.len() - 1];
        self.0.partition_point(|&sum| sum < target) as u32
    }
}
