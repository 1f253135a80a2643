use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body_util::Full;
use tonic::body::Body;
use tower::{BoxError, Service};

use super::GrpcKey;
use super::fetch::Fetch;
use super::key::digest_metadata;
use super::layer::{Cache, Unary};
use crate::call::caught;
use crate::http::origin::Reply;
use crate::http::sharing::{Exchange, Found, Label, Lookup, Question, Reading};
use crate::http::{HttpService, ResponseBody, ResponseFuture, fields};
use crate::{Error, Key};

/// A flag for compression and a 32-bit length come before each message.
const PREFIX_SIZE: usize = 5;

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
        let framed = match Reading::to_end(body, self.cache.max_request_size.saturating_add(PREFIX_SIZE)).await {
            Ok(framed) => framed,
            Err(body) => return self.bypass(head, Body::new(body)).boxed().await,
        };
        let Some((key, scope)) = self.cache.identify(&head, &framed) else {
            return self.bypass(head, Body::new(Full::new(framed))).boxed().await;
        };
        let probed = self.cache.responses.probe(key.clone());
        if let Some(stored) = probed.as_ref().and_then(|lookup| lookup.hit(&head, &scope)) {
            return Ok(self.cache.responses.reuse(stored));
        }
        // Boxed, so that a hit's future stays small.
        self.find(key, Question { head, scope }, framed, probed).boxed().await
    }

    /// The long way round, for all but a plain local hit. `probed` is what the key alone found.
    async fn find(self: Arc<Self>, key: K, question: Question, framed: Bytes, probed: Option<Lookup>) -> Reply {
        let responses = &self.cache.responses;
        let exchange = Exchange::new(key, question, Fetch { route: self.clone(), framed });
        let lookup = probed.unwrap_or_else(|| responses.start(exchange.clone()));
        if let Some(stored) = lookup.hit(&exchange.question.head, &exchange.question.scope) {
            return Ok(responses.reuse(stored));
        }
        match responses.find(&exchange, lookup).await? {
            Found::Shared(stored) => Ok(responses.reuse(&stored)),
            Found::Own(response, label) => responses.pass(response, label),
            Found::Nothing => {
                responses.pass(exchange.loader.send(exchange.question.head.clone()).await?, Label::Unshared)
            }
        }
    }
}

impl<K> Cache<K> {
    fn covers(&self, head: &Parts) -> bool {
        let is_unkeyed = |name| self.credentials.contains(name) && !self.metadata.contains(name);
        head.method == Method::POST
            && self.methods.contains(head.uri.path())
            && fields::starts_with(&head.headers, CONTENT_TYPE, "application/grpc")
            && !head.headers.keys().any(is_unkeyed)
    }

    /// The key and scope of a call whose body is exactly one message.
    fn identify(&self, head: &Parts, framed: &[u8]) -> Option<(K, Bytes)> {
        let (&[flag @ (0 | 1), ref length @ ..], message) = framed.split_first_chunk::<PREFIX_SIZE>()? else {
            return None;
        };
        if u32::from_be_bytes(*length) as usize != message.len() {
            return None;
        }
        let metadata = digest_metadata(&head.headers, &self.metadata);
        let call = Unary { head, message, compressed: flag == 1, metadata };
        let key = caught(|| (self.key)(&call)).ok()??;

        // Neither a path nor a header can hold a line feed.
        let field = |name| head.headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let encoding = if call.compressed { field("grpc-encoding") } else { b"" };
        let metadata = metadata.as_ref().map_or(&[][..], |digest| digest);
        let scope = [head.uri.path().as_bytes(), field("content-type"), &[flag], encoding, metadata].join(&b'\n');
        Some((key, scope.into()))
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
