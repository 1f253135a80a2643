//! What happened in one run, as seen from outside the layers.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tower_levee::circuit_breaker::CircuitState;
use tower_levee::{Cached, Error, ErrorKind, Source};

pub type Key = u64;
/// An index into [`History::loads`].
pub type LoadId = usize;

/// A value. It names the load that it came from, so every answer can be traced.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub key: Key,
    /// `None` in a fallback's default.
    pub load: Option<LoadId>,
    /// Shows whether the value is ever freed.
    #[serde(skip)]
    pub _alive: Arc<()>,
}

/// The origin's error, traceable like a value.
#[derive(Debug)]
pub struct Failure(pub LoadId);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "load {} failed", self.0)
    }
}

impl std::error::Error for Failure {}

/// Moments are ordered by `step`, even at the same time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    step: u64,
    pub at: Duration,
    /// How much of `at` passed in jumps, with no task running.
    jumped: Duration,
    /// A turn ends when every task is waiting. No time passes within one, except in a jump.
    pub turn: usize,
}

impl Moment {
    /// The time since `earlier` in which tasks could run.
    pub fn awake_since(self, earlier: Self) -> Duration {
        (self.at - self.jumped).saturating_sub(earlier.at - earlier.jumped)
    }
}

impl fmt::Debug for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}@{:?}", self.step, self.at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Value { key: Key, load: LoadId, stale: bool, source: Source },
    Default,
    Absent,
    Failed(LoadId),
    Error(ErrorKind),
    Dropped,
}

impl Answer {
    pub fn of(result: &Result<Cached<Row>, Error>) -> Self {
        match result {
            Ok(row) => row.load.map_or(Self::Default, |load| Self::Value {
                key: row.key,
                load,
                stale: row.is_stale(),
                source: Cached::source(row),
            }),
            Err(error) => Self::of_error(error),
        }
    }

    pub fn of_error(error: &Error) -> Self {
        match error.downcast_ref() {
            Some(Failure(load)) => Self::Failed(*load),
            None if error.kind() == ErrorKind::NotFound => Self::Absent,
            None => Self::Error(error.kind()),
        }
    }
}

/// A call at the top of a stack.
#[derive(Debug)]
pub struct Read {
    pub instance: usize,
    pub key: Key,
    pub began: Moment,
    /// Whether its caller stopped polling it for a while.
    pub neglected: bool,
    /// Whether, all along, the row existed and a scan or a write had shown it.
    pub known: bool,
    pub ended: Option<(Moment, Answer)>,
}

/// A call at the origin.
#[derive(Debug)]
pub struct Load {
    pub instance: usize,
    pub keys: Vec<Key>,
    pub absent: Vec<Key>,
    pub began: Moment,
    /// The TTL that the origin put on the value. Zero is `no_store`.
    pub ttl: Option<Duration>,
    /// When it answered, failed or was dropped.
    pub ended: Option<Moment>,
    pub succeeded: bool,
}

/// A call between two layers.
#[derive(Debug)]
pub struct Passage {
    /// `None` for a batch.
    pub key: Option<Key>,
    pub began: Moment,
    pub ended: Option<(Moment, Answer)>,
}

#[derive(Debug)]
pub struct Invalidation {
    pub instance: usize,
    /// `None` for a clear.
    pub key: Option<Key>,
    /// It acts on its own instance before any other task runs.
    pub called: Moment,
    /// When Redis was known to have it.
    pub confirmed: Option<Moment>,
}

impl Invalidation {
    pub fn covers(&self, key: Key) -> bool {
        self.key.is_none_or(|own| own == key)
    }
}

#[derive(Default)]
pub struct History {
    pub reads: Vec<Read>,
    pub loads: Vec<Load>,
    pub invalidations: Vec<Invalidation>,
    /// The calls that the lowest cache or singleflight made.
    pub fetches: Vec<Passage>,
    /// The calls that the breaker got.
    pub attempts: Vec<Passage>,
    pub circuit: Vec<(Moment, CircuitState)>,
    /// Whether the origin was called on an instance that had not been readied.
    pub called_unready: bool,
    notes: Vec<(Moment, String)>,
    /// The times of each turn's first and last moments.
    turns: Vec<(Duration, Duration)>,
    turn_is_over: bool,
    origin: Option<Instant>,
    steps: u64,
    pub jumped: Duration,
}

impl History {
    pub fn now(&mut self) -> Moment {
        let at = self.origin.get_or_insert_with(Instant::now).elapsed();
        match self.turns.last_mut() {
            Some((_, last)) if !self.turn_is_over => *last = at,
            _ => self.turns.push((at, at)),
        }
        self.turn_is_over = false;
        self.steps += 1;
        Moment { step: self.steps, at, jumped: self.jumped, turn: self.turns.len() - 1 }
    }

    pub fn end_turn(&mut self) {
        self.turn_is_over = true;
    }

    pub fn start_of_turn(&self, moment: Moment) -> Duration {
        self.turns[moment.turn].0
    }

    pub fn end_of_turn(&self, moment: Moment) -> Duration {
        self.turns[moment.turn].1
    }

    /// Records something that only a reader of the report needs.
    pub fn note(&mut self, note: impl Into<String>) {
        let now = self.now();
        self.notes.push((now, note.into()));
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.notes.clone();
        lines.extend(self.reads.iter().map(|read| (read.began, format!("{read:?}"))));
        lines.extend(self.loads.iter().enumerate().map(|(id, load)| (load.began, format!("{id}: {load:?}"))));
        lines.extend(self.invalidations.iter().map(|it| (it.called, format!("{it:?}"))));
        lines.extend(self.fetches.iter().map(|fetch| (fetch.began, format!("fetch: {fetch:?}"))));
        lines.extend(self.attempts.iter().map(|attempt| (attempt.began, format!("breaker: {attempt:?}"))));
        lines.extend(self.circuit.iter().map(|(moment, state)| (*moment, format!("circuit {state:?}"))));
        lines.sort();
        lines.iter().try_for_each(|(moment, line)| write!(f, "{moment:?} {line}").and(f.write_char('\n')))
    }
}

/// A handle to the history that is being written.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<History>>);

impl Recorder {
    pub fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock()
    }
}
