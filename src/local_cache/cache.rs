//! The cache itself: a store, its flights and the freshness policy. It knows nothing of tower.

use std::borrow::Borrow;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::Either;

use super::LocalHotCacheStats;
use super::entry::Entry;
use super::store::{Capacity, Store};
use crate::cached::{Outcome, Stamp, is_failure};
use crate::clock::{Clock, Time};
use crate::flight::{Flights, Landing, Litter};
use crate::freshness::Freshness;
use crate::keyspace::{Forgotten, Tier};
use crate::telemetry::{Counter, Labels};
use crate::{Cached, Error, Key, Keyspace, Source};

pub(super) struct Settings<K, V> {
    pub(super) freshness: Freshness,
    pub(super) failure_ttl: Duration,
    pub(super) capacity: Capacity<K, V>,
}

impl<K, V> Clone for Settings<K, V> {
    fn clone(&self) -> Self {
        Self { capacity: self.capacity.clone(), ..*self }
    }
}

pub(super) struct Cache<K, V> {
    store: Store<K, V>,
    flights: Arc<Flights<K, V>>,
    policy: Freshness,
    failure_ttl: Duration,
    clock: Clock,
    hits: Counter,
    misses: Counter,
    stale: Counter,
}

impl<K: Key, V: Send + Sync + 'static> Cache<K, V> {
    pub(super) fn new(keyspace: &Keyspace<K, V>, settings: Settings<K, V>) -> Arc<Self> {
        let Settings { freshness: policy, failure_ttl, capacity } = settings;
        let labels = Labels::tier(keyspace.name(), "local");
        let cache = Arc::new(Self {
            store: Store::new(capacity),
            flights: Flights::new(keyspace, "local"),
            policy,
            failure_ttl,
            clock: Clock::default(),
            hits: Counter::new("levee_cache_hits_total", &labels),
            misses: Counter::new("levee_cache_misses_total", &labels),
            stale: Counter::new("levee_cache_stale_total", &labels),
        });
        keyspace.members().add_tier(&cache);
        cache
    }

    /// The answer to a read that starts no load.
    #[inline(always)]
    pub(super) fn hit(&self, key: &K) -> Option<Outcome<V>> {
        self.store.hit(key, &self.clock, |entry| self.aged_hit(entry), || self.hits.increment())
    }

    #[cold]
    fn aged_hit(&self, entry: &Entry<V>) -> Option<Outcome<V>> {
        if let Entry::Negative { error, until } = entry {
            return self.clock.is_before(*until).then(|| Err(error.clone()));
        }
        let reading = entry.read(&self.policy_for(entry), Time::now()).filter(|reading| !reading.refresh_due)?;
        Some(self.count_if_stale(reading.outcome))
    }

    /// Answers a read that may have to start a load, which `load` makes of its request.
    pub(super) fn read<Req: Borrow<K>, F, M>(
        self: &Arc<Self>,
        request: Req,
        load: M,
    ) -> impl Future<Output = Outcome<V>>
    where
        F: Future<Output = Outcome<V>> + Send + 'static,
        M: FnOnce(Req) -> F,
    {
        let (key, cache) = (request.borrow(), self.clone());
        let land = move |landing: Landing<'_, K, V>| cache.land(landing);
        let look = || self.store.look(key, |entry| entry.read(&self.policy_for(entry), self.clock.now()));
        let arrival = if let Some(reading) = look() {
            self.hits.increment();
            if reading.refresh_due
                && self.store.change(key, |entry| Some(entry.claim_refresh(&self.policy, Time::now()))) == Some(true)
                && let Some(pilot) = self.flights.board_refresh(key)
            {
                pilot.fly_in_background(load(request), land);
            }
            Either::Left(ready(reading.outcome))
        } else {
            self.misses.increment();
            let boarding = self.flights.board(key, || look().map(|reading| reading.outcome));
            Either::Right(boarding.arrive(load(request), land))
        };
        arrival.map(move |outcome| self.count_if_stale(outcome))
    }

    /// The one store path, for a miss, a refresh, an absence and a value from a lower tier.
    fn land(&self, Landing { key, outcome, attached, ended, litter }: Landing<'_, K, V>) -> Outcome<V> {
        match outcome {
            _ if !attached => outcome,
            _ if is_failure(&outcome) => self.survive(key, outcome, ended, litter),
            Ok(value) => Ok(self.keep_value(key, value, ended, litter)),
            Err(absence) => Err(self.keep_absence(key, absence, ended, litter)),
        }
    }

    fn keep_value(&self, key: &K, value: Cached<V>, now: Time, litter: &mut Litter<V>) -> Cached<V> {
        let replaced = self.store.look(key, |entry| Some(entry.value()?.stamp().fresh_until));
        let policy = self.flights.keyspace.freshness_of(&value, self.policy);
        let Some(life) = policy.life_of(value.stamp(), replaced, now) else {
            litter.extend(self.store.remove(key));
            return value;
        };
        let stamp = Stamp { fresh_until: life.fresh_until, ..*value.stamp() };
        let stored = value.restamp(|stored| *stored = Stamp { source: Source::Local, ..stamp });
        let value = stored.sharing(stamp);
        let mut entry = Entry::new(stored, life.refresh_at);
        if stamp.stale {
            // The tier beneath could not load either.
            entry.back_off(&self.policy, now);
        }
        self.store.insert(key, entry, policy.keep_until(life.fresh_until), now, litter);
        value
    }

    fn keep_absence(&self, key: &K, absence: Error, now: Time, litter: &mut Litter<V>) -> Error {
        let Some(until) = self.policy.absence_until(&absence, now) else {
            litter.extend(self.store.remove(key));
            return absence;
        };
        let absence = Error::not_found_until(until);
        self.store.insert(key, Entry::Negative { error: absence.clone(), until }, until, now, litter);
        absence
    }

    fn survive(&self, key: &K, failure: Outcome<V>, now: Time, litter: &mut Litter<V>) -> Outcome<V> {
        let stored = self.store.change(key, |entry| {
            entry.last_resort(&self.policy_for(entry), now).inspect(|_| entry.back_off(&self.policy, now))
        });
        if let (None, Err(error)) = (&stored, &failure)
            && !error.is_refusal()
            && !self.failure_ttl.is_zero()
        {
            let until = now + self.failure_ttl;
            self.store.insert(key, Entry::Negative { error: error.clone(), until }, until, now, litter);
        }
        let Some(stored) = stored else { return failure };
        litter.extend(failure);
        Ok(stored)
    }

    fn policy_for(&self, entry: &Entry<V>) -> Freshness {
        entry.value().map_or(self.policy, |value| self.flights.keyspace.freshness_of(value, self.policy))
    }

    fn count_if_stale(&self, outcome: Outcome<V>) -> Outcome<V> {
        if outcome.as_ref().is_ok_and(Cached::is_stale) {
            self.stale.increment();
        }
        outcome
    }

    pub(super) fn stats(&self) -> LocalHotCacheStats {
        let (entries, negative_entries) = self.store.counts();
        LocalHotCacheStats {
            hits: self.hits.get(),
            misses: self.misses.get(),
            stale: self.stale.get(),
            merged: self.flights.merged.get(),
            loads: self.flights.loads.get(),
            entries,
            negative_entries,
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> Tier<K> for Cache<K, V> {
    fn forget(&self, key: &K) -> Forgotten {
        Some(Box::new(self.store.remove(key)?))
    }

    fn forget_all(&self) -> Forgotten {
        Some(Box::new(self.store.clear()))
    }

    #[cfg(feature = "http")]
    fn peek(&self, key: &K) -> Option<Box<dyn std::any::Any>> {
        self.store.look(key, |entry| Some(Box::new(entry.value()?.clone()) as Box<dyn std::any::Any>))
    }
}
