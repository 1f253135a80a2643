use std::borrow::Borrow;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use pin_project::pin_project;
use tower::{BoxError, Service};

use super::Lookup;
use super::guard::Guard;
use crate::call::Call;
use crate::per_thread::Spread;
use crate::{Error, Key};

/// The service of [`BloomGuardLayer`](super::BloomGuardLayer).
pub struct BloomGuard<S, K, V> {
    pub(super) inner: S,
    pub(super) guard: Spread<Arc<Guard<K, V>>>,
}

impl<S, Req, K, V> Service<Req> for BloomGuard<S, K, V>
where
    S: Service<Req> + Clone + Send + 'static,
    S::Response: Send,
    S::Error: Into<BoxError>,
    S::Future: Send,
    Req: Borrow<K> + Send + 'static,
    K: Key,
    V: Send + Sync + 'static,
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
        let key = request.borrow();
        let lookup = if self.guard.passed_lately(key) { Lookup::Pass } else { self.guard.look_up(key) };
        ResponseFuture(match lookup {
            Lookup::Pass => State::Called(Call::now(&mut self.inner, request)),
            Lookup::Absent if self.guard.refuses() => State::Called(Call::Failed(Error::not_found())),
            Lookup::Absent => State::Checking(self.clone().verify(request)),
            Lookup::Pending(may_exist) => State::Checking(self.clone().call_after(may_exist, request)),
        })
    }
}

type Answer<T> = BoxFuture<'static, Result<T, Error>>;

impl<S, K: Key, V: Send + Sync + 'static> BloomGuard<S, K, V> {
    #[inline(never)]
    fn verify<Req>(self, request: Req) -> Answer<S::Response>
    where
        S: Service<Req, Response: Send, Error: Into<BoxError>, Future: Send> + Send + 'static,
        Req: Borrow<K> + Send + 'static,
    {
        let Self { inner, guard } = self;
        let key = request.borrow().clone();
        Box::pin(async move {
            let response = Call::lazy(inner, request).await?;
            if Guard::<K, V>::is_proof(&response) {
                guard.found(&key).await;
            }
            Ok(response)
        })
    }

    #[inline(never)]
    fn call_after<Req>(self, may_exist: BoxFuture<'static, bool>, request: Req) -> Answer<S::Response>
    where
        S: Service<Req, Response: Send, Error: Into<BoxError>, Future: Send> + Send + 'static,
        Req: Borrow<K> + Send + 'static,
    {
        Box::pin(async move {
            if may_exist.await {
                Call::lazy(self.inner, request).await
            } else if self.guard.refuses() {
                Err(Error::not_found())
            } else {
                self.verify(request).await
            }
        })
    }
}

impl<S: Clone, K, V> Clone for BloomGuard<S, K, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), guard: self.guard.clone() }
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for BloomGuard<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomGuard").field("inner", &self.inner).finish_non_exhaustive()
    }
}

/// The future of [`BloomGuard`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S: Service<Req>, Req>(#[pin] State<S, Req>);

#[pin_project(project = Projection)]
enum State<S: Service<Req>, Req> {
    Called(#[pin] Call<S, Req>),
    Checking(Answer<S::Response>),
}

impl<S: Service<Req, Error: Into<BoxError> + 'static>, Req> Future for ResponseFuture<S, Req> {
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().0.project() {
            Projection::Called(call) => call.poll(cx),
            Projection::Checking(answer) => answer.as_mut().poll(cx),
        }
    }
}

impl<S: Service<Req>, Req> fmt::Debug for ResponseFuture<S, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
