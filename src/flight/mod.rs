//! The one mechanism behind singleflight and both caches: join or lead, look in the store again,
//! load, store, unregister, wake.
//!
//! A flight is also the fence. An invalidation detaches it, and a detached flight answers the
//! callers that it has but takes no new ones and stores nothing.

mod future;
mod pilot;
mod table;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout_at;

pub use self::future::ResponseFuture;
pub(crate) use self::pilot::{Land, Landing, Litter, Pilot};
use self::table::Flight;
pub(crate) use self::table::Table;
use crate::cached::Outcome;
use crate::clock::Clock;
use crate::context::{LoadContext, Urgency};
use crate::telemetry::{Counter, Histogram, Labels};
use crate::{Error, Key, Keyspace};

/// The flights of one layer. Layers of one keyspace share its table but never a flight.
pub(crate) struct Flights<K, V> {
    pub(crate) keyspace: Keyspace<K, V>,
    tier: &'static str,
    clock: Clock,
    /// Calls that joined another's load.
    pub(crate) merged: Counter,
    pub(crate) loads: Counter,
    load_seconds: Histogram,
}

/// How a caller stands after asking for a flight.
pub(crate) enum Boarding<K: Key, V: Send + Sync + 'static> {
    Answered(Outcome<V>),
    Joined(Arc<Flight<K, V>>, Arc<Flights<K, V>>),
    Leading(Pilot<K, V>),
}

impl<K: Key, V: Send + Sync + 'static> Flights<K, V> {
    pub(crate) fn new(keyspace: &Keyspace<K, V>, tier: &'static str) -> Arc<Self> {
        let labels = Labels::tier(keyspace.name(), tier);
        Arc::new(Self {
            keyspace: keyspace.clone(),
            tier,
            clock: Clock::default(),
            merged: Counter::new("levee_merged_calls_total", &labels),
            loads: Counter::new("levee_loads_total", &labels),
            load_seconds: Histogram::new("levee_load_seconds", &labels),
        })
    }

    /// Joins the key's flight, or leads a new one unless `look_again` now finds an answer.
    /// Call it from a future that is being polled.
    pub(crate) fn board(self: &Arc<Self>, key: &K, look_again: impl FnOnce() -> Option<Outcome<V>>) -> Boarding<K, V> {
        let context = LoadContext::current();
        let mut gate = self.keyspace.flights().gate(key);
        if let Some(flight) = gate.find(self.id(), key) {
            drop(gate);
            self.merged.increment();
            context.urgency.waits_for(&flight.urgency);
            return Boarding::Joined(flight, self.clone());
        }
        if let Some(outcome) = look_again() {
            return Boarding::Answered(outcome);
        }
        match gate.register(self.id(), key, context.urgency.child()) {
            Some(flight) => Boarding::Leading(Pilot::new(self.clone(), flight, context)),
            None => Boarding::Answered(Err(Error::rate_limited(Duration::from_secs(1)))),
        }
    }

    /// Leads a flight that nobody waits for yet, unless the key has one.
    pub(crate) fn board_refresh(self: &Arc<Self>, key: &K) -> Option<Pilot<K, V>> {
        let mut gate = self.keyspace.flights().gate(key);
        if gate.find(self.id(), key).is_some() {
            return None;
        }
        let flight = gate.register(self.id(), key, Urgency::background())?;
        Some(Pilot::new(self.clone(), flight, LoadContext::default()))
    }

    /// The flight may be on a runtime that nobody drives any more, and then its own timeout never fires.
    async fn wait_for_anothers(&self, flight: &Flight<K, V>) -> Outcome<V> {
        const GRACE: Duration = Duration::from_millis(10);
        let overdue = self.clock.now() + self.keyspace.timeout() + GRACE;
        timeout_at(overdue.instant(), flight.outcome.wait()).await.cloned().unwrap_or_else(|_| {
            self.keyspace.flights().gate_at(flight.hash).unregister(flight);
            Err(Error::timeout())
        })
    }

    /// Unique while any of these flights is registered, because its pilot keeps `self` alive.
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<K: Key, V: Send + Sync + 'static> Boarding<K, V> {
    /// The caller's answer. If it leads, this starts `load`; otherwise `load` and `land` are dropped.
    ///
    /// No `async fn`, which would keep room for the load in every waiter.
    pub(crate) fn arrive<F, L>(self, load: F, land: L) -> impl Future<Output = Outcome<V>> + use<K, V, F, L>
    where
        F: Future<Output = Outcome<V>> + Send + 'static,
        L: Land<K, V>,
    {
        let answer = match self {
            Self::Answered(outcome) => Ok(outcome),
            Self::Joined(flight, flights) => Err((flight, Some(flights))),
            Self::Leading(pilot) => pilot.fly(load, land).map_err(|flight| (flight, None)),
        };
        async move {
            match answer {
                Ok(outcome) => outcome,
                Err((flight, None)) => flight.outcome.wait().await.clone(),
                // Boxed, so that only these callers keep room for a timer.
                Err((flight, Some(flights))) => Box::pin(flights.wait_for_anothers(&flight)).await,
            }
        }
    }
}
