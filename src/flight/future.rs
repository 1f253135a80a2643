//! The future of singleflight and the caches.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use futures::future::BoxFuture;

use crate::cached::Outcome;
use crate::{Cached, Error};

/// The answer of singleflight or a cache: ready for a local hit, and otherwise idle until polled.
///
/// A load that it has started or joined goes on when it is dropped.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<V>(State<V>);

enum State<V> {
    Ready(Outcome<V>),
    Waiting(BoxFuture<'static, Outcome<V>>),
}

impl<V> ResponseFuture<V> {
    #[inline]
    pub(crate) fn ready(outcome: Outcome<V>) -> Self {
        Self(State::Ready(outcome))
    }

    pub(crate) fn boxed(future: impl Future<Output = Outcome<V>> + Send + 'static) -> Self {
        Self(State::Waiting(Box::pin(future)))
    }
}

impl<V> Future for ResponseFuture<V> {
    type Output = Result<Cached<V>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            State::Ready(outcome) => Poll::Ready(mem::replace(outcome, Err(Error::timeout()))),
            State::Waiting(future) => future.as_mut().poll(cx),
        }
    }
}

impl<V> fmt::Debug for ResponseFuture<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
