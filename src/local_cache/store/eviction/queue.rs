//! Entries in order of last use.

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;

use super::Ticket;
use crate::clock::Time;

pub(crate) struct Queue {
    /// The hashes are already seeded at random.
    tickets: LinkedHashMap<u64, Ticket, FixedState>,
    weight: u64,
}

impl Queue {
    pub(crate) fn new() -> Self {
        Self { tickets: LinkedHashMap::default(), weight: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.tickets.len()
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    pub(super) fn hashes(&self) -> impl Iterator<Item = u64> {
        self.tickets.keys().copied()
    }

    /// Adds or replaces an entry. It also evicts up to two dead ones, so they cannot pile up.
    pub(crate) fn push(&mut self, hash: u64, ticket: Ticket, now: Time, evict: &mut impl FnMut(u64)) {
        self.weight += ticket.weight;
        self.weight -= self.tickets.insert(hash, ticket).map_or(0, |old| old.weight);
        for _ in 0..2 {
            if self.tickets.front().is_some_and(|(_, oldest)| oldest.keep_until <= now) {
                self.pop().into_iter().for_each(|(dead, _)| evict(dead));
            }
        }
    }

    pub(crate) fn trim_to(&mut self, weight: u64, evict: &mut impl FnMut(u64)) {
        while self.weight > weight
            && let Some((oldest, _)) = self.pop()
        {
            evict(oldest);
        }
    }

    /// Says whether the entry is here.
    pub(super) fn touch(&mut self, hash: u64) -> bool {
        self.tickets.to_back(&hash).map(|ticket| ticket.read = true).is_some()
    }

    pub(super) fn pop(&mut self) -> Option<(u64, Ticket)> {
        if self.tickets.capacity() > 4 * self.tickets.len().max(64) {
            self.tickets.shrink_to_fit();
        }
        self.tickets.pop_front().inspect(|(_, ticket)| self.weight -= ticket.weight)
    }

    /// Says whether the entry was here.
    pub(crate) fn remove(&mut self, hash: u64) -> bool {
        self.tickets.remove(&hash).map(|ticket| self.weight -= ticket.weight).is_some()
    }
}
