//! Takes in a response for sharing, without holding up a stream.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, Method, Response, response};
use http_body::Body;
use tokio::time::{Instant, timeout_at};

use super::reading::{Reading, Step};
use super::{Label, Leader};
use crate::http::{ResponseBody, fields};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) bytes: usize,
    /// How long a body of unstated length may take before it counts as a stream.
    pub(crate) stream_wait: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 1 << 20, stream_wait: Duration::from_secs(1) }
    }
}

/// A response that ended properly within the limits.
pub(crate) struct Captured {
    pub(crate) head: response::Parts,
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
}

impl Captured {
    pub(crate) fn into_response(self) -> Response<ResponseBody> {
        Response::from_parts(self.head, ResponseBody::whole(self.data, self.trailers))
    }
}

impl Leader {
    /// Reads `response` to its end, or else gives it back as if unread.
    ///
    /// Once a body of unstated length has to be waited for, the leader gets the response, and then
    /// each frame as it comes. Whatever the load ends with after that is not delivered again.
    pub(crate) async fn capture(
        &mut self,
        response: Response<ResponseBody>,
        limits: Limits,
        load_timeout: Duration,
    ) -> Result<Captured, Response<ResponseBody>> {
        let (head, body) = response.into_parts();
        let stated = fields::content_length(&head.headers).filter(|_| self.question.head.method != Method::HEAD);
        let length = stated.or(body.size_hint().exact());
        if length.unwrap_or(body.size_hint().lower()) > limits.bytes as u64 {
            return Err(Response::from_parts(head, body));
        }
        // A slow body is passed on before the load's timeout could turn it into an error.
        let patience = (load_timeout / 2).min(if length.is_some() { Duration::MAX } else { limits.stream_wait });
        let deadline = Instant::now() + patience;

        let mut reading = Reading::new(body);
        let ended = loop {
            let next = match reading.step(limits.bytes).now_or_never() {
                Some(next) => next,
                None => {
                    if length.is_none() && !reading.is_relayed() {
                        self.deliver_at_once(Response::from_parts(head.clone(), reading.relayed()), Label::Miss);
                    }
                    timeout_at(deadline, reading.step(limits.bytes)).await.unwrap_or(Step::GaveUp)
                }
            };
            if next != Step::More {
                break next == Step::Ended;
            }
        };
        if !ended || length.is_some_and(|length| length != reading.len()) {
            return Err(Response::from_parts(head, reading.unread()));
        }
        let (data, trailers) = reading.take();
        Ok(Captured { head, data, trailers })
    }
}
