//! Runs a flight's load, whatever becomes of its callers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tokio::time::timeout_at;
use tracing::Instrument;

use super::Flights;
use super::table::Flight;
use crate::cached::Outcome;
use crate::call::caught;
use crate::clock::Time;
use crate::context::LoadContext;
use crate::sync::spawn;
use crate::{Error, Key};

/// How a load ended.
pub(crate) struct Landing<'a, K, V> {
    pub(crate) key: &'a K,
    pub(crate) outcome: Outcome<V>,
    /// False if the key was invalidated meanwhile: then nothing may be stored.
    pub(crate) attached: bool,
}

/// Stores what a load brought, and gives its callers' answer. It runs while no invalidation of the
/// key can, so it must be quick and must not call back into the keyspace.
pub(crate) trait Land<K, V>: FnOnce(Landing<'_, K, V>) -> Outcome<V> + Send + 'static {}

impl<K, V, F: FnOnce(Landing<'_, K, V>) -> Outcome<V> + Send + 'static> Land<K, V> for F {}

/// The duty to finish a registered flight. Dropped early, it fails the flight's callers.
pub(crate) struct Pilot<K: Key, V: Send + Sync + 'static> {
    flights: Arc<Flights<K, V>>,
    flight: Arc<Flight<K, V>>,
    leader: LoadContext,
    started: Time,
    landed: bool,
}

impl<K: Key, V: Send + Sync + 'static> Pilot<K, V> {
    pub(super) fn new(flights: Arc<Flights<K, V>>, flight: Arc<Flight<K, V>>, leader: LoadContext) -> Self {
        Self { started: flights.clock.now(), flights, flight, leader, landed: false }
    }

    /// Runs the load on its own task.
    pub(crate) fn fly_in_background<F>(self, load: F, land: impl Land<K, V>)
    where
        F: Future<Output = Outcome<V>> + Send + 'static,
    {
        let (load, deadline) = self.prepare(load);
        self.spawn(load, deadline, land);
    }

    /// Gives the outcome of a load that needs no waiting, which saves a task and a timer. Any other
    /// moves to its own task, and the flight comes back to be waited on.
    pub(super) fn fly<F>(mut self, load: F, land: impl Land<K, V>) -> Result<Outcome<V>, Arc<Flight<K, V>>>
    where
        F: Future<Output = Outcome<V>> + Send + 'static,
    {
        let (load, deadline) = self.prepare(load);
        let mut load = Box::pin(load);
        if let Some(outcome) = (&mut load).now_or_never() {
            return Ok(self.land(outcome, land));
        }
        let flight = self.flight.clone();
        self.spawn(load, deadline, land);
        Err(flight)
    }

    /// Puts the load in its context and span, and gives its deadline.
    fn prepare<F>(&self, load: F) -> (impl Future<Output = Outcome<V>> + Send + use<K, V, F>, Time)
    where
        F: Future<Output = Outcome<V>> + Send + 'static,
    {
        let Flights { keyspace, tier, loads, .. } = &*self.flights;
        loads.increment();
        keyspace.members().wake_fleets();
        let span = tracing::info_span!("levee_load", keyspace = keyspace.name(), tier).or_current();
        let key_hash = Some(self.flight.hash);
        let deadline = if self.leader.key_hash == key_hash {
            self.leader.inner_deadline(self.started, keyspace.timeout())
        } else {
            self.started + keyspace.timeout()
        };
        let context = LoadContext { deadline: Some(deadline), key_hash, urgency: self.flight.urgency.clone() };
        let load = AssertUnwindSafe(context.scope(load.instrument(span))).catch_unwind();
        (load.map(|ended| ended.unwrap_or_else(|panic| Err(Error::panicked(panic)))), deadline)
    }

    fn spawn(mut self, load: impl Future<Output = Outcome<V>> + Send + 'static, deadline: Time, land: impl Land<K, V>) {
        spawn(async move {
            let outcome = timeout_at(deadline.instant(), load).await.unwrap_or_else(|_| Err(Error::timeout()));
            drop(self.land(outcome, land));
        });
    }

    /// Stores and unregisters in one step, and only then wakes: a caller either joins this flight
    /// or finds what it stored.
    fn land(&mut self, outcome: Outcome<V>, land: impl Land<K, V>) -> Outcome<V> {
        self.landed = true;
        self.flights.load_seconds.record(|| self.flights.clock.now().since(self.started));
        let mut gate = self.flights.keyspace.flights().gate_at(self.flight.hash);
        let attached = gate.unregister(&self.flight);
        let outcome = caught(|| land(Landing { key: &self.flight.key, outcome, attached })).and_then(|outcome| outcome);
        drop(gate);
        // Once it is unregistered, nobody else can get hold of it.
        if Arc::strong_count(&self.flight) > 1 {
            let _ = self.flight.outcome.set(outcome.clone());
        }
        outcome
    }
}

impl<K: Key, V: Send + Sync + 'static> Drop for Pilot<K, V> {
    fn drop(&mut self) {
        if !self.landed {
            let dropped = Err(Error::new("its load was dropped with its runtime"));
            let _ = self.land(dropped, |landing: Landing<'_, K, V>| landing.outcome);
        }
    }
}
