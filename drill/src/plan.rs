//! The settings that every contender shares.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::contenders::Kind;
use crate::drills::Drill;

pub const APPS: u32 = 4;
/// The table holds the ids `0..ROWS`, the most popular first.
pub const ROWS: u32 = 100_000;
/// Of each app, to PostgreSQL.
pub const CONNECTIONS: u32 = 8;
pub const LOCAL_CAPACITY: u64 = 10_000;
pub const LOCAL_TTL: Duration = Duration::from_secs(60);
pub const REDIS_TTL: Duration = Duration::from_secs(300);
pub const NOT_FOUND_TTL: Duration = Duration::from_secs(5);
/// How long past its TTL a value may stand in for a failed query.
pub const STALE_WINDOW: Duration = Duration::from_secs(600);
/// How long a failing server is left alone.
pub const PAUSE: Duration = Duration::from_secs(1);

/// The load, and everything that depends on how fast the machine is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pace {
    /// To the whole fleet.
    pub requests_per_second: u32,
    /// A request that takes longer is not answered.
    pub patience: Duration,
    pub query_timeout: Duration,
    pub redis_timeout: Duration,
    /// The last share of a TTL, in which a read starts a refresh.
    pub refresh_ahead: f64,
    pub checks_timings: bool,
}

impl Pace {
    pub const FULL: Self = Self {
        requests_per_second: 10_000,
        patience: Duration::from_secs(2),
        query_timeout: Duration::from_secs(1),
        redis_timeout: Duration::from_millis(250),
        refresh_ahead: 0.1,
        checks_timings: true,
    };

    /// Leaves room for a busy machine to stall.
    pub const QUICK: Self = Self {
        requests_per_second: 8_000,
        patience: Duration::from_secs(20),
        query_timeout: Duration::from_secs(2),
        redis_timeout: Duration::from_secs(1),
        refresh_ahead: 0.5,
        checks_timings: false,
    };
}

/// One contender's run of one drill.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub drill: Drill,
    pub contender: Kind,
    pub pace: Pace,
    pub postgres_url: String,
    pub redis_url: String,
}
