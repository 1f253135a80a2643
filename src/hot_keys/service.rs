use std::borrow::Borrow;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tower::{BoxError, Service};

use super::detector::Detector;
use crate::call::Call;
use crate::context::LoadContext;
use crate::per_thread::Spread;
use crate::{Error, Key};

/// The service of [`HotKeysLayer`](super::HotKeysLayer).
#[derive(Clone)]
pub struct HotKeys<S, K> {
    pub(super) inner: S,
    pub(super) detector: Spread<Arc<Detector<K>>>,
}

impl<S, Req, K> Service<Req> for HotKeys<S, K>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    Req: Borrow<K>,
    K: Key,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, Req>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        // Or a key's own refreshes would keep it hot.
        if LoadContext::is_live() {
            self.detector.record(request.borrow());
        }
        ResponseFuture(Call::now(&mut self.inner, request))
    }
}

impl<S: fmt::Debug, K> fmt::Debug for HotKeys<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HotKeys").field("inner", &self.inner).finish_non_exhaustive()
    }
}

/// The future of [`HotKeys`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S: Service<Req>, Req>(#[pin] Call<S, Req>);

impl<S: Service<Req, Error: Into<BoxError> + 'static>, Req> Future for ResponseFuture<S, Req> {
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx)
    }
}

impl<S: Service<Req>, Req> fmt::Debug for ResponseFuture<S, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
