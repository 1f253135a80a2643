//! Calls an erased stack without cloning it or boxing its future.
//!
//! Each thread has a lane: its own clone of the stack, and a box in which to poll the stack's
//! future. A call that is ready at once leaves the box for the next. One that must wait takes it along.

use std::cell::{RefCell, RefMut};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crossbeam_utils::CachePadded;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use thread_local::ThreadLocal;
use tower::{BoxError, Service};

use super::Get;
use crate::cached::Outcome;
use crate::call::{Call, Template};
use crate::per_thread::{Handles, own};
use crate::{Cached, Error};

type Waiting<V> = Option<BoxFuture<'static, Outcome<V>>>;

pub(crate) trait Stack<K, V>: Send + Sync {
    /// Calls the stack and polls its future once. If that must wait, it is left in `waiting`.
    fn start(&self, key: K, cx: &mut Context<'_>, waiting: &mut Waiting<V>) -> Poll<Outcome<V>>;

    /// The answer, if a local cache on top of the stack has it. It starts no load.
    #[cfg(feature = "http")]
    fn probe(&self, key: K) -> Option<Outcome<V>>;
}

pub(crate) struct Lanes<K, V>(Handles<dyn Stack<K, V>>);

impl<K: Send + 'static, V: 'static> Lanes<K, V> {
    pub(crate) fn new<S>(stack: S) -> Self
    where
        S: Service<K, Response: Into<Cached<V>>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    {
        Self(Handles::new(Arc::new(Erased { original: Template::new(stack), lanes: ThreadLocal::new() })))
    }

    #[inline]
    pub(crate) fn get(&self, key: K) -> Get<K, V> {
        Get::new(self.0.take(), key)
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn probe(&self, key: K) -> Option<Outcome<V>> {
        self.0.probe(key)
    }
}

struct Erased<S: Service<K, Future: Send> + Send, K: Send> {
    original: Template<S>,
    lanes: ThreadLocal<CachePadded<RefCell<Lane<S, K>>>>,
}

impl<S, K, V> Stack<K, V> for Erased<S, K>
where
    S: Service<K, Response: Into<Cached<V>>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    K: Send + 'static,
    V: 'static,
{
    fn start(&self, key: K, cx: &mut Context<'_>, waiting: &mut Waiting<V>) -> Poll<Outcome<V>> {
        let Some(mut lane) = self.free_lane() else {
            // The origin is calling its own stack.
            let call = Call::lazy(self.original.instance(), key);
            return waiting.insert(Box::pin(call.ok_into())).as_mut().poll(cx);
        };
        let Lane { stack, call } = &mut *lane;
        call.set(Call::now(stack, key));
        let Poll::Ready(answer) = call.as_mut().poll(cx) else {
            *waiting = Some(Box::pin(mem::replace(call, Box::pin(idle())).ok_into()));
            return Poll::Pending;
        };
        // A finished future may still hold something of the stack's, such as a permit.
        call.set(idle());
        Poll::Ready(answer.map(Into::into))
    }

    #[cfg(feature = "http")]
    fn probe(&self, key: K) -> Option<Outcome<V>> {
        use std::any::{Any, TypeId};

        use crate::flight::ResponseFuture;

        // Only our caches are known to do nothing on a miss until they are polled.
        if TypeId::of::<S::Future>() != TypeId::of::<ResponseFuture<V>>() {
            return None;
        }
        let Call::Called(mut future) = Call::now(&mut self.free_lane()?.stack, key) else { return None };
        (&mut future as &mut dyn Any).downcast_mut::<ResponseFuture<V>>()?.take_hit()
    }
}

impl<S: Service<K, Future: Send> + Clone + Send, K: Send> Erased<S, K> {
    #[inline(always)]
    fn free_lane(&self) -> Option<RefMut<'_, Lane<S, K>>> {
        let open = || Lane { stack: self.original.instance(), call: Box::pin(idle()) };
        own(&self.lanes, || RefCell::new(open()).into()).try_borrow_mut().ok()
    }
}

struct Lane<S: Service<K>, K> {
    stack: S,
    call: Pin<Box<Call<S, K>>>,
}

fn idle<S: Service<K>, K>() -> Call<S, K> {
    Call::Failed(Error::not_found())
}
