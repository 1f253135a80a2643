//! Runs a flight's load, whatever becomes of its callers.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Context;

use futures::FutureExt;
use smallvec::SmallVec;
use tokio::time::timeout_at;

use super::Flights;
use super::table::Flight;
use crate::cached::Outcome;
use crate::call::caught;
use crate::clock::Time;
use crate::context::LoadContext;
use crate::sync::spawn;
use crate::{Cached, Error, Key, Source};

/// How a load ended.
pub(crate) struct Landing<'a, K, V> {
    pub(crate) key: &'a K,
    pub(crate) outcome: Outcome<V>,
    /// False if the key was invalidated meanwhile: then nothing may be stored.
    pub(crate) attached: bool,
    /// When the load ended, however long it has waited since to be stored.
    pub(crate) ended: Time,
    pub(crate) litter: &'a mut Litter<V>,
}

/// Values that a landing displaces. They are dropped once no lock is held.
pub(crate) type Litter<V> = SmallVec<[Cached<V>; 2]>;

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
        let (mut load, deadline) = self.prepare(load);
        if let Some(outcome) = poll_in_place(&mut load) {
            return Ok(self.land(outcome, land));
        }
        let flight = self.flight.clone();
        self.spawn(load, deadline, land);
        Err(flight)
    }

    /// Puts the load in its context and span, and gives its deadline.
    fn prepare<F>(&self, load: F) -> (impl Future<Output = Outcome<V>> + Send + Unpin + use<K, V, F>, Time)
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
        let mut load = Box::pin(load);
        let poll = move |cx: &mut Context<'_>| {
            context.clone().enter(|| span.in_scope(|| caught(|| load.as_mut().poll(cx))))?
        };
        (poll_fn(poll), deadline)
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
        // A value that this load has made says when that was.
        let stamp = outcome.as_ref().ok().map(Cached::stamp);
        let made = stamp.filter(|stamp| stamp.source == Source::Origin && stamp.loaded_at >= self.started);
        let ended = made.map_or_else(|| self.flights.clock.now(), |stamp| stamp.loaded_at);
        let mut displaced = Litter::new();
        let litter = &mut displaced;
        let mut gate = self.flights.keyspace.flights().gate_at(self.flight.hash);
        let attached = gate.unregister(&self.flight);
        let outcome = caught(|| land(Landing { key: &self.flight.key, outcome, attached, ended, litter }))
            .and_then(|outcome| outcome);
        drop(gate);
        // Once it is unregistered, nobody else can get hold of it.
        if Arc::strong_count(&self.flight) > 1 {
            let _ = self.flight.outcome.set(outcome.clone());
        }
        let _panic = caught(|| drop(displaced));
        outcome
    }
}

/// An origin that reads other keys nests loads on this thread's stack. Past this many, one starts on its own task.
const MAX_NESTED_LOADS: u8 = 16;

#[inline]
fn poll_in_place<F: Future + Unpin>(load: &mut F) -> Option<F::Output> {
    thread_local!(static NESTED: Cell<u8> = const { Cell::new(0) });
    let nested = NESTED.get();
    if nested == MAX_NESTED_LOADS {
        return None;
    }
    NESTED.set(nested + 1);
    let ended = load.now_or_never();
    NESTED.set(nested);
    ended
}

impl<K: Key, V: Send + Sync + 'static> Drop for Pilot<K, V> {
    fn drop(&mut self) {
        if !self.landed {
            let dropped = Err(Error::new("its load was dropped with its runtime"));
            let _ = self.land(dropped, |landing: Landing<'_, K, V>| landing.outcome);
        }
    }
}
