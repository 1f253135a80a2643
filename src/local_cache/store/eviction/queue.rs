//! Entries in order of last use.

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;

use super::Ticket;
use crate::clock::Time;

pub(crate) struct Queue<K> {
    /// The hashes are already seeded at random.
    tickets: LinkedHashMap<u64, Ticket<K>, FixedState>,
    weight: u64,
}

impl<K: Eq> Queue<K> {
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
    pub(crate) fn push(&mut self, hash: u64, ticket: Ticket<K>, now: Time, evict: &mut impl FnMut(Ticket<K>)) {
        self.weight += ticket.weight;
        if let Some(old) = self.tickets.insert(hash, ticket) {
            self.weight -= old.weight;
            if old.key != self.tickets[&hash].key {
                evict(old);
            }
        }
        for _ in 0..2 {
            if self.tickets.front().is_some_and(|(_, oldest)| oldest.keep_until <= now) {
                self.pop().into_iter().for_each(|(_, dead)| evict(dead));
            }
        }
    }

    pub(crate) fn trim_to(&mut self, weight: u64, evict: &mut impl FnMut(Ticket<K>)) {
        while self.weight > weight
            && let Some((_, oldest)) = self.pop()
        {
            evict(oldest);
        }
    }

    /// Says whether the entry is here.
    pub(super) fn touch(&mut self, hash: u64) -> bool {
        self.tickets.to_back(&hash).map(|ticket| ticket.read = true).is_some()
    }

    pub(super) fn pop(&mut self) -> Option<(u64, Ticket<K>)> {
        if self.tickets.capacity() > 8 * self.tickets.len().max(64) {
            self.tickets.shrink_to_fit();
        }
        self.tickets.pop_front().inspect(|(_, ticket)| self.weight -= ticket.weight)
    }

    pub(crate) fn remove(&mut self, hash: u64) -> Option<Ticket<K>> {
        self.tickets.remove(&hash).inspect(|ticket| self.weight -= ticket.weight)
    }
}
