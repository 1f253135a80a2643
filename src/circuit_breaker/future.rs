use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tower::{BoxError, Service};

use super::timeout::Timeout;
use super::{Classify, Errors, Reporter, Verdict};
use crate::breaker::{Breaker, Permit};
use crate::call::{Call, caught};
use crate::clock::Time;
use crate::context::queueing;
use crate::{Error, ErrorKind};

/// The future of [`CircuitBreaker`](super::CircuitBreaker). It asks the breaker when first polled.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S: Service<Req>, Req, C = Errors> {
    #[pin]
    call: Call<S, Req>,
    unasked: Option<Arc<Breaker>>,
    permit: Option<Permit>,
    timeout: Timeout,
    classifier: C,
}

impl<S: Service<Req>, Req, C> ResponseFuture<S, Req, C> {
    #[inline]
    pub(super) fn new(call: Call<S, Req>, breaker: Arc<Breaker>, classifier: C) -> Self {
        Self { call, unasked: Some(breaker), permit: None, timeout: Timeout::default(), classifier }
    }
}

impl<S, Req, C> Future for ResponseFuture<S, Req, C>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
    C: Classify<S::Response>,
{
    type Output = Result<C::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let admitted = match this.permit.take() {
            // The circuit changed while the call was queued, so the origin can still be spared.
            Some(permit) if this.timeout.is_queued() && !permit.is_current() => permit.breaker().clone().admit(),
            Some(permit) => Ok(permit),
            None => this.unasked.take().expect("polled after completion").admit(),
        };
        let error = match admitted {
            Err(retry_after) => Error::circuit_open(retry_after),
            Ok(permit) => match queueing::watch(|| this.call.as_mut().poll(cx)) {
                (Poll::Ready(result), _) => return Poll::Ready(caught(|| judge(this.classifier, result, permit))?),
                (Poll::Pending, queued) => {
                    let Poll::Ready(verdict) = this.timeout.poll(cx, &permit, queued.is_some()) else {
                        *this.permit = Some(permit);
                        return Poll::Pending;
                    };
                    permit.record(verdict);
                    Error::timeout()
                }
            },
        };
        // Frees what the call holds now, however long this future is kept.
        this.call.set(Call::Failed(error.clone()));
        Poll::Ready(Err(error))
    }
}

#[inline]
fn judge<Res, C: Classify<Res>>(
    classifier: &C,
    result: Result<Res, Error>,
    permit: Permit,
) -> Result<C::Response, Error> {
    match result {
        Ok(response) => {
            if permit.is_probe() {
                permit.presume(Verdict::Success, Time::now() + permit.breaker().call_timeout);
            }
            Ok(classifier.response(response, Reporter(permit)))
        }
        Err(error) => {
            permit.record(match error.kind() {
                ErrorKind::NotFound => Verdict::Success,
                _ if error.is_refusal() => Verdict::Ignored,
                _ if error.is_panic() => Verdict::Failure,
                _ => classifier.error(&error),
            });
            Err(error)
        }
    }
}

impl<S: Service<Req>, Req, C> fmt::Debug for ResponseFuture<S, Req, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
