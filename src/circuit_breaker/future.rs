use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, mem};

use futures::FutureExt;
use pin_project::{pin_project, pinned_drop};
use tokio::runtime::Handle;
use tokio::time::timeout_at;
use tower::{BoxError, Service};

use super::attempt::Attempt;
use super::timeout::Timeout;
use super::{Classify, Errors, Reporter, Verdict};
use crate::breaker::{Breaker, Permit};
use crate::call::caught;
use crate::clock::Time;
use crate::context::queueing;
use crate::{Error, ErrorKind};

/// The future of [`CircuitBreaker`](super::CircuitBreaker). It asks the breaker when first polled.
#[pin_project(PinnedDrop)]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S: Service<Req, Future: Send + 'static>, Req, C = Errors> {
    attempt: Attempt<S, Req>,
    unasked: Option<Arc<Breaker>>,
    permit: Option<Permit>,
    timeout: Timeout,
    classifier: C,
}

impl<S: Service<Req, Future: Send + 'static>, Req, C> ResponseFuture<S, Req, C> {
    #[inline]
    pub(super) fn new(service: S, request: Req, breaker: Arc<Breaker>, classifier: C) -> Self {
        let attempt = Attempt::Unsent(service, request);
        Self { attempt, unasked: Some(breaker), permit: None, timeout: Timeout::default(), classifier }
    }
}

#[pinned_drop]
impl<S: Service<Req, Future: Send + 'static>, Req, C> PinnedDrop for ResponseFuture<S, Req, C> {
    fn drop(self: Pin<&mut Self>) {
        let this = self.project();
        if let Some(permit) = this.permit.take()
            && let Some(deadline) = this.timeout.origins_deadline()
            && let Attempt::Sent(call) = mem::replace(this.attempt, Attempt::Ended)
        {
            desert(call, permit, deadline);
        }
    }
}

/// Drops a call whose caller has left, unless the breaker needs to see whether it hangs.
#[cold]
fn desert(call: impl Future + Send + 'static, permit: Permit, deadline: Time) {
    if let Ok(runtime) = Handle::try_current()
        && let Some(witness) = permit.desert()
    {
        let call = timeout_at(deadline.instant(), call.map(drop));
        runtime.spawn(call.map(|ended| ended.unwrap_or_else(|_| witness.report_hang())));
    }
}

impl<S, Req, C> Future for ResponseFuture<S, Req, C>
where
    S: Service<Req, Future: Send + 'static>,
    S::Error: Into<BoxError> + 'static,
    C: Classify<S::Response>,
{
    type Output = Result<C::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let admitted = match this.permit.take() {
            // The circuit changed while the call was queued, so the origin can still be spared.
            Some(permit) if this.timeout.is_queued() && !permit.is_current() => permit.breaker().clone().admit(),
            Some(permit) => Ok(permit),
            None => this.unasked.take().expect("polled after completion").admit(),
        };
        let result = match admitted {
            Err(retry_after) => Err(Error::circuit_open(retry_after)),
            Ok(permit) => match queueing::watch(|| this.attempt.poll(cx)) {
                (Poll::Ready(result), _) => caught(|| judge(this.classifier, result, permit)).and_then(|judged| judged),
                (Poll::Pending, queued) => {
                    let Poll::Ready(verdict) = this.timeout.poll(cx, &permit, queued.is_some()) else {
                        *this.permit = Some(permit);
                        return Poll::Pending;
                    };
                    permit.record(verdict);
                    Err(Error::timeout())
                }
            },
        };
        // Frees what the call holds now, however long this future is kept.
        *this.attempt = Attempt::Ended;
        Poll::Ready(result)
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

impl<S: Service<Req, Future: Send + 'static>, Req, C> fmt::Debug for ResponseFuture<S, Req, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
