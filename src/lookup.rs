//! Turns an async look-up function into an origin.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tower::{BoxError, Service};

use crate::Error;

/// Makes an origin of an `async fn(K) -> Result<Option<V>, E>`. `None` becomes
/// [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
///
/// The function is cloned for each call, so an `async move` closure can own a connection pool.
///
/// ```
/// use std::{collections::HashMap, io, sync::Arc};
/// use tower::ServiceExt;
/// use tower_levee::{ErrorKind, lookup_fn};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let table = Arc::new(HashMap::from([(1, "kettle")]));
/// let origin = lookup_fn(async move |id: u64| Ok::<_, io::Error>(table.get(&id).copied()));
///
/// assert_eq!(origin.clone().oneshot(1).await.unwrap(), "kettle");
/// assert_eq!(origin.oneshot(2).await.unwrap_err().kind(), ErrorKind::NotFound);
/// # }
/// ```
pub fn lookup_fn<F, Req, Fut, V, E>(lookup: F) -> LookupFn<F>
where
    F: FnOnce(Req) -> Fut + Clone,
    Fut: Future<Output = Result<Option<V>, E>>,
{
    LookupFn(lookup)
}

/// The service that [`lookup_fn`] returns.
#[derive(Clone, Copy)]
pub struct LookupFn<F>(F);

impl<F, Req, Fut, V, E> Service<Req> for LookupFn<F>
where
    F: FnOnce(Req) -> Fut + Clone,
    Fut: Future<Output = Result<Option<V>, E>>,
    E: Into<BoxError> + 'static,
{
    type Response = V;
    type Error = Error;
    type Future = LookupFuture<Fut>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        LookupFuture(self.0.clone()(request))
    }
}

impl<F> fmt::Debug for LookupFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LookupFn").finish_non_exhaustive()
    }
}

/// The future of [`LookupFn`].
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct LookupFuture<Fut>(#[pin] Fut);

impl<Fut, V, E> Future for LookupFuture<Fut>
where
    Fut: Future<Output = Result<Option<V>, E>>,
    E: Into<BoxError> + 'static,
{
    type Output = Result<V, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx).map(|found| found.map_err(Error::new)?.ok_or_else(Error::not_found))
    }
}
