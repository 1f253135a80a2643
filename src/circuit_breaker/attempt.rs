//! A call to the origin whose future is boxed, so that it can move to a task when its caller leaves.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tower::{BoxError, Service};

use crate::Error;
use crate::call::caught;

pub(super) enum Attempt<S: Service<Req>, Req> {
    Unsent(S, Req),
    Sent(Pin<Box<S::Future>>),
    Ended,
}

impl<S: Service<Req>, Req> Attempt<S, Req> {
    /// Readies the service, calls that same instance, and turns its errors and panics into [`Error`].
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<S::Response, Error>>
    where
        S::Error: Into<BoxError> + 'static,
    {
        caught(|| {
            if let Self::Unsent(service, _) = self {
                ready!(service.poll_ready(cx)).map_err(Error::new)?;
                if let Self::Unsent(mut service, request) = mem::replace(self, Self::Ended) {
                    *self = Self::Sent(Box::pin(service.call(request)));
                }
            }
            let Self::Sent(future) = self else { unreachable!("polled after completion") };
            future.as_mut().poll(cx).map_err(Error::new)
        })?
    }
}
