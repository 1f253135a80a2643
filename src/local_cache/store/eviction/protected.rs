//! The entries that have proved themselves, in moka, in order of last use.

use std::sync::mpsc::{Receiver, channel};

use foldhash::fast::FixedState;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;

use super::Ticket;
use crate::clock::Time;

/// moka's capacity is fixed and this region's is not, so an entry of ballast pushes others out when they must go.
const BALLAST: u64 = 0;
/// A trim frees this fraction of the room besides, so that the next is far off.
const TRIMS_PER_TURNOVER: u64 = 128;

pub(super) struct Protected {
    moka: moka::sync::Cache<u64, Ticket, FixedState>,
    pushed_out: Receiver<(u64, Ticket)>,
    capacity: u64,
    weight: u64,
    len: usize,
}

impl Protected {
    pub(super) fn new(capacity: u64) -> Self {
        // moka's weights are 32 bits wide. Rounding them up errs toward holding less.
        let unit = capacity.div_ceil(u32::MAX.into());
        let (push_out, pushed_out) = channel();
        let moka = moka::sync::Cache::builder()
            .max_capacity(capacity / unit)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(move |_, ticket: &Ticket| ticket.weight.div_ceil(unit).try_into().unwrap_or(u32::MAX))
            .eviction_listener(move |hash, ticket, cause| {
                if *hash != BALLAST && cause == RemovalCause::Size {
                    let _ = push_out.send((*hash, ticket));
                }
            })
            .build_with_hasher(FixedState::default());
        Self { moka, pushed_out, capacity, weight: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    /// Marks the entry as just read, if it is here.
    pub(super) fn touch(&self, hash: u64) -> Option<Ticket> {
        self.moka.get(&hash)
    }

    /// For an entry that is not here.
    pub(super) fn push(&mut self, hash: u64, ticket: Ticket) {
        self.weight += ticket.weight;
        self.len += 1;
        self.moka.insert(hash, Ticket { read: false, was_protected: true, ..ticket });
    }

    pub(super) fn remove(&mut self, hash: u64) {
        if let Some(ticket) = self.moka.remove(&hash) {
            self.weight -= ticket.weight;
            self.len -= 1;
        }
    }

    /// Hands the least recently used entries to `demote`, until the rest fit in `room`.
    pub(super) fn trim_to(&mut self, room: u64, mut demote: impl FnMut(u64, Ticket)) {
        if self.weight <= room {
            return;
        }
        let weight = self.capacity - (room - room / TRIMS_PER_TURNOVER);
        self.moka.insert(BALLAST, Ticket::new(weight, Time::NEVER));
        self.moka.run_pending_tasks();
        self.moka.invalidate(&BALLAST);
        for (hash, ticket) in self.pushed_out.try_iter() {
            self.weight -= ticket.weight;
            self.len -= 1;
            demote(hash, ticket);
        }
    }
}
