//! Reads a body into memory in such a way that it can still be passed on whole.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{FutureExt, StreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::http::ResponseBody;

/// A body, part read.
pub(crate) struct Reading {
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
    rest: ResponseBody,
    /// Gets each frame that is read, and the rest when the reading is dropped.
    relay: Option<mpsc::UnboundedSender<ResponseBody>>,
}

impl Reading {
    pub(crate) fn new(body: ResponseBody) -> Self {
        Self { data: Vec::new(), trailers: None, rest: body, relay: None }
    }

    /// Reads on, and says whether the body ends properly within `limit` bytes and `patience`.
    /// Calls `on_wait` first if it has to wait.
    pub(crate) async fn ends_within(
        &mut self,
        limit: usize,
        patience: Duration,
        on_wait: impl FnOnce(&mut Self),
    ) -> bool {
        if let Some(ended) = self.read(limit).now_or_never() {
            return ended;
        }
        on_wait(self);
        // Boxed, so that a body that is ready pays for no timer.
        timeout(patience, self.read(limit)).boxed().await.unwrap_or(false)
    }

    /// Dropping this future loses nothing.
    async fn read(&mut self, limit: usize) -> bool {
        while let Some(frame) = self.rest.frame().await {
            let (data, trailers) = match frame.map(|frame| frame.into_data()) {
                Ok(Ok(data)) => (data, None),
                Ok(Err(frame)) => (Bytes::new(), frame.into_trailers().ok()),
                Err(error) => {
                    self.rest = ResponseBody::failing(error);
                    return false;
                }
            };
            if self.data.len() + data.len() > limit {
                let pieces = [ResponseBody::whole(data, None), mem::take(&mut self.rest)];
                self.rest = ResponseBody::joined(stream::iter(pieces));
                return false;
            }
            self.data.extend_from_slice(&data);
            self.trailers = trailers.clone().or(self.trailers.take());
            self.pass_on(ResponseBody::whole(data, trailers));
        }
        self.rest = ResponseBody::default();
        true
    }

    pub(super) fn len(&self) -> u64 {
        self.data.len() as u64
    }

    /// What has been read, in an allocation of its own size.
    pub(crate) fn take(&mut self) -> (Bytes, Option<HeaderMap>) {
        (mem::take(&mut self.data).into_boxed_slice().into(), self.trailers.take())
    }

    /// The whole body again, unless a relay is carrying it.
    pub(crate) fn unread(mut self) -> ResponseBody {
        if self.relay.is_some() { ResponseBody::default() } else { self.relayed() }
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
