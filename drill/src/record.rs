//! What an app writes down. It judges nothing itself.

use std::ops::Range;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A reading of the machine's monotonic clock, which all processes share.
pub type Moment = Duration;

pub fn now() -> Moment {
    clock_gettime(ClockId::Monotonic).try_into().expect("the monotonic clock is never negative")
}

pub async fn sleep_until(moment: Moment) {
    if let Some(rest) = moment.checked_sub(now()) {
        tokio::time::sleep(rest).await;
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub reads: Vec<Read>,
    pub queries: Vec<Query>,
    pub writes: Vec<Write>,
}

#[derive(Serialize, Deserialize)]
pub struct Read {
    pub id: u32,
    /// Latency counts from here, so an app that falls behind pays for it.
    pub due: Moment,
    pub ran: Range<Moment>,
    pub answer: Answer,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Answer {
    Found(Stamp),
    Absent,
    Failed,
}

/// The part of a row that tells which copy of it a read got.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stamp {
    pub id: u32,
    pub version: i32,
    pub loaded: Moment,
    pub expires: Moment,
}

/// A query that was sent, or an attempt to connect for one.
#[derive(Serialize, Deserialize)]
pub struct Query {
    pub sent: Moment,
    pub ids: Vec<u32>,
    /// `None` if it failed or was given up.
    pub rows: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub id: u32,
    pub version: i32,
    /// When the invalidation returned.
    pub done: Moment,
}

impl Read {
    pub fn latency(&self) -> Duration {
        self.ran.end.saturating_sub(self.due)
    }

    pub fn failed(&self) -> bool {
        matches!(self.answer, Answer::Failed)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        if let Answer::Found(stamp) = self.answer { Some(stamp) } else { None }
    }

    pub fn is_stale(&self) -> bool {
        self.stamp().is_some_and(|stamp| stamp.expires < self.ran.start)
    }
}
