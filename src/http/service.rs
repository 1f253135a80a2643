use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, future};

use futures::FutureExt;
use http::header::{ACCEPT, HOST, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response};
use http_body::Body;
use tower::Service;

use super::conditional;
use super::directives::Directives;
use super::fetch::Fetch;
use super::layer::Cache;
use super::origin::Reply;
use super::sharing::{Exchange, Found, Label, Lookup, Question, StoredResponse};
use super::{HttpService, ResponseBody, ResponseFuture, UriKey, write};
use crate::{Cached, Error, Key};

/// The service of [`HttpCacheLayer`](super::HttpCacheLayer).
pub struct HttpCache<S, K = UriKey>(pub(super) Arc<Route<S, K>>);

pub(super) struct Route<S, K> {
    pub(super) inner: S,
    pub(super) cache: Arc<Cache<K>>,
}

/// What becomes of a request.
enum Course<'a> {
    LookUp {
        conditional: bool,
        /// Its `Host` line. A request with several is never looked up.
        host: Option<&'a HeaderValue>,
    },
    Bypass,
    Write,
    /// It wants a stored response or none, and there is none.
    Refuse,
}

impl<S, K, B> Service<Request<B>> for HttpCache<S, K>
where
    S: HttpService<B>,
    K: Key,
    B: Body + Default + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = Error;
    type Future = ResponseFuture;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        let cache = &self.0.cache;
        let (head, body) = request.into_parts();
        let has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
        let course = cache.course(&head, has_body);
        let Course::LookUp { conditional, host } = course else {
            return match course {
                Course::Write => self.write(head, body),
                Course::Refuse => ResponseFuture::waiting(future::ready(Err(Error::timeout())).boxed()),
                _ => self.bypass(head, body),
            };
        };
        let Some((key, scope)) = cache.guess(&head, host) else { return self.look_up::<B>(head, None, conditional) };
        let lookup = cache.responses.probe(key);
        match lookup.as_ref().and_then(|lookup| cache.hit(&head, scope, lookup)) {
            Some(stored) => ResponseFuture::ready(cache.reuse(&head, stored, conditional)),
            None => self.look_up::<B>(head, lookup, conditional),
        }
    }
}

// Out of line, so that a hit does not pay for their stack and their copies.
impl<S, K: Key> HttpCache<S, K> {
    #[inline(never)]
    fn bypass<B>(&self, head: Parts, body: B) -> ResponseFuture
    where
        S: HttpService<B>,
    {
        let (cache, reply) = (self.0.cache.clone(), self.0.inner.send(Request::from_parts(head, body)));
        ResponseFuture::waiting(async move { cache.responses.pass(reply.await?, Label::Bypass) }.boxed())
    }

    #[inline(never)]
    fn write<B>(&self, head: Parts, body: B) -> ResponseFuture
    where
        S: HttpService<B>,
    {
        let reply = self.0.inner.send(Request::from_parts(head.clone(), body));
        ResponseFuture::waiting(write::write(self.0.cache.clone(), head, reply).boxed())
    }

    #[inline(never)]
    fn look_up<B: Default + 'static>(&self, head: Parts, probed: Option<Lookup>, conditional: bool) -> ResponseFuture
    where
        S: HttpService<B>,
    {
        ResponseFuture::waiting(look_up(Fetch(self.0.clone(), PhantomData), head, probed, conditional).boxed())
    }
}

/// The long way round, for all but a plain local hit. `probed` is what the guessed key found.
async fn look_up<S: HttpService<B>, K: Key, B: Default + 'static>(
    fetch: Fetch<S, K, B>,
    head: Parts,
    probed: Option<Lookup>,
    conditional: bool,
) -> Reply {
    let cache = &fetch.0.cache;
    let Some(key) = cache.key_of(&head) else { return cache.responses.pass(fetch.send(head).await?, Label::Bypass) };
    let probed = probed.filter(|_| cache.guess(&head, head.headers.get(HOST)).is_some_and(|(guess, _)| guess == key));
    let exchange = Exchange::new(key, cache.question(head), fetch.clone());
    let (head, lookup) = (&exchange.question.head, probed.unwrap_or_else(|| cache.responses.start(exchange.clone())));
    if let Some(stored) = cache.hit(head, &exchange.question.scope, &lookup) {
        return Ok(cache.reuse(head, stored, conditional));
    }
    // Boxed, so that a hit's future stays small.
    match cache.responses.find(&exchange, lookup).boxed().await? {
        Found::Shared(stored) if cache.policy.accepts(&head.headers, &stored) => {
            return Ok(cache.reuse(head, &stored, conditional));
        }
        Found::Own(mut response, label) => {
            conditional::narrow(&head.headers, &mut response, None);
            return cache.responses.pass(response, label);
        }
        _ => {}
    }
    cache.responses.pass(fetch.send(head.clone()).await?, Label::Unshared)
}

impl<K: Key> Cache<K> {
    #[inline]
    fn course<'a>(&self, head: &'a Parts, has_body: bool) -> Course<'a> {
        if head.method != Method::GET && head.method != Method::HEAD {
            return if head.method.is_safe() || head.method == Method::CONNECT {
                Course::Bypass
            } else {
                Course::Write
            };
        }
        let (mut conditional, mut ranged, mut host) = (false, false, None);
        for (name, value) in &head.headers {
            match *name {
                HOST if host.replace(value).is_some() => return Course::Bypass,
                // A server is free to ignore `h2c`, which some clients offer with every request.
                UPGRADE if value != "h2c" => return Course::Bypass,
                ACCEPT if value.as_bytes().eq_ignore_ascii_case(b"text/event-stream") => return Course::Bypass,
                IF_MATCH | IF_UNMODIFIED_SINCE => return Course::Bypass,
                IF_NONE_MATCH | IF_MODIFIED_SINCE => conditional = true,
                RANGE => (conditional, ranged) = (true, true),
                _ if self.policy.is_bypassed_by(name) => return Course::Bypass,
                _ => {}
            }
        }
        if has_body {
            return Course::Bypass;
        }
        let detour = if ranged || self.policy.rfc_9111 { self.detour(head, ranged) } else { None };
        detour.unwrap_or(Course::LookUp { conditional, host })
    }

    /// The course of a request whose range or `Cache-Control` rules out a look-up.
    #[inline(never)]
    fn detour(&self, head: &Parts, ranged: bool) -> Option<Course<'static>> {
        let held = || self.responses.keyspace.peek(&self.key_of(head)?);
        if self.policy.rfc_9111 {
            let asked = Directives::of(&head.headers);
            let question = || self.question(head.clone());
            let serves = |stored: Cached<StoredResponse>| {
                stored.terms.lifetime.is_none_or(|lifetime| StoredResponse::age(&stored) < lifetime)
                    && stored.answers(&question())
                    && self.policy.accepts(&head.headers, &stored)
            };
            if asked.only_if_cached && !held().is_some_and(serves) {
                return Some(Course::Refuse);
            } else if asked.no_store || asked.no_cache {
                return Some(Course::Bypass);
            }
        }
        // Part of a resource is not worth fetching all of it, which may be too large to store.
        (ranged && held().is_none()).then_some(Course::Bypass)
    }

    fn question(&self, head: Parts) -> Question {
        Question { scope: self.scope_of(&head), head }
    }

    #[inline]
    fn hit<'a>(&self, head: &Parts, scope: &[u8], lookup: &'a Lookup) -> Option<&'a Cached<StoredResponse>> {
        lookup.hit(head, scope).filter(|stored| self.policy.accepts(&head.headers, stored))
    }

    #[inline]
    fn reuse(&self, head: &Parts, stored: &Cached<StoredResponse>, conditional: bool) -> Response<ResponseBody> {
        let mut response = self.responses.reuse(stored);
        let is_head = head.method == Method::HEAD;
        if is_head {
            *response.body_mut() = ResponseBody::default();
        }
        if conditional {
            conditional::narrow(&head.headers, &mut response, (!is_head).then(|| stored.body()));
        }
        response
    }
}

impl<S, K> Clone for HttpCache<S, K> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: fmt::Debug, K> fmt::Debug for HttpCache<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpCache").field("inner", &self.0.inner).finish_non_exhaustive()
    }
}
