use std::borrow::Borrow;
use std::fmt;
use std::task::{Context, Poll};

use tower::{BoxError, Service};

use super::{FallbackLayer, ResponseFuture};
use crate::call::Call;
use crate::{Cached, Error, Key};

/// The service of [`FallbackLayer`].
pub struct Fallback<S, K, V> {
    pub(super) inner: S,
    pub(super) layer: FallbackLayer<K, V>,
}

impl<S, Req, K, V> Service<Req> for Fallback<S, K, V>
where
    S: Service<Req, Response: Into<Cached<V>>, Error: Into<BoxError> + 'static> + Clone,
    Req: Borrow<K>,
    K: Key,
    V: Send + Sync + 'static,
{
    type Response = Cached<V>;
    type Error = Error;
    type Future = ResponseFuture<S, Req, K, V>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let key = request.borrow().clone();
        ResponseFuture::new(Call::now(&mut self.inner, request), key, self.layer.handle())
    }
}

impl<S: Clone, K, V> Clone for Fallback<S, K, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for Fallback<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fallback").field("inner", &self.inner).finish_non_exhaustive()
    }
}
