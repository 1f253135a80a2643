use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, future};

use bytes::Bytes;
use futures::FutureExt;
use http::header::{ACCEPT, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE, UPGRADE};
use http::request::Parts;
use http::{Method, Request, Response};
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
enum Course<K> {
    LookUp {
        key: K,
        conditional: bool,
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
        let Route { inner, cache } = &*self.0;
        let (head, body) = request.into_parts();
        let has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
        ResponseFuture::waiting(match cache.course(&head, has_body) {
            Course::LookUp { key, conditional } => {
                let lookup = cache.responses.probe(key);
                if let Some(response) = lookup.as_ref().and_then(|lookup| cache.hit(&head, lookup, conditional)) {
                    return ResponseFuture::ready(response);
                }
                look_up(Fetch(self.0.clone(), PhantomData), head, lookup, conditional).boxed()
            }
            Course::Bypass => {
                let (cache, reply) = (cache.clone(), inner.send(Request::from_parts(head, body)));
                async move { cache.responses.pass(reply.await?, Label::Bypass) }.boxed()
            }
            Course::Write => {
                let reply = inner.send(Request::from_parts(head.clone(), body));
                write::write(cache.clone(), head, reply).boxed()
            }
            Course::Refuse => future::ready(Err(Error::timeout())).boxed(),
        })
    }
}

/// The long way round, for all but a plain local hit. `probed` is what the key alone found.
async fn look_up<S: HttpService<B>, K: Key, B: Default + 'static>(
    fetch: Fetch<S, K, B>,
    head: Parts,
    probed: Option<Lookup>,
    conditional: bool,
) -> Reply {
    let cache = &fetch.0.cache;
    let Some(key) = cache.key_of(&head) else { return cache.responses.pass(fetch.send(head).await?, Label::Bypass) };
    let exchange = Exchange::new(key, cache.question(head), fetch.clone());
    let (head, lookup) = (&exchange.question.head, probed.unwrap_or_else(|| cache.responses.start(exchange.clone())));
    if let Some(response) = cache.hit(head, &lookup, conditional) {
        return Ok(response);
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
    fn course(&self, head: &Parts, has_body: bool) -> Course<K> {
        if head.method != Method::GET && head.method != Method::HEAD {
            return if head.method.is_safe() || head.method == Method::CONNECT {
                Course::Bypass
            } else {
                Course::Write
            };
        }
        let (mut conditional, mut ranged) = (false, false);
        for (name, value) in &head.headers {
            match *name {
                // A server is free to ignore `h2c`, which some clients offer with every request.
                UPGRADE if value != "h2c" => return Course::Bypass,
                ACCEPT if value == "text/event-stream" => return Course::Bypass,
                IF_MATCH | IF_UNMODIFIED_SINCE => return Course::Bypass,
                IF_NONE_MATCH | IF_MODIFIED_SINCE => conditional = true,
                RANGE => (conditional, ranged) = (true, true),
                _ if self.policy.is_bypassed_by(name) => return Course::Bypass,
                _ => {}
            }
        }
        let Some(key) = self.key_of(head).filter(|_| !has_body) else { return Course::Bypass };
        let held = || self.responses.keyspace.peek(&key);
        if self.policy.rfc_9111 {
            let asked = Directives::of(&head.headers);
            let question = || self.question(head.clone());
            let serves = |stored: Cached<StoredResponse>| {
                stored.terms.lifetime.is_none_or(|lifetime| StoredResponse::age(&stored) < lifetime)
                    && stored.answers(&question())
                    && self.policy.accepts(&head.headers, &stored)
            };
            if asked.only_if_cached && !held().is_some_and(serves) {
                return Course::Refuse;
            } else if asked.no_store || asked.no_cache {
                return Course::Bypass;
            }
        }
        // Part of a resource is not worth fetching all of it, which may be too large to store.
        if ranged && held().is_none() { Course::Bypass } else { Course::LookUp { key, conditional } }
    }

    fn question(&self, head: Parts) -> Question {
        Question { scope: Bytes::copy_from_slice(self.scope_of(&head)), head }
    }

    #[inline]
    fn hit(&self, head: &Parts, lookup: &Lookup, conditional: bool) -> Option<Response<ResponseBody>> {
        let stored = lookup.hit(head, self.scope_of(head))?;
        self.policy.accepts(&head.headers, stored).then(|| self.reuse(head, stored, conditional))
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
