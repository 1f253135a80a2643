//! The future of both adapters.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::Response;

use super::ResponseBody;
use super::origin::Reply;
use super::sharing::Reuse;
use crate::Error;

/// An adapter's answer: ready for a local hit, and otherwise idle until polled.
///
/// A load that it has started or joined goes on when it is dropped.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture(State);

enum State {
    Hit(Reuse),
    Waiting(BoxFuture<'static, Reply>),
}

impl ResponseFuture {
    #[inline]
    pub(super) fn hit(reuse: Reuse) -> Self {
        Self(State::Hit(reuse))
    }

    #[inline]
    pub(crate) fn waiting(reply: BoxFuture<'static, Reply>) -> Self {
        Self(State::Waiting(reply))
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<ResponseBody>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply> {
        match &mut self.0 {
            State::Hit(reuse) => Poll::Ready(Ok(reuse.response())),
            State::Waiting(reply) => reply.poll_unpin(cx),
        }
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
