//! The future of singleflight and the caches.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::BoxFuture;

use crate::cached::Outcome;
use crate::{Cached, Error};

/// The answer of singleflight or a cache: ready for a local hit, and otherwise idle until polled.
///
/// A load that it has started or joined goes on when it is dropped.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<V> {
    // Two fields and no enum, so that each moves in registers.
    ready: Option<Outcome<V>>,
    waiting: Option<BoxFuture<'static, Outcome<V>>>,
}

impl<V> ResponseFuture<V> {
    #[inline]
    pub(crate) fn ready(outcome: Outcome<V>) -> Self {
        Self { ready: Some(outcome), waiting: None }
    }

    pub(crate) fn boxed(future: impl Future<Output = Outcome<V>> + Send + 'static) -> Self {
        Self::waiting(Box::pin(future))
    }

    /// Takes the answer of a local hit. Unlike polling, this starts no load.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn take_hit(&mut self) -> Option<Outcome<V>> {
        self.ready.take()
    }

    #[inline]
    pub(crate) fn waiting(future: BoxFuture<'static, Outcome<V>>) -> Self {
        Self { ready: None, waiting: Some(future) }
    }
}

impl<V> Future for ResponseFuture<V> {
    type Output = Result<Cached<V>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.ready.take() {
            Some(outcome) => Poll::Ready(outcome),
            None => self.waiting.as_mut().expect("polled after completion").as_mut().poll(cx),
        }
    }
}

impl<V> fmt::Debug for ResponseFuture<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
