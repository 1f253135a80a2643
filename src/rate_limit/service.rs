use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{BoxError, Service};

use super::ResponseFuture;
use super::limiter::Limiter;
use crate::Error;

/// The service of [`OriginRateLimitLayer`](super::OriginRateLimitLayer).
#[derive(Clone)]
pub struct OriginRateLimit<S> {
    pub(super) inner: S,
    pub(super) limiter: Arc<Limiter>,
}

impl<S, Req> Service<Req> for OriginRateLimit<S>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, Req>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.inner.clone(), request, self.limiter.clone())
    }
}

impl<S: fmt::Debug> fmt::Debug for OriginRateLimit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OriginRateLimit").field("inner", &self.inner).finish_non_exhaustive()
    }
}
