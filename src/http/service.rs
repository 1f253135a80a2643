use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, future};

use futures::FutureExt;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tower::Service;

use super::course::Course;
use super::fetch::Fetch;
use super::layer::Cache;
use super::origin::Reply;
use super::sharing::{Found, Label, Question, StoredResponse};
use super::{HttpService, ResponseBody, ResponseFuture, UriKey, conditional, write};
use crate::cached::Outcome;
use crate::{Cached, Error, Key};

/// The service of [`HttpCacheLayer`](super::HttpCacheLayer).
pub struct HttpCache<S, K = UriKey>(pub(super) Arc<Route<S, K>>);

pub(super) struct Route<S, K> {
    pub(super) inner: S,
    pub(super) cache: Arc<Cache<K>>,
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
        let seen = match cache.course(&head, has_body) {
            Course::LookUp(seen) => seen,
            Course::Bypass => return self.bypass(head, body),
            Course::Write => return self.write(head, body),
            Course::Refuse => return ResponseFuture::waiting(future::ready(Err(Error::timeout())).boxed()),
        };
        let is_conditional = seen.is_conditional;
        let Some((key, scope)) = cache.guess(&head, seen) else { return self.look_up::<B>(head, None, is_conditional) };
        match cache.responses.probe(key) {
            Some(Ok(stored)) if cache.serves(&head, &scope, &stored) => {
                ResponseFuture::ready(cache.reuse(&head, &stored, is_conditional))
            }
            probed => self.look_up::<B>(head, probed, is_conditional),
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

    /// The long way round, for all but a plain local hit. `probed` is what the guessed key found.
    #[inline(never)]
    fn look_up<B: Default + 'static>(
        &self,
        head: Parts,
        probed: Option<Outcome<StoredResponse>>,
        is_conditional: bool,
    ) -> ResponseFuture
    where
        S: HttpService<B>,
    {
        let cache = &self.0.cache;
        let Some(key) = cache.key_of(&head) else { return self.bypass(head, B::default()) };
        let question = Question { scope: cache.scope_of(&head), head };
        let probed = probed.filter(|_| cache.is_guessed(&question.head, &key));
        let fetch = Arc::new(Fetch { route: self.0.clone(), question, body: PhantomData });
        ResponseFuture::waiting(find(key, fetch, probed, is_conditional).boxed())
    }
}

async fn find<S: HttpService<B>, K: Key, B: Default + 'static>(
    key: K,
    fetch: Arc<Fetch<S, K, B>>,
    probed: Option<Outcome<StoredResponse>>,
    is_conditional: bool,
) -> Reply {
    let (cache, head) = (&fetch.route.cache, &fetch.question.head);
    match cache.responses.find(key, fetch.clone(), probed).await? {
        Found::Shared(stored) if cache.policy.accepts(&head.headers, &stored) => {
            return Ok(cache.reuse(head, &stored, is_conditional));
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
    #[inline(always)]
    fn reuse(&self, head: &Parts, stored: &Cached<StoredResponse>, is_conditional: bool) -> Response<ResponseBody> {
        let mut response = self.responses.reuse(stored);
        let is_head = head.method == Method::HEAD;
        if is_head {
            *response.body_mut() = ResponseBody::default();
        }
        if is_conditional {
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
