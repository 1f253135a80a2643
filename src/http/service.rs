use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, future};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tower::Service;

use super::course::Course;
use super::fetch::Fetch;
use super::layer::Cache;
use super::origin::Reply;
use super::sharing::{Found, Label, Question, Reuse, StoredResponse};
use super::{HttpService, ResponseBody, ResponseFuture, UriKey, conditional, write};
use crate::cached::Outcome;
use crate::{Error, Key};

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
        let (course, mut probed) = (cache.course(&head, has_body), None);
        if let Course::LookUp(seen) = course
            && let Some((key, scope)) = cache.guess(&head, seen)
        {
            match cache.responses.probe(key) {
                Some(Ok(stored)) if cache.serves(&head, &scope, &stored) => {
                    let reuse = cache.responses.reuse(stored);
                    return match seen.is_conditional || head.method == Method::HEAD {
                        true => ResponseFuture::waiting(future::ready(Ok(fitted(&head, &reuse))).boxed()),
                        false => ResponseFuture::hit(reuse),
                    };
                }
                other => probed = other,
            }
        }
        ResponseFuture::waiting(match course {
            Course::LookUp(_) => self.look_up::<B>(head, probed),
            Course::Bypass => self.bypass(head, body),
            Course::Write => self.write(head, body),
            Course::Refuse => future::ready(Err(Error::timeout())).boxed(),
        })
    }
}

// Out of line, so that a hit does not pay for their stack and their copies.
impl<S, K: Key> HttpCache<S, K> {
    #[inline(never)]
    fn bypass<B>(&self, head: Parts, body: B) -> BoxFuture<'static, Reply>
    where
        S: HttpService<B>,
    {
        let (cache, reply) = (self.0.cache.clone(), self.0.inner.send(Request::from_parts(head, body)));
        async move { cache.responses.pass(reply.await?, Label::Bypass) }.boxed()
    }

    #[inline(never)]
    fn write<B>(&self, head: Parts, body: B) -> BoxFuture<'static, Reply>
    where
        S: HttpService<B>,
    {
        let reply = self.0.inner.send(Request::from_parts(head.clone(), body));
        write::write(self.0.cache.clone(), head, reply).boxed()
    }

    /// The long way round, for all but a local hit. `probed` is what the guessed key found.
    #[inline(never)]
    fn look_up<B>(&self, head: Parts, probed: Option<Outcome<StoredResponse>>) -> BoxFuture<'static, Reply>
    where
        S: HttpService<B>,
        B: Default + 'static,
    {
        let cache = &self.0.cache;
        let Some(key) = cache.key_of(&head) else { return self.bypass(head, B::default()) };
        let probed = probed.filter(|_| cache.is_guessed(&head, &key));
        let question = Question { scope: cache.scope_of(&head), head };
        find(key, Arc::new(Fetch { route: self.0.clone(), question, body: PhantomData }), probed).boxed()
    }
}

async fn find<S: HttpService<B>, K: Key, B: Default + 'static>(
    key: K,
    fetch: Arc<Fetch<S, K, B>>,
    probed: Option<Outcome<StoredResponse>>,
) -> Reply {
    let (cache, head) = (&fetch.route.cache, &fetch.question.head);
    match cache.responses.find(key, fetch.clone(), probed).await? {
        Found::Shared(stored) if cache.policy.accepts(&head.headers, &stored) => {
            return Ok(fitted(head, &cache.responses.reuse(stored)));
        }
        Found::Own(mut response, label) => {
            conditional::narrow(&head.headers, &mut response, None);
            return cache.responses.pass(response, label);
        }
        _ => {}
    }
    cache.responses.pass(fetch.send(head.clone()).await?, Label::Unshared)
}

/// As much of the response as the request's method, conditions and range ask for.
fn fitted(head: &Parts, reuse: &Reuse) -> Response<ResponseBody> {
    let (mut response, is_head) = (reuse.response(), head.method == Method::HEAD);
    if is_head {
        *response.body_mut() = ResponseBody::default();
    }
    conditional::narrow(&head.headers, &mut response, (!is_head).then(|| reuse.stored.body()));
    response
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
