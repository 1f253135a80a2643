use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures::future::BoxFuture;
use pin_project::pin_project;
use tower::{BoxError, Service};

use super::budget::Class;
use super::limiter::Limiter;
use super::waiting::{Grant, Place, Slot};
use crate::Error;
use crate::call::{Call, caught};
use crate::context::{LoadContext, queueing};

/// The future of [`OriginRateLimit`](super::OriginRateLimit). It asks for budget when first polled.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S: Service<Req>, Req> {
    unsent: Option<Unsent<S, Req>>,
    #[pin]
    call: Option<Call<S, Req>>,
    slot: Option<Slot>,
}

struct Unsent<S, Req> {
    service: S,
    request: Req,
    limiter: Arc<Limiter>,
    stage: Stage,
}

enum Stage {
    New,
    Waiting(BoxFuture<'static, Result<Grant, Error>>),
    Granted(Grant),
}

impl Stage {
    fn waiting(place: Arc<Place>) -> Self {
        Self::Waiting(Box::pin(place.turn()))
    }
}

impl<S: Service<Req>, Req> ResponseFuture<S, Req> {
    #[inline]
    pub(super) fn new(service: S, request: Req, limiter: Arc<Limiter>) -> Self {
        Self { unsent: Some(Unsent { service, request, limiter, stage: Stage::New }), call: None, slot: None }
    }
}

impl<S, Req> Unsent<S, Req>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    /// Ready when the service is ready and the budget is spent, so that the call must follow at once.
    #[inline]
    fn poll_admitted(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if matches!(self.stage, Stage::New) {
            let place = match Place::inherited(&self.limiter) {
                Some(place) => place,
                None if self.poll_service(cx)?.is_ready() && self.limiter.pass(Class::of(LoadContext::is_live())) => {
                    return Poll::Ready(Ok(()));
                }
                None => Place::join(&self.limiter)?,
            };
            // The instance that was polled may hold capacity beneath, which a waiting call must not.
            self.service = self.service.clone();
            self.stage = Stage::waiting(place);
        }
        self.poll_in_line(cx)
    }

    #[cold]
    fn poll_in_line(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            if let Stage::Waiting(turn) = &mut self.stage {
                self.stage = Stage::Granted(ready!(turn.as_mut().poll(cx))?);
            }
            ready!(self.poll_service(cx))?;
            if let Stage::Granted(grant) = mem::replace(&mut self.stage, Stage::New) {
                match grant.start(&self.limiter) {
                    Ok(()) => return Poll::Ready(Ok(())),
                    Err(place) => self.stage = Stage::waiting(place),
                }
            }
        }
    }

    #[inline]
    fn poll_service(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        caught(|| self.service.poll_ready(cx).map_err(Error::new))?
    }
}

impl<S, Req> Future for ResponseFuture<S, Req>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(unsent) = this.unsent {
            let admitted = ready!(unsent.poll_admitted(cx));
            let Unsent { mut service, request, limiter, .. } = this.unsent.take().expect("it was just there");
            admitted?;
            limiter.calls.increment();
            *this.slot = limiter.budget.caps_in_flight.then(|| Slot(limiter));
            this.call.set(Some(caught(|| service.call(request)).map_or_else(Call::Failed, Call::Called)));
        }
        let polled = this.call.as_mut().as_pin_mut().expect("polled after completion").poll(cx);
        if polled.is_ready() {
            this.call.set(None);
            *this.slot = None;
        } else {
            queueing::report_spent();
        }
        polled
    }
}

impl<S: Service<Req>, Req> fmt::Debug for ResponseFuture<S, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
