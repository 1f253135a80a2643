//! Reads a gRPC status, and makes one from an [`Error`].

use std::sync::Arc;

use http::HeaderMap;
use tonic::{Code, Status};

use crate::http::RespondLayer;
use crate::{Error, ErrorKind};

impl RespondLayer {
    /// Answers with a gRPC status.
    pub fn grpc() -> Self {
        Self { render: |error| Status::from(error.clone()).into_http() }
    }
}

/// The status that [`RespondLayer`] describes. The error is its `source`, which stays in this process.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut status = match error.kind() {
            ErrorKind::NotFound => Self::not_found("not found"),
            ErrorKind::RateLimited => Self::resource_exhausted("too many requests"),
            ErrorKind::CircuitOpen => Self::unavailable("temporarily unavailable"),
            ErrorKind::Timeout => Self::deadline_exceeded("timed out"),
            _ => Self::internal("internal error"),
        };
        if let Some(wait) = error.retry_after() {
            // gRPC's retry policies read this as a signed 32-bit number.
            let millis = (wait.as_secs_f64() * 1e3).ceil() as i32;
            status.metadata_mut().insert("grpc-retry-pushback-ms", millis.into());
        }
        status.set_source(Arc::new(error));
        status
    }
}

/// The status in a response's headers or trailers.
pub(super) fn code_in(fields: &HeaderMap) -> Option<Code> {
    fields.get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()))
}

/// Whether `code` says that the server is unwell, and not that the call was wrong.
pub(super) fn is_server_fault(code: Code) -> bool {
    matches!(code, Code::Unknown | Code::DeadlineExceeded | Code::Internal | Code::Unavailable | Code::DataLoss)
}
