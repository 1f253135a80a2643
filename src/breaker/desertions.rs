//! Finds the hang that no caller waits for.
//!
//! A call that is dropped at the origin cannot tell a hang from an impatient caller. So once there
//! are as many in a row as failures would take to open the circuit, one is kept running to find out.

use std::sync::Arc;

use super::machine::Ticket;
use super::tally::Streak;
use super::{Breaker, Settings};

pub(super) struct Desertions {
    suspicious: u32,
    streak: Streak,
    has_witness: bool,
}

impl Desertions {
    pub(super) fn new(settings: &Settings) -> Self {
        let limits = settings.consecutive_failures.into_iter().chain(settings.failure_rate.map(|rate| rate.failures));
        Self { suspicious: limits.min().unwrap_or(u32::MAX), streak: Streak::default(), has_witness: false }
    }

    /// Adds one that came after `successes` in all, and says whether it is to be the witness.
    fn add(&mut self, successes: u64) -> bool {
        let is_witness = self.streak.extend(successes) >= self.suspicious && !self.has_witness;
        self.has_witness |= is_witness;
        is_witness
    }
}

/// Leave to keep one deserted call running. Dropping it lifts the suspicion.
pub(crate) struct Witness {
    breaker: Arc<Breaker>,
    ticket: Ticket,
    successes: u64,
}

impl Witness {
    /// Counts a deserted call, and gives a witness if that call should run on.
    pub(super) fn summon(breaker: &Arc<Breaker>, ticket: Ticket) -> Option<Self> {
        let successes = breaker.successes.get();
        let is_witness = breaker.desertions.lock().add(successes);
        is_witness.then(|| Self { breaker: breaker.clone(), ticket, successes })
    }

    /// The call has timed out. That opens the circuit, unless the origin has answered another meanwhile.
    pub(crate) fn report_hang(self) {
        if self.breaker.successes.get() == self.successes {
            self.breaker.failures.increment();
            self.breaker.step(|machine, now| machine.trip(self.ticket, now));
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let mut desertions = self.breaker.desertions.lock();
        (desertions.streak, desertions.has_witness) = (Streak::default(), false);
    }
}
