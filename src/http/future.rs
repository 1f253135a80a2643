//! The future of both adapters.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, future};

use futures::FutureExt;
use futures::future::{BoxFuture, Either};
use http::Response;

use super::ResponseBody;
use super::origin::Reply;
use crate::Error;

/// An adapter's answer: ready for a local hit, and otherwise idle until polled.
///
/// A load that it has started or joined goes on when it is dropped.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture(Either<future::Ready<Reply>, BoxFuture<'static, Reply>>);

impl ResponseFuture {
    #[inline]
    pub(super) fn ready(response: Response<ResponseBody>) -> Self {
        Self(Either::Left(future::ready(Ok(response))))
    }

    #[inline]
    pub(crate) fn waiting(reply: BoxFuture<'static, Reply>) -> Self {
        Self(Either::Right(reply))
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<ResponseBody>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
