//! Carries a request beside its key down the keyed stack.

use std::borrow::Borrow;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, future};

use futures::future::BoxFuture;
use http::request::Parts;
use tower::Service;

use super::{Leader, Scope, StoredResponse};
use crate::cached::Outcome;
use crate::{Cached, Error, Key, Keyspace};

/// A request without its body.
pub(crate) struct Question {
    pub(crate) head: Parts,
    pub(crate) scope: Scope,
}

/// One request, and its way to the origin.
pub(crate) trait Load: Send + Sync + 'static {
    fn question(&self) -> &Question;

    /// Asks the origin on behalf of everyone with this key. `previous` is what a local cache still
    /// holds for this question, however old.
    fn load(
        self: Arc<Self>,
        leader: Leader,
        previous: Option<Cached<StoredResponse>>,
    ) -> BoxFuture<'static, Outcome<StoredResponse>>;
}

/// The request of an adapter's keyed stack: it borrows as the key, and brings the HTTP request
/// along in case of a miss. No layer stores more than the key.
pub struct Keyed<K> {
    pub(super) key: K,
    /// `None` in a look-up that is dropped unless it is a local hit.
    pub(super) leader: Option<Leader>,
}

impl<K> Borrow<K> for Keyed<K> {
    #[inline]
    fn borrow(&self) -> &K {
        &self.key
    }
}

impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}

/// The bottom of an adapter's keyed stack: it sends a [`Keyed`] request on to the route that it came in by.
#[derive(Clone, Debug)]
pub struct Forward<K>(pub(super) Keyspace<K, StoredResponse>);

impl<K: Key> Service<Keyed<K>> for Forward<K> {
    type Response = Cached<StoredResponse>;
    type Error = Error;
    type Future = BoxFuture<'static, Outcome<StoredResponse>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, Keyed { key, leader }: Keyed<K>) -> Self::Future {
        let Some(leader) = leader else {
            return Box::pin(future::ready(Err(Error::new("a key came without its request"))));
        };
        let previous = self.0.peek(&key).filter(|previous| previous.answers(leader.request.question()));
        leader.request.clone().load(leader, previous)
    }
}
