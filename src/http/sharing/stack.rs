//! A keyed stack, with its type erased.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;
use tower::{BoxError, Service};
use tower_layer::Layer;

use super::exchange::{Carried, Exchange};
use super::{Forward, Keyed, Lookup, StoredResponse};
use crate::cached::Outcome;
use crate::call::Call;
use crate::flight::ResponseFuture;
use crate::levee::Lanes;
use crate::sync::Mutex;
use crate::{Cached, Key, Keyspace};

/// What the adapters take as their keyed stack. Every layer over [`Forward`] is one if it answers
/// with `Cached<StoredResponse>`: a Bloom guard, a cache, singleflight, or a `ServiceBuilder` of them.
#[diagnostic::on_unimplemented(note = "build each keyed layer from the same `Keyspace<K, StoredResponse>`")]
pub trait KeyedLayer<K>:
    Layer<
        Forward<K>,
        Service: Service<Keyed<K>, Response = Cached<StoredResponse>, Error: Into<BoxError>, Future: Send>
                     + Clone
                     + Send
                     + 'static,
    >
{
}

impl<K, L: Layer<Forward<K>>> KeyedLayer<K> for L where
    L::Service: Service<Keyed<K>, Response = Cached<StoredResponse>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static
{
}

type Probe<K> = Box<dyn Fn(K) -> Option<Outcome<StoredResponse>> + Send + Sync>;

pub(super) struct Stack<K> {
    lanes: Lanes<Keyed<K>, StoredResponse>,
    probe: Option<Probe<K>>,
}

impl<K: Key> Stack<K> {
    pub(super) fn new<L: KeyedLayer<K>>(keyspace: &Keyspace<K, StoredResponse>, keyed: L) -> Arc<Self> {
        keyspace.tailor_freshness(|stored, policy| stored.terms.tailor(policy));
        let stack = keyed.layer(Forward(keyspace.clone()));
        Arc::new(Self { probe: probe(stack.clone()), lanes: Lanes::new(stack) })
    }

    /// The answer, if a local cache on top of the stack has it. Only the key is sent, so a hit is
    /// spared packing the request for a load.
    #[inline]
    pub(super) fn probe(&self, key: K) -> Option<Outcome<StoredResponse>> {
        self.probe.as_ref()?(key)
    }

    /// Call it from a future that is being polled.
    pub(super) fn start(&self, exchange: Arc<Exchange<K>>) -> Lookup {
        let (request, mut waiting) = (Keyed(Carried::Request(exchange)), None);
        // `Lookup::finish` polls again, with a waker that works.
        match self.lanes.this_thread().start(request, &mut Context::from_waker(Waker::noop()), &mut waiting) {
            Poll::Ready(outcome) => Lookup::Done(outcome),
            Poll::Pending => Lookup::Waiting(waiting.expect("a lane leaves the future that must wait")),
        }
    }
}

/// Only for a stack whose future is that of our caches, which does nothing on a miss until it is polled.
fn probe<K: Key, S>(stack: S) -> Option<Probe<K>>
where
    S: Service<Keyed<K>, Error: Into<BoxError>> + Clone + Send + 'static,
{
    if TypeId::of::<S::Future>() != TypeId::of::<ResponseFuture<StoredResponse>>() {
        return None;
    }
    let (original, by_thread) = (Mutex::new(stack), ThreadLocal::new());
    Some(Box::new(move |key| {
        let stack = by_thread.get_or(|| CachePadded::new(RefCell::new(original.lock().clone())));
        let Call::Called(mut future) = Call::now(&mut *stack.try_borrow_mut().ok()?, Keyed(Carried::Key(key))) else {
            return None;
        };
        (&mut future as &mut dyn Any).downcast_mut::<ResponseFuture<StoredResponse>>()?.take_hit()
    }))
}
