//! A keyed stack, with its type erased.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use futures::channel::oneshot;
use futures::future::{Either, select};
use thread_local::ThreadLocal;
use tower::{BoxError, Service};
use tower_layer::Layer;

use super::leader::Delivery;
use super::{Forward, Found, Keyed, Leader, Load, StoredResponse};
use crate::cached::Outcome;
use crate::call::{Call, Template};
use crate::flight::ResponseFuture;
use crate::keyspace::Tailor;
use crate::levee::Lanes;
use crate::per_thread::own;
use crate::{Cached, Error, Key, Keyspace};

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
        keyspace
            .set_tailor(Tailor { freshness: |stored, policy| stored.terms.tailor(policy), size: StoredResponse::size });
        let stack = keyed.layer(Forward(keyspace.clone()));
        Arc::new(Self { probe: probe(stack.clone()), lanes: Lanes::new(stack) })
    }

    /// The answer, if a local cache on top of the stack has it. Only the key is sent, so a hit is
    /// spared packing the request for a load.
    #[inline]
    pub(super) fn probe(&self, key: K) -> Option<Outcome<StoredResponse>> {
        self.probe.as_ref()?(key)
    }

    /// Sends `request` down the stack, where it may come to lead a load.
    pub(super) async fn find(&self, key: K, request: &Arc<dyn Load>) -> Result<Found, Error> {
        let (caller, mail) = oneshot::channel();
        let leader = Some(Leader { request: request.clone(), caller: Some(caller) });
        let (outcome, mail) = match select(self.lanes.get(Keyed { key, leader }), mail).await {
            Either::Left((outcome, mut mail)) => (outcome, mail.try_recv().ok().flatten()),
            Either::Right((Ok(mail), _)) if mail.delivery == Delivery::AtOnce => {
                return Ok(Found::Own(mail.response, mail.label));
            }
            Either::Right((mail, outcome)) => (outcome.await, mail.ok()),
        };
        Found::new(request.question(), outcome, mail)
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
    let (original, by_thread) = (Template::new(stack), ThreadLocal::new());
    Some(Box::new(move |key| {
        let stack = own(&by_thread, || CachePadded::new(RefCell::new(original.instance())));
        let Call::Called(mut future) = Call::now(&mut *stack.try_borrow_mut().ok()?, Keyed { key, leader: None })
        else {
            return None;
        };
        (&mut future as &mut dyn Any).downcast_mut::<ResponseFuture<StoredResponse>>()?.take_hit()
    }))
}
