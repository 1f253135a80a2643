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
use crate::cached::{Outcome, Stamp};
use crate::clock::{Clock, Time};
use crate::flight::{Flights, Landing};
use crate::freshness::Freshness;
use crate::keyspace::Tier;
use crate::telemetry::{Counter, Labels};
use crate::{Cached, Error, ErrorKind, Key, Keyspace, Source};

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
        self.store.look(key, |slot| {
            let outcome =
                if self.clock.is_before(slot.entry.plain_until) { slot.outcome() } else { self.aged_hit(&slot.entry)? };
            self.store.used(key, slot, self.hits.increment());
            Some(outcome)
        })
    }

    #[cold]
    fn aged_hit(&self, entry: &Entry<V>) -> Option<Outcome<V>> {
        let reading = entry.read(&self.policy_for(entry), Time::now()).filter(|reading| !reading.refresh_due)?;
        Some(self.count_if_stale(reading.outcome))
    }

    /// Answers a read that may have to start a load, which `load` makes of its request.
    pub(super) fn read<Req: Borrow<K>, F, M>(
        self: Arc<Self>,
        request: Req,
        load: M,
    ) -> impl Future<Output = Outcome<V>> + use<K, V, Req, F, M>
    where
        F: Future<Output = Outcome<V>> + Send + 'static,
        M: FnOnce(Req) -> F,
    {
        let (key, cache) = (request.borrow(), self.clone());
        let land = move |landing: Landing<'_, K, V>| cache.land(landing);
        let look = || self.with_entry(key, |entry| entry.read(&self.policy_for(entry), self.clock.now()));
        let arrival = if let Some(reading) = look() {
            self.hits.increment();
            if self.with_entry(key, |entry| entry.claim_refresh(&self.policy, Time::now()).then_some(())).is_some()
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
    fn land(&self, Landing { key, outcome, attached, now }: Landing<'_, K, V>) -> Outcome<V> {
        match outcome {
            _ if !attached => outcome,
            Ok(value) if value.stamp().source != Source::Fallback => Ok(self.keep_value(key, value, now)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(self.keep_absence(key, error, now)),
            failure => self.survive(key, failure, now),
        }
    }

    fn keep_value(&self, key: &K, value: Cached<V>, now: Time) -> Cached<V> {
        let replaced = self.with_entry(key, |entry| Some(entry.outcome.as_ref().ok()?.stamp().fresh_until));
        let policy = self.flights.keyspace.freshness_of(&value, self.policy);
        let Some(life) = policy.life_of(value.stamp(), replaced, now) else {
            self.store.remove(key);
            return value;
        };
        let stamp = Stamp { fresh_until: life.fresh_until, ..*value.stamp() };
        let stored = value.restamp(|stored| *stored = Stamp { source: Source::Local, ..stamp });
        let value = stored.sharing(stamp);
        let entry = Entry::new(Ok(stored), life.refresh_at);
        if stamp.stale {
            // The tier beneath could not load either.
            entry.back_off(&self.policy, now);
        }
        self.store.insert(key, entry, policy.keep_until(life.fresh_until), now);
        value
    }

    fn keep_absence(&self, key: &K, absence: Error, now: Time) -> Error {
        let Some(until) = self.policy.absence_until(&absence, now) else {
            self.store.remove(key);
            return absence;
        };
        let absence = Error::not_found_until(until);
        self.store.insert(key, Entry::new(Err(absence.clone()), until), until, now);
        absence
    }

    fn survive(&self, key: &K, failure: Outcome<V>, now: Time) -> Outcome<V> {
        let stored = self.with_entry(key, |entry| {
            entry.last_resort(&self.policy_for(entry), now).inspect(|_| entry.back_off(&self.policy, now))
        });
        if let (None, Err(error)) = (&stored, &failure)
            && !error.is_refusal()
            && !self.failure_ttl.is_zero()
        {
            let until = now + self.failure_ttl;
            self.store.insert(key, Entry::new(failure.clone(), until), until, now);
        }
        stored.unwrap_or(failure)
    }

    fn policy_for(&self, entry: &Entry<V>) -> Freshness {
        entry.outcome.as_ref().map_or(self.policy, |value| self.flights.keyspace.freshness_of(value, self.policy))
    }

    fn with_entry<T>(&self, key: &K, look: impl FnOnce(&Entry<V>) -> Option<T>) -> Option<T> {
        self.store.look(key, |slot| look(&slot.entry))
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
    fn forget(&self, key: &K) {
        self.store.remove(key);
    }

    fn forget_all(&self) {
        self.store.clear();
    }

    #[cfg(feature = "http")]
    fn peek(&self, key: &K) -> Option<Box<dyn std::any::Any>> {
        self.with_entry(key, |entry| Some(Box::new(entry.outcome.clone().ok()?) as Box<dyn std::any::Any>))
    }
}
