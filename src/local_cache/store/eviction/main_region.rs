//! The entries that have proved themselves, in moka.

use std::mem;
use std::sync::Arc;

use foldhash::fast::FixedState;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use super::Ticket;
use crate::Key;

/// moka's capacity is fixed and this region's is not, so one entry of ballast takes up the difference.
const BALLAST: u64 = 0;

#[derive(Clone)]
enum Occupant<K> {
    Entry(Ticket<K>),
    Ballast(u64),
}

type Victims<K> = Vec<(u64, Ticket<K>)>;

pub(super) struct MainRegion<K> {
    moka: moka::sync::Cache<u64, Occupant<K>, FixedState>,
    victims: Arc<Mutex<Victims<K>>>,
    capacity: u64,
    weight: u64,
    len: usize,
}

impl<K: Key> MainRegion<K> {
    pub(super) fn new(capacity: u64) -> Self {
        // moka's weights are 32 bits wide. Rounding them up errs toward holding less.
        let unit = capacity.div_ceil(u32::MAX.into());
        let victims = Arc::new(Mutex::new(Vec::new()));
        let evicted = victims.clone();
        let moka = moka::sync::Cache::builder()
            .max_capacity(capacity / unit)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(move |_, occupant: &Occupant<K>| {
                let (Occupant::Entry(Ticket { weight, .. }) | Occupant::Ballast(weight)) = occupant;
                weight.div_ceil(unit).try_into().unwrap_or(u32::MAX)
            })
            .eviction_listener(move |hash, occupant, cause| {
                if let (Occupant::Entry(ticket), RemovalCause::Size) = (occupant, cause) {
                    evicted.lock().push((*hash, ticket));
                }
            })
            .build_with_hasher(FixedState::default());
        Self { moka, victims, capacity, weight: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    /// Marks the entry as just used, if it is here.
    pub(super) fn touch(&self, hash: u64) -> Option<Ticket<K>> {
        if self.len == 0 { None } else { self.moka.get(&hash)?.ticket() }
    }

    /// Follow it with [`shrink_to`](Self::shrink_to).
    pub(super) fn insert(&mut self, hash: u64, ticket: Ticket<K>) {
        self.remove(hash);
        self.weight += ticket.weight;
        self.len += 1;
        self.moka.insert(hash, Occupant::Entry(ticket));
    }

    pub(super) fn remove(&mut self, hash: u64) -> Option<Ticket<K>> {
        let ticket = self.moka.contains_key(&hash).then(|| self.moka.remove(&hash))??.ticket()?;
        self.forget(&ticket);
        Some(ticket)
    }

    /// Evicts the least recently used entries until the rest fit in `room`.
    pub(super) fn shrink_to(&mut self, room: u64) -> Victims<K> {
        let ballast = self.capacity - room;
        // Reading it also keeps it from being the least recently used.
        if !matches!(self.moka.get(&BALLAST), Some(Occupant::Ballast(weight)) if weight == ballast) {
            self.moka.insert(BALLAST, Occupant::Ballast(ballast));
        }
        self.moka.run_pending_tasks();
        let victims = mem::take(&mut *self.victims.lock());
        victims.iter().for_each(|(_, ticket)| self.forget(ticket));
        victims
    }

    fn forget(&mut self, ticket: &Ticket<K>) {
        self.weight -= ticket.weight;
        self.len -= 1;
    }
}

impl<K> Occupant<K> {
    fn ticket(self) -> Option<Ticket<K>> {
        match self {
            Self::Entry(ticket) => Some(ticket),
            Self::Ballast(_) => None,
        }
    }
}
