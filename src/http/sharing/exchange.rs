//! Carries a request beside its key down the keyed stack, and its own response back up.

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::{fmt, future};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::request::Parts;
use tower::Service;

use super::StoredResponse;
use super::leader::{Leader, Mailbox};
use crate::cached::Outcome;
use crate::{Cached, Error, Key, Keyspace};

/// A request without its body.
#[derive(Clone)]
pub(crate) struct Question {
    pub(crate) head: Parts,
    /// What keeps requests with one key apart, whatever their responses say: their route, for one.
    pub(crate) scope: Bytes,
}

/// Asks the origin, on behalf of everyone with the leader's key.
pub(crate) trait Load: Send + Sync + 'static {
    /// `previous` is what a local cache still holds for this question, however old.
    fn load(
        &self,
        leader: Leader,
        previous: Option<Cached<StoredResponse>>,
    ) -> BoxFuture<'static, Outcome<StoredResponse>>;
}

/// One request's look-up of one key.
pub(crate) struct Exchange<K, L: ?Sized = dyn Load> {
    key: K,
    pub(crate) question: Question,
    /// A hit never makes it.
    mailbox: OnceLock<Arc<Mailbox>>,
    pub(crate) loader: L,
}

impl<K, L> Exchange<K, L> {
    #[inline]
    pub(crate) fn new(key: K, question: Question, loader: L) -> Arc<Self> {
        Arc::new(Self { key, question, mailbox: OnceLock::new(), loader })
    }
}

impl<K, L: ?Sized> Exchange<K, L> {
    pub(super) fn mailbox(&self) -> &Arc<Mailbox> {
        self.mailbox.get_or_init(Arc::default)
    }
}

/// The request of an adapter's keyed stack: it borrows as the key, and brings the HTTP request
/// along in case of a miss. No layer stores more than the key.
pub struct Keyed<K>(pub(super) Carried<K>);

pub(super) enum Carried<K> {
    /// For a look-up that is dropped unless it is a local hit.
    Key(K),
    Request(Arc<Exchange<K>>),
}

impl<K> Borrow<K> for Keyed<K> {
    #[inline]
    fn borrow(&self) -> &K {
        match &self.0 {
            Carried::Key(key) => key,
            Carried::Request(exchange) => &exchange.key,
        }
    }
}

impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}

/// The bottom of an adapter's keyed stack: it sends a [`Keyed`] request on to the route that it came in by.
pub struct Forward<K>(pub(super) Keyspace<K, StoredResponse>);

impl<K: Key> Service<Keyed<K>> for Forward<K> {
    type Response = Cached<StoredResponse>;
    type Error = Error;
    type Future = BoxFuture<'static, Outcome<StoredResponse>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Keyed<K>) -> Self::Future {
        let Carried::Request(exchange) = request.0 else {
            return Box::pin(future::ready(Err(Error::new("a key came without its request"))));
        };
        let previous = self.0.peek(&exchange.key).filter(|previous| previous.answers(&exchange.question));
        exchange.loader.load(Leader::new(exchange.question.clone(), exchange.mailbox().clone()), previous)
    }
}

impl<K> Clone for Forward<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Forward<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Forward").field(&self.0).finish()
    }
}
