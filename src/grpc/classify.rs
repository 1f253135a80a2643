//! What a circuit breaker makes of a gRPC response.

use std::error::Error as _;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body as HttpBody, Frame, SizeHint};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::BoxError;

use super::status::{code_in, is_server_fault};
use crate::Error;
use crate::circuit_breaker::{Classify, Reporter, Verdict};

/// How tonic's `INTERNAL` starts when it is the client's message that is wrong.
const MALFORMED_REQUEST: [&str; 6] = [
    "failed to decode Protobuf message",
    "Missing request message",
    "More than one request message",
    "protocol error: received message",
    "Unexpected EOF decoding stream",
    "Error decompressing",
];

/// Makes a [`CircuitBreakerLayer`](crate::CircuitBreakerLayer) read the gRPC status, from the
/// headers or else from the trailers.
///
/// `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE`, `DATA_LOSS` and a missing status are
/// failures. These count for nothing: `CANCELLED`, `RESOURCE_EXHAUSTED`, `UNIMPLEMENTED`, a
/// response that the client abandons, a request that tonic cannot decode, and one of our own
/// refusals that a handler passed on. Any other status is a success.
#[derive(Clone, Copy, Debug, Default)]
pub struct GrpcErrors;

impl<B> Classify<Response<B>> for GrpcErrors
where
    B: HttpBody<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<Body>;

    fn response(&self, response: Response<B>, reporter: Reporter) -> Response<Body> {
        let response = response.map(Body::new);
        if response.extensions().get().is_some_and(is_not_the_origins) {
            reporter.report(Verdict::Ignored);
        } else if code_in(response.headers()).is_some() || response.body().is_end_stream() {
            reporter.report(verdict(response.headers()));
        } else {
            return response.map(|body| Body::new(Watched { body, reporter: Some(reporter) }));
        }
        response
    }
}

fn is_not_the_origins(status: &Status) -> bool {
    status.source().and_then(|source| source.downcast_ref()).is_some_and(Error::is_refusal)
        || MALFORMED_REQUEST.iter().any(|start| status.message().starts_with(start))
}

fn verdict(fields: &HeaderMap) -> Verdict {
    match code_in(fields) {
        Some(Code::Cancelled | Code::ResourceExhausted | Code::Unimplemented) => Verdict::Ignored,
        Some(code) if !is_server_fault(code) => Verdict::Success,
        _ => Verdict::Failure,
    }
}

/// Reports when its body ends.
struct Watched {
    body: Body,
    reporter: Option<Reporter>,
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let verdict = match &frame {
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => None,
            Some(Ok(frame)) => Some(frame.trailers_ref().map_or(Verdict::Failure, verdict)),
            _ => Some(Verdict::Failure),
        };
        if let Some(verdict) = verdict
            && let Some(reporter) = self.reporter.take()
        {
            reporter.report(verdict);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
