//! What a circuit breaker makes of an HTTP response.

use http::{Response, StatusCode};

use crate::Error;
use crate::circuit_breaker::{Classify, Reporter, Verdict};

/// Makes a [`CircuitBreakerLayer`](crate::CircuitBreakerLayer) count 5xx responses as failures.
///
/// 501 and 505 fault the request and not the server, so they count for nothing. Nor does the 503
/// that a handler's `?` made of one of our own refusals.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerErrors;

impl<B> Classify<Response<B>> for ServerErrors {
    type Response = Response<B>;

    fn response(&self, response: Response<B>, reporter: Reporter) -> Response<B> {
        reporter.report(match response.status() {
            status if !status.is_server_error() => Verdict::Success,
            StatusCode::NOT_IMPLEMENTED | StatusCode::HTTP_VERSION_NOT_SUPPORTED => Verdict::Ignored,
            _ if response.extensions().get().is_some_and(Error::is_refusal) => Verdict::Ignored,
            _ => Verdict::Failure,
        });
        response
    }
}
