//! A keyed stack, with its type erased.

use std::sync::Arc;

use futures::channel::oneshot;
use futures::future::{Either, select};
use tower::{BoxError, Service};
use tower_layer::Layer;

use super::leader::Delivery;
use super::{Forward, Found, Keyed, Leader, Load, StoredResponse};
use crate::cached::Outcome;
use crate::keyspace::Tailor;
use crate::levee::Lanes;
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

pub(super) struct Stack<K> {
    lanes: Lanes<Keyed<K>, StoredResponse>,
}

impl<K: Key> Stack<K> {
    pub(super) fn new<L: KeyedLayer<K>>(keyspace: &Keyspace<K, StoredResponse>, keyed: L) -> Arc<Self> {
        keyspace
            .set_tailor(Tailor { freshness: |stored, policy| stored.terms.tailor(policy), size: StoredResponse::size });
        let stack = keyed.layer(Forward(keyspace.clone()));
        Arc::new(Self { lanes: Lanes::new(stack) })
    }

    /// The answer, if a local cache on top of the stack has it. Only the key is sent, so a hit is
    /// spared packing the request for a load.
    #[inline]
    pub(super) fn probe(&self, key: K) -> Option<Outcome<StoredResponse>> {
        self.lanes.probe(Keyed { key, leader: None })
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
