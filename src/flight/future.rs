//! The future of singleflight and the caches.

use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::BoxFuture;

use crate::cached::Outcome;
use crate::{Cached, Error};

/// The answer of singleflight or a cache: ready for a local hit, and otherwise idle until polled.
///
/// A load that it has started or joined goes on when it is dropped.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<V>(
    // Dropped by hand: the compiler's own drop is too large to inline, and would add a fifth to a hit.
    ManuallyDrop<Option<State<V>>>,
);

enum State<V> {
    Ready(Outcome<V>),
    Waiting(BoxFuture<'static, Outcome<V>>),
}

impl<V> ResponseFuture<V> {
    #[inline]
    pub(crate) fn ready(outcome: Outcome<V>) -> Self {
        Self(ManuallyDrop::new(Some(State::Ready(outcome))))
    }

    pub(crate) fn boxed(future: impl Future<Output = Outcome<V>> + Send + 'static) -> Self {
        Self::waiting(Box::pin(future))
    }

    #[inline]
    pub(crate) fn waiting(future: BoxFuture<'static, Outcome<V>>) -> Self {
        Self(ManuallyDrop::new(Some(State::Waiting(future))))
    }

    /// Takes the answer of a local hit. Unlike polling, this starts no load.
    #[inline(always)]
    pub(crate) fn take_hit(&mut self) -> Option<Outcome<V>> {
        match self.0.take_if(|state| matches!(state, State::Ready(_)))? {
            State::Ready(outcome) => Some(outcome),
            State::Waiting(_) => None,
        }
    }
}

impl<V> Future for ResponseFuture<V> {
    type Output = Result<Cached<V>, Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(State::Waiting(future)) = &mut *self.0 {
            return future.as_mut().poll(cx);
        }
        Poll::Ready(self.take_hit().expect("polled after completion"))
    }
}

impl<V> Drop for ResponseFuture<V> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.0.take() {
            drop_out_of_line(state);
        }
    }
}

#[inline(never)]
fn drop_out_of_line<T>(_: T) {}

impl<V> fmt::Debug for ResponseFuture<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
