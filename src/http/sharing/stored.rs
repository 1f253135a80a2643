//! A response as the keyed layers hold it.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use http::header::AGE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::capture::Captured;
use super::label::{Label, age_value};
use super::selector::Selector;
use super::{Question, Scope, Terms, wire};
use crate::Cached;
use crate::http::{ResponseBody, remove_hop_by_hop};

/// 128 random bits, so that no two loads on any instances have the same.
pub(super) type Generation = [u64; 2];

/// A whole response, and the terms on which it may be reused: the value of an adapter's keyspace.
///
/// It is a serde type, so the keyed stack may hold a Redis cache. Of the request it keeps only the
/// fields named in `Vary`.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredResponse {
    #[serde(with = "wire::status")]
    status: StatusCode,
    /// As a hit sends them, `Age` and `Cache-Status` included, so that a hit adds no field.
    #[serde(with = "wire::headers")]
    headers: HeaderMap,
    body: Bytes,
    #[serde(with = "wire::headers")]
    trailers: HeaderMap,
    pub(crate) terms: Terms,
    pub(super) selector: Selector,
    /// Names this load. The key's other variants are filed under it, and so go when it does.
    /// `None` marks a load whose response was for its leader alone.
    pub(super) generation: Option<Generation>,
    /// The `Age` that it was last sent with, which spares most hits a precise reading of the clock.
    #[serde(skip)]
    pub(super) last_age: AtomicU64,
}

impl StoredResponse {
    /// Roughly the bytes of memory that it takes, for
    /// [`capacity_by_weight`](crate::LocalHotCacheLayer::capacity_by_weight).
    pub fn size(&self) -> usize {
        let field_size = |(name, value): (&HeaderName, &HeaderValue)| {
            size_of::<(HeaderName, HeaderValue)>() + name.as_str().len() + value.len()
        };
        let fields: usize = self.headers.iter().chain(&self.trailers).map(field_size).sum();
        size_of::<Self>() + fields + self.body.len() + self.selector.size()
    }

    pub(super) fn new(captured: &Captured, question: &Question, vary: &[HeaderName], terms: Terms) -> Self {
        let mut received = detached(&captured.head.headers);
        remove_hop_by_hop(&mut received);
        received.remove(AGE);
        // First, where a hit finds it without hashing.
        let mut headers = HeaderMap::from_iter([(AGE, age_value(terms.initial_age.as_secs()))]);
        headers.extend(received);
        Label::Hit.append_to(&mut headers);
        Self {
            status: captured.head.status,
            headers,
            body: captured.data.clone(),
            trailers: captured.trailers.as_ref().map(detached).unwrap_or_default(),
            terms,
            selector: Selector::new(question, vary.iter().map(HeaderName::as_str)),
            generation: Some([0, 1].map(|half| RandomState::new().hash_one(half))),
            last_age: AtomicU64::new(0),
        }
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub(crate) fn body(&self) -> &Bytes {
        &self.body
    }

    #[inline]
    pub(super) fn answers(&self, question: &Question) -> bool {
        self.selector.selects(&question.head, &question.scope)
    }

    /// Whether a request that did not load it may have it. Redis applies its own stale windows and
    /// not the response's, so they are checked here.
    #[inline]
    pub(super) fn is_usable(this: &Cached<Self>) -> bool {
        this.generation.is_some()
            && if this.is_stale() { this.terms.allows_stale(Self::age(this)) } else { this.terms.is_reusable() }
    }

    /// Whether it is all there is to this request's look-up.
    #[inline]
    pub(crate) fn is_hit(this: &Cached<Self>, head: &Parts, scope: &Scope<impl AsRef<[u8]>>) -> bool {
        Self::is_usable(this) && this.selector.selects(head, scope)
    }

    #[inline]
    pub(crate) fn age(this: &Cached<Self>) -> Duration {
        this.terms.initial_age.saturating_add(Cached::age(this))
    }

    /// The response without this cache's label.
    pub(crate) fn as_received(&self) -> Response<ResponseBody> {
        let mut response = self.response();
        Label::remove_from(response.headers_mut());
        response
    }

    #[inline(always)]
    pub(super) fn response(&self) -> Response<ResponseBody> {
        let mut response = Response::new(match self.trailers.is_empty() {
            true => ResponseBody::whole(self.body.clone(), None),
            false => ResponseBody::whole(self.body.clone(), Some(self.trailers.clone())),
        });
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers.clone();
        response
    }
}

/// A copy that keeps no connection's read buffer alive. Its values share one buffer, so a hit
/// touches one reference count for them all.
fn detached(headers: &HeaderMap) -> HeaderMap {
    let mut buffer = Bytes::from(headers.iter().map(|(_, value)| value.as_bytes()).collect::<Vec<_>>().concat());
    let mut copy = |value: &HeaderValue| {
        HeaderValue::from_maybe_shared(buffer.split_to(value.len())).unwrap_or_else(|_| value.clone())
    };
    headers.iter().map(|(name, value)| (name.clone(), copy(value))).collect()
}

impl fmt::Debug for StoredResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredResponse")
            .field("status", &self.status)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
