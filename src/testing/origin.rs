//! An origin that a test scripts.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, future, slice};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tower::Service;

use crate::{Error, Key};

/// A `Service<K>` that counts its calls and can be slowed, held, failed, hung or made to panic.
///
/// Clones share one script. A call reads its value and its fate when it starts, as a database
/// query does, and answers after the delay and any hold.
pub struct Origin<K, V>(Arc<Shared<K, V>>);

type Compute<K, V> = Box<dyn Fn(&K) -> Option<V> + Send + Sync>;

struct Shared<K, V> {
    compute: Compute<K, V>,
    held: watch::Sender<bool>,
    script: Mutex<Script<K, V>>,
}

struct Script<K, V> {
    rows: HashMap<K, Option<V>>,
    delay: Duration,
    fate: Fate,
    calls: usize,
    calls_by_key: HashMap<K, usize>,
    in_flight: usize,
    peak_in_flight: usize,
}

#[derive(Clone, Copy, Debug)]
enum Fate {
    Answer,
    Fail,
    Hang,
    Panic,
}

/// The error of an [`Origin`] that was told to fail. Reach it with [`Error::downcast_ref`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OriginDown;

impl fmt::Display for OriginDown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the test origin is down")
    }
}

impl std::error::Error for OriginDown {}

impl<K: Key, V: Clone + Send + 'static> Origin<K, V> {
    /// An origin that computes each key's value. `None` is "not found".
    pub fn new(compute: impl Fn(&K) -> Option<V> + Send + Sync + 'static) -> Self {
        let script = Script {
            rows: HashMap::new(),
            delay: Duration::ZERO,
            fate: Fate::Answer,
            calls: 0,
            calls_by_key: HashMap::new(),
            in_flight: 0,
            peak_in_flight: 0,
        };
        Self(Arc::new(Shared {
            compute: Box::new(compute),
            held: watch::Sender::new(false),
            script: Mutex::new(script),
        }))
    }

    /// An origin that has just these rows.
    pub fn table(rows: impl IntoIterator<Item = (K, V)>) -> Self {
        let origin = Self::new(|_| None);
        rows.into_iter().for_each(|(key, value)| origin.insert(key, value));
        origin
    }

    /// Like [`set_delay`](Self::set_delay), while building.
    #[must_use]
    pub fn with_delay(self, delay: Duration) -> Self {
        self.set_delay(delay);
        self
    }

    /// Makes each new call take this long.
    pub fn set_delay(&self, delay: Duration) {
        self.0.script.lock().delay = delay;
    }

    /// Adds or changes a row.
    pub fn insert(&self, key: K, value: V) {
        self.0.script.lock().rows.insert(key, Some(value));
    }

    /// Deletes a row.
    pub fn remove(&self, key: K) {
        self.0.script.lock().rows.insert(key, None);
    }

    /// Makes new calls fail with [`OriginDown`].
    pub fn fail(&self) {
        self.0.script.lock().fate = Fate::Fail;
    }

    /// Makes new calls never answer.
    pub fn hang(&self) {
        self.0.script.lock().fate = Fate::Hang;
    }

    /// Makes new calls panic.
    pub fn panic(&self) {
        self.0.script.lock().fate = Fate::Panic;
    }

    /// Makes new calls answer again.
    pub fn recover(&self) {
        self.0.script.lock().fate = Fate::Answer;
    }

    /// Keeps calls from ending until [`release`](Self::release).
    pub fn hold(&self) {
        self.0.held.send_replace(true);
    }

    /// Lets held calls end.
    pub fn release(&self) {
        self.0.held.send_replace(false);
    }

    /// The calls so far. A batch is one.
    pub fn calls(&self) -> usize {
        self.0.script.lock().calls
    }

    /// How often `key` was asked for.
    pub fn calls_for(&self, key: &K) -> usize {
        self.0.script.lock().calls_by_key.get(key).copied().unwrap_or(0)
    }

    /// The calls that have neither ended nor been dropped.
    pub fn in_flight(&self) -> usize {
        self.0.script.lock().in_flight
    }

    /// The most calls that were in flight at once.
    pub fn peak_in_flight(&self) -> usize {
        self.0.script.lock().peak_in_flight
    }

    /// The same origin as a `Service<Vec<K>>`, to put beneath a batching layer.
    pub fn batched(&self) -> BatchOrigin<K, V> {
        BatchOrigin(self.clone())
    }

    fn query(&self, keys: &[K]) -> impl Future<Output = Result<HashMap<K, V>, Error>> + use<K, V> {
        let computed: Vec<_> = keys.iter().map(&self.0.compute).collect();
        let mut script = self.0.script.lock();
        script.calls += 1;
        script.in_flight += 1;
        script.peak_in_flight = script.peak_in_flight.max(script.in_flight);
        let mut rows = HashMap::new();
        for (key, computed) in keys.iter().zip(computed) {
            *script.calls_by_key.entry(key.clone()).or_default() += 1;
            rows.extend(script.rows.get(key).cloned().unwrap_or(computed).map(|value| (key.clone(), value)));
        }
        let (delay, fate, call) = (script.delay, script.fate, InFlight(self.0.clone()));
        async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            // Cannot fail: `call` keeps the sender alive.
            let _ = call.0.held.subscribe().wait_for(|held| !held).await;
            match fate {
                Fate::Answer => Ok(rows),
                Fate::Fail => Err(Error::new(OriginDown)),
                Fate::Hang => future::pending().await,
                // Skips the panic hook, which would fill the test's output.
                Fate::Panic => std::panic::resume_unwind(Box::new("the test origin was told to")),
            }
        }
    }
}

struct InFlight<K, V>(Arc<Shared<K, V>>);

impl<K, V> Drop for InFlight<K, V> {
    fn drop(&mut self) {
        self.0.script.lock().in_flight -= 1;
    }
}

impl<K: Key, V: Clone + Send + 'static> Service<K> for Origin<K, V> {
    type Response = V;
    type Error = Error;
    type Future = BoxFuture<'static, Result<V, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, key: K) -> Self::Future {
        let query = self.query(slice::from_ref(&key));
        Box::pin(async move { query.await?.remove(&key).ok_or_else(Error::not_found) })
    }
}

impl<K, V> Clone for Origin<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Origin<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let script = self.0.script.lock();
        f.debug_struct("Origin").field("calls", &script.calls).field("fate", &script.fate).finish_non_exhaustive()
    }
}

/// An [`Origin`] that takes many keys in one call. See [`Origin::batched`].
#[derive(Clone, Debug)]
pub struct BatchOrigin<K, V>(Origin<K, V>);

impl<K: Key, V: Clone + Send + 'static> Service<Vec<K>> for BatchOrigin<K, V> {
    type Response = HashMap<K, V>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<HashMap<K, V>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, keys: Vec<K>) -> Self::Future {
        Box::pin(self.0.query(&keys))
    }
}
