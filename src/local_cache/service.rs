use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::TryFutureExt;
use futures::future::BoxFuture;
use tower::{BoxError, Service};

use super::cache::Cache;
use crate::cached::Outcome;
use crate::call::Call;
use crate::flight::ResponseFuture;
use crate::{Cached, Error, Key};

/// The service of [`LocalHotCacheLayer`](super::LocalHotCacheLayer).
pub struct LocalHotCache<S, K, V> {
    pub(super) inner: S,
    pub(super) cache: Arc<Cache<K, V>>,
}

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
        match self.cache.hit(request.borrow()) {
            Some(outcome) => ResponseFuture::ready(outcome),
            None => ResponseFuture::waiting(self.load(request)),
        }
    }
}

impl<S, K: Key, V: Send + Sync + 'static> LocalHotCache<S, K, V> {
    #[inline(never)]
    fn load<Req>(&self, request: Req) -> BoxFuture<'static, Outcome<V>>
    where
        S: Service<Req> + Clone + Send + 'static,
        S::Response: Into<Cached<V>>,
        S::Error: Into<BoxError>,
        S::Future: Send,
        Req: Borrow<K> + Send + 'static,
    {
        let Self { inner, cache } = self.clone();
        Box::pin(async move { cache.read(request, |request| Call::lazy(inner, request).ok_into()).await })
    }
}

impl<S: Clone, K, V> Clone for LocalHotCache<S, K, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), cache: self.cache.clone() }
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for LocalHotCache<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalHotCache").field("inner", &self.inner).finish_non_exhaustive()
    }
}
