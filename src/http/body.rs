//! The body of every answer from the adapters.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tower::BoxError;

/// A stored body, which shares its bytes with the cache, or the origin's own, passing through.
pub struct ResponseBody(Kind);

enum Kind {
    Whole { data: Bytes, trailers: Option<Box<HeaderMap>> },
    Passing(UnsyncBoxBody<Bytes, BoxError>),
}

impl ResponseBody {
    #[inline]
    pub(crate) fn whole(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self(Kind::Whole { data, trailers: trailers.map(Box::new) })
    }

    pub(crate) fn passing(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self(Kind::Passing(body.map_err(Into::into).boxed_unsync()))
    }

    pub(crate) fn failing(error: BoxError) -> Self {
        Self::passing(StreamBody::new(stream::iter([Err::<Frame<Bytes>, _>(error)])))
    }

    /// One body after another.
    pub(crate) fn joined(pieces: impl Stream<Item = Self> + Send + 'static) -> Self {
        Self::passing(StreamBody::new(pieces.flat_map(BodyStream::new)))
    }
}

impl Default for ResponseBody {
    fn default() -> Self {
        Self::whole(Bytes::new(), None)
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.get_mut().0 {
            Kind::Whole { data, .. } if !data.is_empty() => Poll::Ready(Some(Ok(Frame::data(mem::take(data))))),
            Kind::Whole { trailers, .. } => Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))),
            Kind::Passing(body) => Pin::new(body).poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole { data, trailers } => data.is_empty() && trailers.is_none(),
            Kind::Passing(body) => body.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole { data, trailers: None } => SizeHint::with_exact(data.len() as u64),
            // HTTP/1 has room for trailers only after a body of unstated length.
            Kind::Whole { .. } => SizeHint::new(),
            Kind::Passing(body) => body.size_hint(),
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
