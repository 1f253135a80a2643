//! The one breaker state machine, which guards the origin and Redis alike. It knows nothing of tower.
//!
//! While it is closed, a call that succeeds takes no lock and reads no clock.

mod desertions;
mod machine;
mod permit;
mod tally;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::desertions::Desertions;
pub use self::machine::CircuitState;
use self::machine::{Machine, Ticket};
pub(crate) use self::permit::Permit;
pub use self::permit::Verdict;
pub(crate) use self::tally::FailureRate;
use crate::call::caught;
use crate::clock::Time;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::telemetry::{Counter, Gauge, Labels};

/// Hears of each change, as `(from, to)`, in order and with no lock held.
pub(crate) type Listener = Arc<dyn Fn(CircuitState, CircuitState) + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) consecutive_failures: Option<u32>,
    pub(crate) failure_rate: Option<FailureRate>,
    pub(crate) open_for: Duration,
    /// Half-open admits this many calls, and closes when all have succeeded.
    pub(crate) probes: u32,
    /// A probe that is silent for this long has failed, even if nobody polls it.
    pub(crate) call_timeout: Duration,
    /// After the probes, the share of calls admitted grows to all of them over this time.
    pub(crate) ramp: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            consecutive_failures: Some(5),
            failure_rate: Some(FailureRate::new(0.5, 100)),
            open_for: Duration::from_secs(5),
            probes: 1,
            call_timeout: Duration::from_secs(5),
            ramp: Duration::ZERO,
        }
    }
}

/// No epoch has this number.
const NOT_CLOSED: u64 = u64::MAX;

pub(crate) struct Breaker {
    name: String,
    pub(crate) call_timeout: Duration,
    /// The machine's epoch while it is closed, for the calls that take no lock.
    closed_epoch: AtomicU64,
    machine: Mutex<Machine>,
    desertions: Mutex<Desertions>,
    unannounced: Mutex<Announcements>,
    listener: Option<Listener>,
    state: Gauge,
    pub(crate) successes: Counter,
    pub(crate) failures: Counter,
    pub(crate) refusals: Counter,
    pub(crate) trips: Counter,
}

#[derive(Default)]
struct Announcements {
    changes: VecDeque<(CircuitState, CircuitState)>,
    under_way: bool,
}

impl Breaker {
    /// `name` stands in the logs, and is the metrics' `layer` label.
    pub(crate) fn new(name: &str, settings: Settings, listener: Option<Listener>) -> Arc<Self> {
        let labels = Labels::layer(name);
        Arc::new(Self {
            name: name.to_owned(),
            call_timeout: settings.call_timeout,
            closed_epoch: AtomicU64::new(0),
            machine: Mutex::new(Machine::new(settings)),
            desertions: Mutex::new(Desertions::new(&settings)),
            unannounced: Mutex::default(),
            listener,
            state: Gauge::new("levee_breaker_state", &labels),
            successes: Counter::new("levee_breaker_successes_total", &labels),
            failures: Counter::new("levee_breaker_failures_total", &labels),
            refusals: Counter::new("levee_breaker_refusals_total", &labels),
            trips: Counter::new("levee_breaker_trips_total", &labels),
        })
    }

    /// Leave for one call, or how long to wait before asking again.
    #[inline]
    pub(crate) fn admit(self: Arc<Self>) -> Result<Permit, Duration> {
        let ticket = match self.closed_epoch.load(Relaxed) {
            NOT_CLOSED => self.step(Machine::admit).inspect_err(|_| _ = self.refusals.increment())?,
            epoch => Ticket { epoch, probe: None },
        };
        Ok(Permit::new(self, ticket))
    }

    pub(crate) fn state(&self) -> CircuitState {
        match self.closed_epoch.load(Relaxed) {
            NOT_CLOSED => self.step(|machine, _| machine.state()),
            _ => CircuitState::Closed,
        }
    }

    #[inline]
    fn record(&self, ticket: Ticket, verdict: Verdict) {
        match verdict {
            Verdict::Success if self.closed_epoch.load(Relaxed) == ticket.epoch => _ = self.successes.increment(),
            Verdict::Ignored if ticket.probe.is_none() => {}
            _ => self.step(|machine, now| {
                let counted = machine.record(ticket, verdict, self.successes.get(), now);
                match verdict {
                    // The tally reads this count, so a late success must stay out of it.
                    Verdict::Success if counted => _ = self.successes.increment(),
                    Verdict::Failure => _ = self.failures.increment(),
                    _ => {}
                }
            }),
        }
    }

    /// Brings the machine up to now, acts on it, and publishes what changed.
    #[cold]
    fn step<T>(&self, act: impl FnOnce(&mut Machine, Time) -> T) -> T {
        let mut machine = self.machine.lock();
        let now = Time::now();
        machine.advance(now);
        let result = act(&mut machine, now);
        let changes = machine.take_changes();
        if !changes.is_empty() {
            self.closed_epoch.store(machine.closed_epoch().unwrap_or(NOT_CLOSED), Relaxed);
            self.unannounced.lock().changes.extend(changes);
            drop(machine);
            self.announce();
        }
        result
    }

    /// One thread at a time announces, so changes are heard in order and a listener may call back.
    fn announce(&self) {
        let mut unannounced = self.unannounced.lock();
        if unannounced.under_way {
            return;
        }
        unannounced.under_way = true;
        while let Some((from, to)) = unannounced.changes.pop_front() {
            drop(unannounced);
            self.state.set(f64::from(to as u8));
            if to == CircuitState::Open {
                self.trips.increment();
            }
            match (from, to) {
                // These two repeat for as long as an outage lasts.
                (_, CircuitState::HalfOpen) | (CircuitState::HalfOpen, CircuitState::Open) => {
                    tracing::debug!(breaker = self.name, ?from, ?to, "the circuit changed state");
                }
                (_, CircuitState::Open) => tracing::warn!(breaker = self.name, ?from, "the circuit opened"),
                _ => tracing::info!(breaker = self.name, ?from, ?to, "the circuit changed state"),
            }
            if let Some(listener) = &self.listener {
                // The panic hook has reported it, and it is no fault of this call's.
                let _ = caught(|| listener(from, to));
            }
            unannounced = self.unannounced.lock();
        }
        unannounced.under_way = false;
    }
}
