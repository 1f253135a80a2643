use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::TryFutureExt;
use tower::{BoxError, Service};

use super::tier::Tier;
use crate::call::Call;
use crate::flight::ResponseFuture;
use crate::{Cached, Error, Key};

/// The service of [`RedisCacheLayer`](super::RedisCacheLayer).
pub struct RedisCache<S, K, V> {
    pub(super) inner: S,
    pub(super) tier: Arc<Tier<K, V>>,
}

impl<S, Req, K, V> Service<Req> for RedisCache<S, K, V>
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

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let Self { inner, tier } = self.clone();
        ResponseFuture::boxed(tier.read(request, |request| Call::lazy(inner, request).ok_into()))
    }
}

impl<S: Clone, K, V> Clone for RedisCache<S, K, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), tier: self.tier.clone() }
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for RedisCache<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCache").field("inner", &self.inner).finish_non_exhaustive()
    }
}
