//! What the tests of the breaker, the limiter and batching share.

use std::task::{Context, Poll};
use std::time::Duration;

use tower::Service;
use tower_levee::{Error, ErrorKind};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

pub fn count<T>(results: &[Result<T, Error>], kind: Option<ErrorKind>) -> usize {
    results.iter().filter(|result| result.as_ref().err().map(Error::kind) == kind).count()
}

pub fn assert_shareable<T: Clone + Send + Sync + 'static>(_: &T) {}

/// Where an origin panics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    PollReady,
    Call,
    Future,
}

pub const SITES: [Site; 3] = [Site::PollReady, Site::Call, Site::Future];

/// Panics before the service in it is reached, or leaves the panic to that service's future.
#[derive(Clone)]
pub struct Panicking<S>(pub Site, pub S);

impl<S: Service<Req>, Req> Service<Req> for Panicking<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        assert_ne!(self.0, Site::PollReady);
        self.1.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> S::Future {
        assert_ne!(self.0, Site::Call);
        self.1.call(request)
    }
}
