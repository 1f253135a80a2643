//! Shortens the life of the values of keys that are not hot.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;
use tower::{BoxError, Service};
use tower_layer::Layer;

use super::detector::Detector;
use super::tally::Id;
use crate::call::Call;
use crate::{Cached, Error, Key};

/// Goes beneath a cache, and limits how long it keeps keys that are not hot. Made by
/// [`store_only_hot`](super::HotKeysLayer::store_only_hot) and [`cold_ttl`](super::HotKeysLayer::cold_ttl).
pub struct ColdKeysLayer<K, V> {
    detector: Arc<Detector<K>>,
    ttl: Duration,
    value: PhantomData<fn() -> V>,
}

impl<K, V> ColdKeysLayer<K, V> {
    pub(super) fn new(detector: Arc<Detector<K>>, ttl: Duration) -> Self {
        Self { detector, ttl, value: PhantomData }
    }
}

impl<S, K, V> Layer<S> for ColdKeysLayer<K, V> {
    type Service = ColdKeys<S, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        ColdKeys { inner, layer: self.clone() }
    }
}

impl<K, V> Clone for ColdKeysLayer<K, V> {
    fn clone(&self) -> Self {
        Self::new(self.detector.clone(), self.ttl)
    }
}

impl<K, V> fmt::Debug for ColdKeysLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColdKeysLayer").field("ttl", &self.ttl).finish_non_exhaustive()
    }
}

/// The service of [`ColdKeysLayer`].
pub struct ColdKeys<S, K, V> {
    inner: S,
    layer: ColdKeysLayer<K, V>,
}

impl<S, Req, K, V> Service<Req> for ColdKeys<S, K, V>
where
    S: Service<Req, Response: Into<Cached<V>>, Error: Into<BoxError> + 'static> + Clone,
    Req: Borrow<K>,
    K: Key,
{
    type Response = Cached<V>;
    type Error = Error;
    type Future = ColdKeysFuture<S, Req, K, V>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let id = self.layer.detector.id(Borrow::<K>::borrow(&request));
        ColdKeysFuture { call: Call::now(&mut self.inner, request), id, layer: self.layer.clone() }
    }
}

impl<S: Clone, K, V> Clone for ColdKeys<S, K, V> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, K, V> fmt::Debug for ColdKeys<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColdKeys").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}

/// The future of [`ColdKeys`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ColdKeysFuture<S: Service<Req>, Req, K, V> {
    #[pin]
    call: Call<S, Req>,
    id: Id,
    layer: ColdKeysLayer<K, V>,
}

impl<S, Req, K: Key, V> Future for ColdKeysFuture<S, Req, K, V>
where
    S: Service<Req, Response: Into<Cached<V>>, Error: Into<BoxError> + 'static>,
{
    type Output = Result<Cached<V>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let value: Cached<V> = ready!(this.call.poll(cx))?.into();
        // Judged at the end, so that the readers who joined this load count.
        Poll::Ready(Ok(match this.layer.ttl {
            _ if this.layer.detector.is_hot(*this.id) => value,
            Duration::ZERO => value.no_store(),
            ttl => value.with_ttl(ttl),
        }))
    }
}

impl<S: Service<Req>, Req, K, V> fmt::Debug for ColdKeysFuture<S, Req, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColdKeysFuture").finish_non_exhaustive()
    }
}
