use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;
use tokio::time::{Sleep, sleep_until};
use tower::{BoxError, Service};

use super::layer::Defaults;
use crate::call::Call;
use crate::clock::Time;
use crate::context::LoadContext;
use crate::per_thread::Handle;
use crate::{Cached, Error, ErrorKind};

/// The future of [`Fallback`](super::Fallback).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S: Service<Req>, Req, K, V> {
    #[pin]
    call: Call<S, Req>,
    key: K,
    defaults: Handle<Defaults<K, V>>,
    /// Only inside a load, whose own timeout would drop this future unanswered.
    timeout: Option<Pin<Box<Sleep>>>,
}

impl<S: Service<Req>, Req, K, V> ResponseFuture<S, Req, K, V> {
    #[inline]
    pub(super) fn new(call: Call<S, Req>, key: K, defaults: Handle<Defaults<K, V>>) -> Self {
        Self { call, key, defaults, timeout: None }
    }
}

impl<S, Req, K, V> Future for ResponseFuture<S, Req, K, V>
where
    S: Service<Req, Response: Into<Cached<V>>, Error: Into<BoxError> + 'static>,
{
    type Output = Result<Cached<V>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let load = LoadContext::current();
        // Warm-up has no use for a default, and needs the error. A load may yet be joined by a user.
        let is_wanted = load.deadline.is_some() || load.urgency.is_live();
        let answer = match load.deadline {
            None => ready!(this.call.poll(cx)),
            Some(_) => ready!(poll_within(load, this.call, this.timeout, cx)),
        };
        Poll::Ready(match answer {
            Err(error) if is_wanted && error.kind() != ErrorKind::NotFound => this.defaults.answer(this.key, error),
            other => other.map(Into::into),
        })
    }
}

/// Times out just before `load` does, and has the layers beneath time out earlier still.
#[inline(never)]
fn poll_within<T>(
    load: LoadContext,
    call: Pin<&mut impl Future<Output = Result<T, Error>>>,
    timeout: &mut Option<Pin<Box<Sleep>>>,
    cx: &mut Context<'_>,
) -> Poll<Result<T, Error>> {
    let deadline = timeout
        .as_ref()
        .map_or_else(|| load.inner_deadline(Time::now(), Duration::MAX), |timeout| timeout.deadline().into());
    let answer = LoadContext { deadline: Some(deadline), ..load }.enter(|| call.poll(cx));
    if answer.is_ready() {
        return answer;
    }
    let timeout = timeout.get_or_insert_with(|| Box::pin(sleep_until(deadline.instant())));
    timeout.as_mut().poll(cx).map(|()| Err(Error::timeout()))
}

impl<S: Service<Req>, Req, K, V> fmt::Debug for ResponseFuture<S, Req, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
