use std::collections::HashMap;
use std::fmt;
use std::hash::BuildHasher;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tokio::sync::oneshot;
use tower::{BoxError, Service};

use super::batcher::Batcher;
use super::journey::Journey;
use super::members::Member;
use crate::context::LoadContext;
use crate::{Error, Key};

/// The service of [`BatchLayer`](super::BatchLayer). Its clones share their batches.
pub struct Batch<S, K, V> {
    pub(super) inner: S,
    pub(super) batcher: Arc<Batcher<K, V>>,
}

impl<S, K, V, H> Service<K> for Batch<S, K, V>
where
    S: Service<Vec<K>, Response = HashMap<K, V, H>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    K: Key,
    V: Send + 'static,
    H: BuildHasher + Send + 'static,
{
    type Response = V;
    type Error = Error;
    type Future = ResponseFuture<S, K, V>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, key: K) -> Self::Future {
        ResponseFuture { unsent: Some((self.clone(), key)), answer: None }
    }
}

impl<S: Clone, K, V> Clone for Batch<S, K, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), batcher: self.batcher.clone() }
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for Batch<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("inner", &self.inner).finish_non_exhaustive()
    }
}

/// The future of [`Batch`]. Its key joins a batch when it is first polled.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, K, V> {
    unsent: Option<(Batch<S, K, V>, K)>,
    answer: Option<oneshot::Receiver<Result<V, Error>>>,
}

impl<S, K, V, H> Future for ResponseFuture<S, K, V>
where
    S: Service<Vec<K>, Response = HashMap<K, V, H>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    K: Key,
    V: Send + 'static,
    H: BuildHasher + Send + 'static,
{
    type Output = Result<V, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some((Batch { inner, batcher }, key)) = this.unsent.take() {
            let (reply, answer) = oneshot::channel();
            *this.answer = Some(answer);
            let member = Member { key, context: LoadContext::current(), reply };
            if let Some(group) = batcher.join(member) {
                Journey::spawn(inner, batcher, group);
            }
        }
        let answer = Pin::new(this.answer.as_mut().expect("the first poll sets it")).poll(cx);
        answer.map(|answer| answer.unwrap_or_else(|_| Err(Error::new("its batch was dropped with its runtime"))))
    }
}

impl<S, K, V> fmt::Debug for ResponseFuture<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
