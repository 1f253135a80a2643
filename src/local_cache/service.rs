use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::TryFutureExt;
use futures::future::BoxFuture;
use tower::{BoxError, Service};

use super::cache::Cache;
use crate::cached::Outcome;
use crate::call::{Call, Template};
use crate::flight::ResponseFuture;
use crate::per_thread::Spread;
use crate::{Cached, Error, Key};

/// The service of [`LocalHotCacheLayer`](super::LocalHotCacheLayer).
///
/// Cloning it costs the same whatever is beneath it, because that is cloned only for a miss.
pub struct LocalHotCache<S, K, V>(Spread<Parts<S, K, V>>);

type Parts<S, K, V> = (Arc<Cache<K, V>>, Template<S>);

impl<S, Req, K, V> Service<Req> for LocalHotCache<S, K, V>
where
    S: Service<Req> + Clone + Send + 'static,
    S::Response: Into<Cached<V>>,
    S::Error: Into<BoxError>,
    S::Future: Send,
    Req: Borrow<K> + Send + 'static,
    K: Key,
    V: Send + Sync + 'static,
{
    type Response = Cached<V>;
    type Error = Error;
    type Future = ResponseFuture<V>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let (cache, _) = &*self.0;
        match cache.hit(request.borrow()) {
            Some(outcome) => ResponseFuture::ready(outcome),
            None => ResponseFuture::waiting(self.load(request)),
        }
    }
}

impl<S, K: Key, V: Send + Sync + 'static> LocalHotCache<S, K, V> {
    pub(super) fn new(inner: S, cache: Arc<Cache<K, V>>) -> Self {
        Self(Spread::new((cache, Template::new(inner))))
    }

    #[inline(never)]
    fn load<Req>(&self, request: Req) -> BoxFuture<'static, Outcome<V>>
    where
        S: Service<Req, Response: Into<Cached<V>>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
        Req: Borrow<K> + Send + 'static,
    {
        let parts = self.0.clone();
        Box::pin(async move {
            let (cache, inner) = &*parts;
            cache.read(request, |request| Call::lazy(inner.instance(), request).ok_into()).await
        })
    }
}

impl<S: Clone, K, V> Clone for LocalHotCache<S, K, V> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for LocalHotCache<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, inner) = &*self.0;
        f.debug_struct("LocalHotCache").field("inner", inner).finish_non_exhaustive()
    }
}
