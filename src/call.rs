//! The one way in which a layer calls the service beneath it.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project::pin_project;
use tower::util::Oneshot;
use tower::{BoxError, Service};

use crate::Error;

/// Readies a service, calls that same instance, and turns its errors and panics into [`Error`].
#[pin_project(project = Projection)]
pub(crate) enum Call<S: Service<Req>, Req> {
    Readying(#[pin] Oneshot<S, Req>),
    Called(#[pin] S::Future),
    Failed(Error),
}

impl<S, Req> Call<S, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    /// Does nothing until polled, so a future that is never polled holds nothing of the origin's.
    pub(crate) fn lazy(service: S, request: Req) -> Self {
        Self::Readying(Oneshot::new(service, request))
    }

    /// Calls `service` at once if it is ready, for layers that a cache hit passes through:
    /// cloning the stack would cost more than the hit.
    #[inline]
    pub(crate) fn now(service: &mut S, request: Req) -> Self
    where
        S: Clone,
    {
        let called = caught(|| match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Self::Called(service.call(request)),
            Poll::Ready(Err(error)) => Self::failed(service, Error::new(error)),
            // The instance that was polled has a place in line, so it leaves with the call.
            Poll::Pending => {
                let fresh = service.clone();
                Self::lazy(mem::replace(service, fresh), request)
            }
        });
        called.unwrap_or_else(|panic| Self::failed(service, panic))
    }

    /// Replaces the instance that failed or panicked, which may hold capacity that it will never use.
    #[cold]
    fn failed(service: &mut S, error: Error) -> Self
    where
        S: Clone,
    {
        *service = service.clone();
        Self::Failed(error)
    }
}

impl<S, Req> Future for Call<S, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        caught(|| match self.project() {
            Projection::Readying(future) => future.poll(cx).map_err(Error::new),
            Projection::Called(future) => future.poll(cx).map_err(Error::new),
            Projection::Failed(error) => Poll::Ready(Err(error.clone())),
        })?
    }
}

/// Runs a user's code, and turns its panic into an error.
#[inline]
pub(crate) fn caught<T>(run: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(run)).map_err(Error::panicked)
}
