//! The states and the moves between them, as plain functions of time.

use std::mem;
use std::num::NonZeroU64;
use std::time::Duration;

use super::tally::Tally;
use super::{Settings, Verdict};
use crate::clock::Time;

/// The share of calls admitted as a ramp begins.
const RAMP_START: f64 = 0.1;
/// The longest wait to suggest while probes or a ramp are under way.
const SOON: Duration = Duration::from_secs(1);

/// Where a breaker stands. The number is that of the `levee_breaker_state` gauge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CircuitState {
    /// Every call goes through.
    #[default]
    Closed = 0,
    /// Every call is refused.
    Open = 1,
    /// Only probes go through.
    HalfOpen = 2,
    /// The probes have passed, and a growing share of calls goes through. Only with a ramp.
    Recovering = 3,
}

/// Which state admitted a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket {
    pub(super) epoch: u64,
    pub(super) probe: Option<NonZeroU64>,
}

struct Probe {
    ticket: Ticket,
    deadline: Time,
    presumed: Verdict,
}

enum Phase {
    Closed,
    Open { until: Time },
    HalfOpen { passed: u32, running: Vec<Probe> },
    Recovering { since: Time, credit: f64 },
}

pub(super) struct Machine {
    settings: Settings,
    phase: Phase,
    /// Moves on with each change, so that a late result counts for nothing.
    epoch: u64,
    next_probe: NonZeroU64,
    tally: Tally,
    changes: Vec<(CircuitState, CircuitState)>,
}

impl Machine {
    pub(super) fn new(settings: Settings) -> Self {
        let (tally, changes) = Default::default();
        Self { settings, phase: Phase::Closed, epoch: 0, next_probe: NonZeroU64::MIN, tally, changes }
    }

    pub(super) fn state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed => CircuitState::Closed,
            Phase::Open { .. } => CircuitState::Open,
            Phase::HalfOpen { .. } => CircuitState::HalfOpen,
            Phase::Recovering { .. } => CircuitState::Recovering,
        }
    }

    pub(super) fn closed_epoch(&self) -> Option<u64> {
        matches!(self.phase, Phase::Closed).then_some(self.epoch)
    }

    pub(super) fn take_changes(&mut self) -> Vec<(CircuitState, CircuitState)> {
        mem::take(&mut self.changes)
    }

    /// Makes the moves that time alone brings.
    pub(super) fn advance(&mut self, now: Time) {
        loop {
            match &self.phase {
                Phase::Open { until } if *until <= now => self.enter(Phase::HalfOpen { passed: 0, running: vec![] }),
                Phase::Recovering { since, .. } if *since + self.settings.ramp <= now => self.enter(Phase::Closed),
                Phase::HalfOpen { running, .. } => match running.iter().find(|probe| probe.deadline < now) {
                    Some(probe) => _ = self.end_probe(probe.ticket, probe.presumed, probe.deadline),
                    None => return,
                },
                _ => return,
            }
        }
    }

    pub(super) fn admit(&mut self, now: Time) -> Result<Ticket, Duration> {
        let mut ticket = Ticket { epoch: self.epoch, probe: None };
        match &mut self.phase {
            Phase::Closed => {}
            Phase::Open { until } => return Err(until.since(now)),
            Phase::HalfOpen { passed, running } => {
                if *passed as usize + running.len() >= self.settings.probes as usize {
                    return Err(self.settings.call_timeout.min(SOON));
                }
                ticket.probe = Some(self.next_probe);
                self.next_probe = self.next_probe.saturating_add(1);
                running.push(Probe { ticket, deadline: now + self.settings.call_timeout, presumed: Verdict::Failure });
            }
            Phase::Recovering { since, credit } => {
                *credit += RAMP_START + (1.0 - RAMP_START) * now.since(*since).div_duration_f64(self.settings.ramp);
                if *credit < 1.0 {
                    return Err((*since + self.settings.ramp).since(now).min(SOON));
                }
                *credit -= 1.0;
            }
        }
        Ok(ticket)
    }

    pub(super) fn honours(&self, ticket: Ticket) -> bool {
        match &self.phase {
            Phase::HalfOpen { running, .. } => running.iter().any(|probe| probe.ticket == ticket),
            _ => ticket.epoch == self.epoch,
        }
    }

    /// Takes a verdict that came after `successes` in all, and says whether it counted.
    pub(super) fn record(&mut self, ticket: Ticket, verdict: Verdict, successes: u64, now: Time) -> bool {
        if !self.honours(ticket) {
            return false;
        }
        if ticket.probe.is_some() {
            return self.end_probe(ticket, verdict, now);
        }
        if verdict == Verdict::Failure && self.tally.fail(successes, &self.settings) {
            self.open(now);
        }
        true
    }

    /// Opens, if it is still in the state that gave `ticket`.
    pub(super) fn trip(&mut self, ticket: Ticket, now: Time) {
        if self.honours(ticket) {
            self.open(now);
        }
    }

    pub(super) fn presume(&mut self, ticket: Ticket, presumed: Verdict, deadline: Time) {
        if let Phase::HalfOpen { running, .. } = &mut self.phase
            && let Some(probe) = running.iter_mut().find(|probe| probe.ticket == ticket)
        {
            *probe = Probe { ticket, deadline, presumed };
        }
    }

    fn end_probe(&mut self, ticket: Ticket, verdict: Verdict, at: Time) -> bool {
        let Phase::HalfOpen { passed, running } = &mut self.phase else { return false };
        let Some(place) = running.iter().position(|probe| probe.ticket == ticket) else { return false };
        running.swap_remove(place);
        match verdict {
            Verdict::Ignored => {}
            Verdict::Failure => self.open(at),
            Verdict::Success if *passed + 1 < self.settings.probes => *passed += 1,
            Verdict::Success if self.settings.ramp.is_zero() => self.enter(Phase::Closed),
            Verdict::Success => self.enter(Phase::Recovering { since: at, credit: 1.0 - RAMP_START }),
        }
        true
    }

    fn open(&mut self, at: Time) {
        self.tally = Tally::default();
        self.enter(Phase::Open { until: at + self.settings.open_for });
    }

    fn enter(&mut self, phase: Phase) {
        let from = self.state();
        self.phase = phase;
        let change = (from, self.state());
        // A ramp's end changes nothing for the calls that it admitted.
        if change != (CircuitState::Recovering, CircuitState::Closed) {
            self.epoch += 1;
        }
        self.changes.push(change);
    }
}
