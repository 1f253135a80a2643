//! Reads a body into memory in such a way that it can still be passed on whole.

use std::mem;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{StreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;

use crate::http::ResponseBody;

#[derive(PartialEq)]
pub(super) enum Step {
    More,
    Ended,
    /// The body failed, or passed a limit.
    GaveUp,
}

/// A body, part read.
pub(crate) struct Reading {
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
    rest: ResponseBody,
    /// Gets each frame that is read, and the rest when the reading is dropped.
    relay: Option<mpsc::UnboundedSender<ResponseBody>>,
}

impl Reading {
    pub(super) fn new(body: ResponseBody) -> Self {
        Self { data: Vec::new(), trailers: None, rest: body, relay: None }
    }

    /// The data of `body` if it ends within `limit` bytes, or else the body as if unread.
    #[cfg(feature = "tonic")]
    pub(crate) async fn to_end(body: ResponseBody, limit: usize) -> Result<Bytes, ResponseBody> {
        let mut reading = Self::new(body);
        loop {
            match reading.step(limit).await {
                Step::More => {}
                Step::Ended => return Ok(reading.take().0),
                Step::GaveUp => return Err(reading.unread()),
            }
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.data.len() as u64
    }

    pub(super) fn is_relayed(&self) -> bool {
        self.relay.is_some()
    }

    /// Reads one frame. Dropping this future loses nothing.
    pub(super) async fn step(&mut self, limit: usize) -> Step {
        let frame = match self.rest.frame().await {
            Some(Ok(frame)) => frame,
            Some(Err(error)) => {
                self.rest = ResponseBody::failing(error);
                return Step::GaveUp;
            }
            None => {
                self.rest = ResponseBody::default();
                return Step::Ended;
            }
        };
        let (data, trailers) =
            frame.into_data().map_or_else(|frame| (Bytes::new(), frame.into_trailers().ok()), |data| (data, None));
        let piece = ResponseBody::whole(data.clone(), trailers.clone());
        if self.data.len() + data.len() > limit {
            self.rest = ResponseBody::joined(stream::iter([piece, mem::take(&mut self.rest)]));
            return Step::GaveUp;
        }
        self.data.extend_from_slice(&data);
        self.trailers = trailers.or(self.trailers.take());
        self.pass_on(piece);
        Step::More
    }

    /// What has been read, in an allocation of its own size.
    pub(super) fn take(&mut self) -> (Bytes, Option<HeaderMap>) {
        (mem::take(&mut self.data).into_boxed_slice().into(), self.trailers.take())
    }

    /// The whole body again, unless a relay is carrying it.
    pub(super) fn unread(mut self) -> ResponseBody {
        if self.is_relayed() { ResponseBody::default() } else { self.relayed() }
    }

    /// The whole body, as fast as it is read here.
    pub(super) fn relayed(&mut self) -> ResponseBody {
        let (relay, pieces) = mpsc::unbounded();
        self.relay = Some(relay);
        let read = ResponseBody::whole(Bytes::copy_from_slice(&self.data), self.trailers.clone());
        ResponseBody::joined(stream::iter([read]).chain(pieces))
    }

    fn pass_on(&self, piece: ResponseBody) {
        if let Some(relay) = &self.relay {
            // The leader may have left, and the waiters still want the body.
            let _ = relay.unbounded_send(piece);
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let rest = match std::thread::panicking() {
            true => ResponseBody::failing("the body panicked".into()),
            false => mem::take(&mut self.rest),
        };
        self.pass_on(rest);
    }
}
