//! Whether a newcomer is worth what it would push out.

use super::Ticket;
use super::sketch::MAX_COUNT;

/// A value that weighs as much as this many typical ones would flush the window, so it does not wait there.
const HEAVY: f64 = 16.0;
/// About how many of the latest newcomers make up the typical weight.
const NEWCOMERS: usize = 256;

/// Whether a `candidate` that has been read `frequency` times displaces a `victim` with `rival` reads.
pub(super) fn displaces(candidate: Ticket, frequency: u64, victim: Ticket, mut rival: u64) -> bool {
    if candidate.weight != victim.weight && rival < MAX_COUNT {
        // Heavy values tend to cost more to load, so weight counts only by its root.
        let handicap = (candidate.weight as f64 / victim.weight as f64).sqrt();
        rival = ((rival as f64 * handicap).round() as u64).min(MAX_COUNT - 2);
    }
    match (frequency, rival) {
        // The victim has had its time. Any other may be waiting for a long loop to come round.
        (_, 0) if victim.was_protected => true,
        (2, 1) => true,
        // Between busier keys a lead of one is chance, and would make a loop over too many evict itself.
        _ => frequency > rival + 1,
    }
}

/// A moving average of the newcomers' weights.
#[derive(Default)]
pub(super) struct TypicalWeight {
    average: f64,
    samples: usize,
}

impl TypicalWeight {
    pub(super) fn add(&mut self, weight: u64) {
        self.samples = NEWCOMERS.min(self.samples + 1);
        self.average += (weight as f64 - self.average) / self.samples as f64;
    }

    pub(super) fn is_heavy(&self, weight: u64) -> bool {
        weight as f64 > HEAVY * self.average
    }

    /// How often a value that cannot wait in the window must be read before it is stored.
    pub(super) fn reads_to_enter(&self, weight: u64) -> u64 {
        ((weight as f64 / self.average).sqrt().round() as u64).clamp(2, MAX_COUNT)
    }
}
