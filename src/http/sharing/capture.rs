//! Takes in a response for sharing, without holding up a stream.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, response};
use http_body::Body;

use super::leader::Delivery;
use super::reading::Reading;
use super::{Label, Leader, Responses};
use crate::http::{ResponseBody, fields};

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

impl<K> Responses<K> {
    /// Reads `response` to its end, or else gives it back as if unread.
    ///
    /// Once a body of unstated length has to be waited for, `leader` gets the response, and then
    /// each frame as it comes. Whatever the load ends with after that is not delivered again.
    pub(crate) async fn capture(
        &self,
        leader: &mut Leader,
        response: Response<ResponseBody>,
    ) -> Result<Captured, Response<ResponseBody>> {
        let (head, body) = response.into_parts();
        let is_head = leader.request.question().head.method == Method::HEAD;
        let length = fields::content_length(&head.headers).filter(|_| !is_head).or(body.size_hint().exact());
        if length.unwrap_or(body.size_hint().lower()) > self.max_size as u64 {
            return Err(Response::from_parts(head, body));
        }
        // A slow body is passed on before the load's timeout could turn it into an error.
        let patience = (self.keyspace.timeout() / 2).min(length.map_or(self.stream_wait, |_| Duration::MAX));
        let relay = |reading: &mut Reading| {
            if length.is_none() {
                leader.deliver(Response::from_parts(head.clone(), reading.relayed()), Label::Miss, Delivery::AtOnce);
            }
        };
        let mut reading = Reading::new(body);
        let ended = reading.ends_within(self.max_size, patience, relay).await;
        if !ended || length.is_some_and(|length| length != reading.len()) {
            return Err(Response::from_parts(head, reading.unread()));
        }
        let (data, trailers) = reading.take();
        Ok(Captured { head, data, trailers })
    }
}
