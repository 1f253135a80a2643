use std::borrow::Borrow;
use std::fmt;
use std::task::{Context, Poll};

use futures::TryFutureExt;
use tower::{BoxError, Service};

use super::SingleflightLayer;
use crate::call::Call;
use crate::flight::{Landing, ResponseFuture};
use crate::{Cached, Error, Key};

/// The service of [`SingleflightLayer`].
pub struct Singleflight<S, K, V> {
    pub(super) inner: S,
    pub(super) layer: SingleflightLayer<K, V>,
}

impl<S, Req, K, V> Service<Req> for Singleflight<S, K, V>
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
        let Self { inner, layer } = self.clone();
        ResponseFuture::boxed(async move {
            let land = |landing: Landing<'_, K, V>| landing.outcome;
            layer.flights.board(request.borrow(), || None).arrive(Call::lazy(inner, request).ok_into(), land).await
        })
    }
}

impl<S: Clone, K, V> Clone for Singleflight<S, K, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for Singleflight<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Singleflight").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}
