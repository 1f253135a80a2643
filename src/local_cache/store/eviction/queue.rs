//! Entries in order of last use.

use hashbrown::HashTable;
use lru_slab::LruSlab;

use super::Ticket;
use crate::clock::Time;

/// Two flat arrays, so that an entry costs no allocation of its own.
#[derive(Default)]
pub(crate) struct Queue {
    tickets: LruSlab<(u64, Ticket)>,
    /// Where each hash is in `tickets`.
    places: HashTable<u32>,
    weight: u64,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, Ticket)> {
        self.tickets.iter().rev().map(|(_, entry)| *entry)
    }

    pub(super) fn oldest(&self) -> Option<(u64, Ticket)> {
        Some(*self.tickets.peek(self.tickets.lru()?))
    }

    /// For an entry that is not here.
    pub(crate) fn push(&mut self, hash: u64, ticket: Ticket) {
        self.weight += ticket.weight;
        let place = self.tickets.insert((hash, ticket));
        self.places.insert_unique(hash, place, |&place| self.tickets.peek(place).0);
    }

    /// Evicts up to two dead entries. Done for each new one, it keeps them from piling up.
    pub(crate) fn sweep(&mut self, now: Time, evict: &mut impl FnMut(u64)) {
        (0..2).map_while(|_| self.pop_if(|oldest| oldest.keep_until <= now)).for_each(|(dead, _)| evict(dead));
    }

    pub(crate) fn trim_to(&mut self, weight: u64, evict: &mut impl FnMut(u64)) {
        while self.weight > weight
            && let Some((oldest, _)) = self.pop()
        {
            evict(oldest);
        }
    }

    /// Marks the entry as just read, if it is here.
    pub(super) fn touch(&mut self, hash: u64) -> Option<Ticket> {
        let place = self.places.find(hash, |&place| self.tickets.peek(place).0 == hash)?;
        let (_, ticket) = self.tickets.get_mut(*place);
        ticket.read = true;
        Some(*ticket)
    }

    /// Sends the oldest entry to the back, as it is.
    pub(super) fn rotate(&mut self) {
        self.tickets.lru().map(|oldest| self.tickets.get_mut(oldest));
    }

    pub(super) fn pop(&mut self) -> Option<(u64, Ticket)> {
        self.pop_if(|_| true)
    }

    pub(super) fn pop_if(&mut self, is_due: impl FnOnce(&Ticket) -> bool) -> Option<(u64, Ticket)> {
        let (hash, _) = self.oldest().filter(|(_, ticket)| is_due(ticket))?;
        Some((hash, self.remove(hash)?))
    }

    pub(crate) fn remove(&mut self, hash: u64) -> Option<Ticket> {
        let (place, _) = self.places.find_entry(hash, |&place| self.tickets.peek(place).0 == hash).ok()?.remove();
        let (_, ticket) = self.tickets.remove(place);
        self.weight -= ticket.weight;
        if self.tickets.capacity() / 3 > self.tickets.len().max(64) {
            self.shrink();
        }
        Some(ticket)
    }

    #[cold]
    fn shrink(&mut self) {
        let room = self.tickets.len() + self.tickets.len() / 4;
        let mut smaller = Self { tickets: LruSlab::with_capacity(room), ..Self::default() };
        self.iter().for_each(|(hash, ticket)| smaller.push(hash, ticket));
        *self = smaller;
    }
}
