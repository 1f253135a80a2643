//! Turns an [`Error`] into a response.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{Either, Full};
use pin_project::pin_project;
use tower::{BoxError, Service};
use tower_layer::Layer;

use crate::call::Call;
use crate::{Error, ErrorKind};

type Render = fn(&Error) -> Response<Full<Bytes>>;

/// Answers with a response wherever the layers beneath it fail, as axum and tonic require.
///
/// | [`ErrorKind`] | [`http`](Self::http) | `grpc` |
/// |---|---|---|
/// | `NotFound` | 404 | `NOT_FOUND` |
/// | `RateLimited` | 503 with `Retry-After` | `RESOURCE_EXHAUSTED` with `grpc-retry-pushback-ms` |
/// | `CircuitOpen` | 503 with `Retry-After` | `UNAVAILABLE` with `grpc-retry-pushback-ms` |
/// | `Timeout` | 504 | `DEADLINE_EXCEEDED` |
/// | any other error, or a panic | 500 | `INTERNAL` |
///
/// The client never sees the origin's error text. The [`Error`] is in the response's extensions,
/// for an outer layer to log. `?` on an `Error` in a handler gives the same answers.
///
/// ```
/// use std::io;
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_levee::http::RespondLayer;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let service = ServiceBuilder::new()
///     .layer(RespondLayer::http())
///     .service_fn(async |_: http::Request<()>| Err::<http::Response<String>, _>(io::Error::other("disk full")));
///
/// let Ok(response) = service.oneshot(http::Request::new(())).await;
/// assert_eq!(response.status(), 500);
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RespondLayer {
    pub(crate) render: Render,
}

impl RespondLayer {
    /// Answers with an HTTP status.
    pub fn http() -> Self {
        Self { render }
    }
}

impl<S> Layer<S> for RespondLayer {
    type Service = Respond<S>;

    fn layer(&self, inner: S) -> Respond<S> {
        Respond { inner, render: self.render }
    }
}

/// The service of [`RespondLayer`].
#[derive(Clone, Debug)]
pub struct Respond<S> {
    inner: S,
    render: Render,
}

impl<S, Req, B> Service<Req> for Respond<S>
where
    S: Service<Req, Response = Response<B>> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    type Response = Response<Either<B, Full<Bytes>>>;
    type Error = Infallible;
    type Future = RespondFuture<S, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        RespondFuture { call: Call::now(&mut self.inner, request), render: self.render }
    }
}

/// The future of [`Respond`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct RespondFuture<S: Service<Req>, Req> {
    #[pin]
    call: Call<S, Req>,
    render: Render,
}

impl<S, Req, B> Future for RespondFuture<S, Req>
where
    S: Service<Req, Response = Response<B>>,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<Response<Either<B, Full<Bytes>>>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        Poll::Ready(Ok(match ready!(this.call.poll(cx)) {
            Ok(response) => response.map(Either::Left),
            Err(error) => explained(*this.render, error).map(Either::Right),
        }))
    }
}

impl<S: Service<Req>, Req> fmt::Debug for RespondFuture<S, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RespondFuture").finish_non_exhaustive()
    }
}

/// 404, 503 with `Retry-After`, 504 or 500, as [`RespondLayer`] describes.
#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Error {
    fn into_response(self) -> axum::response::Response {
        explained(render, self).map(axum::body::Body::new)
    }
}

fn explained(render: Render, error: Error) -> Response<Full<Bytes>> {
    let mut response = render(&error);
    response.extensions_mut().insert(error);
    response
}

fn render(error: &Error) -> Response<Full<Bytes>> {
    let status = match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::RateLimited | ErrorKind::CircuitOpen => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let mut response = Response::new(Full::from(status.canonical_reason().unwrap_or_default()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if let Some(wait) = error.retry_after() {
        // Rounded up, so that a client that obeys it does not come back too soon.
        let seconds = (wait.as_secs_f64().ceil() as u32).max(1);
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}
