//! Calls an erased stack without cloning it or boxing its future.
//!
//! Each thread has a lane: its own clone of the stack, and a box in which to poll the stack's
//! future. A call that is ready at once leaves the box for the next. One that must wait takes it along.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crossbeam_utils::CachePadded;
use futures::TryFutureExt;
use futures::future::{BoxFuture, OkInto};
use thread_local::ThreadLocal;
use tower::{BoxError, Service};

use crate::cached::Outcome;
use crate::call::Call;
use crate::sync::Mutex;
use crate::{Cached, Error};

pub(crate) trait Lane<K, V>: Send + Sync {
    /// Calls the stack and polls its future once. If that must wait, it is left in `waiting`.
    fn start(
        &self,
        key: K,
        cx: &mut Context<'_>,
        waiting: &mut Option<BoxFuture<'static, Outcome<V>>>,
    ) -> Poll<Outcome<V>>;
}

type SharedLane<K, V> = Arc<dyn Lane<K, V>>;

pub(crate) struct Lanes<K, V> {
    by_thread: ThreadLocal<SharedLane<K, V>>,
    open: Box<dyn Fn() -> SharedLane<K, V> + Send + Sync>,
}

impl<K: Send + 'static, V: 'static> Lanes<K, V> {
    pub(crate) fn new<S>(stack: S) -> Self
    where
        S: Service<K> + Clone + Send + 'static,
        S::Response: Into<Cached<V>>,
        S::Error: Into<BoxError>,
        S::Future: Send,
    {
        let original = Arc::new(Mutex::new(stack));
        let open = move || -> SharedLane<K, V> {
            let own = Mutex::new(Runner::new(original.lock().clone()));
            Arc::new(CachePadded::new(StackLane { own, original: original.clone() }))
        };
        Self { by_thread: ThreadLocal::new(), open: Box::new(open) }
    }

    #[inline]
    pub(crate) fn this_thread(&self) -> SharedLane<K, V> {
        self.by_thread.get_or(&self.open).clone()
    }
}

struct StackLane<S: Service<K>, K, V> {
    own: Mutex<Runner<S, K, V>>,
    original: Arc<Mutex<S>>,
}

impl<S, K, V> Lane<K, V> for CachePadded<StackLane<S, K, V>>
where
    S: Service<K> + Clone + Send + 'static,
    S::Response: Into<Cached<V>>,
    S::Error: Into<BoxError>,
    S::Future: Send,
    K: Send + 'static,
    V: 'static,
{
    fn start(
        &self,
        key: K,
        cx: &mut Context<'_>,
        waiting: &mut Option<BoxFuture<'static, Outcome<V>>>,
    ) -> Poll<Outcome<V>> {
        if let Some(mut runner) = self.own.try_lock() {
            return runner.start(key, cx, waiting);
        }
        // The origin is calling its own stack, or the future has moved to another thread.
        let stack = self.original.lock().clone();
        waiting.insert(Box::pin(Call::lazy(stack, key).ok_into())).as_mut().poll(cx)
    }
}

type Load<S, K, V> = Pin<Box<OkInto<Call<S, K>, Cached<V>>>>;

struct Runner<S: Service<K>, K, V> {
    stack: S,
    load: Load<S, K, V>,
}

impl<S, K, V> Runner<S, K, V>
where
    S: Service<K> + Clone + Send + 'static,
    S::Response: Into<Cached<V>>,
    S::Error: Into<BoxError>,
    S::Future: Send,
    K: Send + 'static,
    V: 'static,
{
    fn new(stack: S) -> Self {
        Self { stack, load: Self::spare_box() }
    }

    fn spare_box() -> Load<S, K, V> {
        Box::pin(Call::Failed(Error::not_found()).ok_into())
    }

    #[inline]
    fn start(
        &mut self,
        key: K,
        cx: &mut Context<'_>,
        waiting: &mut Option<BoxFuture<'static, Outcome<V>>>,
    ) -> Poll<Outcome<V>> {
        self.load.set(Call::now(&mut self.stack, key).ok_into());
        let polled = self.load.as_mut().poll(cx);
        if polled.is_pending() {
            let load = mem::replace(&mut self.load, Self::spare_box());
            *waiting = Some(load);
        }
        polled
    }
}
