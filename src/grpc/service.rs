use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, Method, Request, Response};
use http_body_util::Full;
use tonic::body::Body;
use tower::{BoxError, Service};

use super::GrpcKey;
use super::fetch::Fetch;
use super::key::digest_metadata;
use super::layer::Cache;
use super::message::{PREFIX_SIZE, only_message};
use crate::cached::Outcome;
use crate::call::caught;
use crate::http::origin::Reply;
use crate::http::sharing::reading::Reading;
use crate::http::sharing::{Found, Label, Question, Scope};
use crate::http::{HttpService, ResponseBody, ResponseFuture, StoredResponse, fields};
use crate::{Error, Key};

/// The service of [`GrpcCacheLayer`](super::GrpcCacheLayer).
pub struct GrpcCache<S, K = GrpcKey>(pub(super) Arc<Route<S, K>>);

pub(super) struct Route<S, K> {
    pub(super) inner: S,
    pub(super) cache: Arc<Cache<K>>,
}

impl<S, K, B> Service<Request<B>> for GrpcCache<S, K>
where
    S: HttpService<Body>,
    K: Key,
    B: http_body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody>;
    type Error = Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        let (head, body) = request.into_parts();
        let route = self.0.clone();
        ResponseFuture::waiting(match route.cache.covers(&head) {
            true => route.look_up(head, ResponseBody::passing(body)).boxed(),
            false => route.bypass(head, Body::new(body)).boxed(),
        })
    }
}

impl<S: HttpService<Body>, K: Key> Route<S, K> {
    async fn bypass(self: Arc<Self>, head: Parts, body: Body) -> Reply {
        self.cache.responses.pass(self.inner.send(Request::from_parts(head, body)).await?, Label::Bypass)
    }

    async fn look_up(self: Arc<Self>, head: Parts, body: ResponseBody) -> Reply {
        let (responses, limit) = (&self.cache.responses, self.cache.max_request_size.saturating_add(PREFIX_SIZE));
        let mut reading = Reading::new(body);
        if !reading.ends_within(limit, responses.stream_wait, |_| {}).await {
            return self.bypass(head, Body::new(reading.unread())).boxed().await;
        }
        let (framed, _) = reading.take();
        let Some((key, scope)) = self.cache.identify(&head, &framed) else {
            return self.bypass(head, Body::new(Full::new(framed))).boxed().await;
        };
        match responses.probe(key.clone()) {
            Some(Ok(stored)) if StoredResponse::is_hit(&stored, &head, &scope) => {
                Ok(responses.reuse(stored).response())
            }
            probed => {
                let fetch = Arc::new(Fetch { route: self, question: Question { head, scope }, framed });
                // Boxed, so that a hit's future stays small.
                Self::find(key, fetch, probed).boxed().await
            }
        }
    }

    /// The long way round, for all but a plain local hit. `probed` is what the key alone found.
    async fn find(key: K, fetch: Arc<Fetch<S, K>>, probed: Option<Outcome<StoredResponse>>) -> Reply {
        let responses = &fetch.route.cache.responses;
        match responses.find(key, fetch.clone(), probed).await? {
            Found::Shared(stored) => Ok(responses.reuse(stored).response()),
            Found::Own(response, label) => responses.pass(response, label),
            Found::Nothing => responses.pass(fetch.send(fetch.question.head.clone()).await?, Label::Unshared),
        }
    }
}

impl<K> Cache<K> {
    fn covers(&self, head: &Parts) -> bool {
        let is_unkeyed =
            |name: &HeaderName| self.responses.credentials.contains(name.as_str()) && !self.metadata.contains(name);
        head.method == Method::POST
            && self.methods.contains(head.uri.path())
            && fields::starts_with(&head.headers, CONTENT_TYPE, "application/grpc")
            && !head.headers.keys().any(is_unkeyed)
    }

    /// The key and scope of a call whose body is exactly one message.
    fn identify(&self, head: &Parts, framed: &[u8]) -> Option<(K, Scope)> {
        let field = |name| head.headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let flag = *framed.first()?;
        let encoding = if flag == 0 { b"" } else { field("grpc-encoding") };
        let message = only_message(framed, encoding, self.max_request_size)?;
        let metadata = digest_metadata(&head.headers, &self.metadata);
        let key = caught(|| (self.key)(head, &message, metadata.as_ref())).ok()??;

        // Neither a path nor a header can hold a line feed.
        let metadata = metadata.as_ref().map_or(&[][..], |digest| digest);
        let target = [head.uri.path().as_bytes(), field("content-type"), &[flag], encoding, metadata].join(&b'\n');
        Some((key, Scope { target: target.into(), forwarding: Bytes::new() }))
    }
}

impl<S, K> Clone for GrpcCache<S, K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: fmt::Debug, K> fmt::Debug for GrpcCache<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcCache").field("inner", &self.0.inner).finish_non_exhaustive()
    }
}
