use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use tower_layer::Layer;

use super::course::Seen;
use super::policy::Policy;
use super::service::Route;
use super::sharing::{Responses, Scope};
use super::target::{forwarding, original_uri};
use super::{HttpCache, KeyedLayer, ResponseStats, StoredResponse, UriKey};
use crate::call::caught;
use crate::{Key, Keyspace};

/// Puts a keyed stack in front of an HTTP route. See the [module](super) for an example and the rules.
///
/// Its clones, and all services made from them, share that one stack.
#[derive(Clone)]
pub struct HttpCacheLayer<K = UriKey>(Arc<Cache<K>>);

type KeyFn<K> = Arc<dyn Fn(&Parts) -> Option<K> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Cache<K> {
    pub(super) responses: Responses<K>,
    pub(super) policy: Policy,
    key: KeyFn<K>,
    /// Set when `K` is the default key, which holds the path and can be guessed.
    from_uri_key: Option<fn(UriKey) -> K>,
}

impl HttpCacheLayer {
    /// Keys each request by its host and original URI. `keyed` is any stack of layers built from `keyspace`.
    pub fn new(keyspace: &Keyspace<UriKey, StoredResponse>, keyed: impl KeyedLayer<UriKey>) -> Self {
        Self::with_key(keyspace, keyed, UriKey::of).with(|cache| cache.from_uri_key = Some(|key| key))
    }
}

impl<K: Key> HttpCacheLayer<K> {
    /// Keys each request by what `key` makes of it. With `None`, the request bypasses the cache.
    ///
    /// Requests with one key and one path share a response whatever their host or query, so put in
    /// the key whichever of those matter. Paths never share one, but a key's invalidation ends them all.
    /// `key` sees the URI as the handler does, without the prefix of a nested router.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_levee::http::{HttpCacheLayer, StoredResponse};
    /// use tower_levee::{Keyspace, LocalHotCacheLayer};
    ///
    /// let items = Keyspace::<u64, StoredResponse>::new("items");
    /// let keyed = LocalHotCacheLayer::new(&items, Duration::from_secs(30));
    /// let cache = HttpCacheLayer::with_key(&items, keyed, |request| {
    ///     request.uri.path().strip_prefix("/items/")?.split('/').next()?.parse().ok()
    /// });
    /// items.invalidate(&42); // ends /items/42 and /items/42/reviews
    /// ```
    pub fn with_key(
        keyspace: &Keyspace<K, StoredResponse>,
        keyed: impl KeyedLayer<K>,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Cache {
            responses: Responses::new(keyspace, keyed),
            policy: Policy::default(),
            key: Arc::new(key),
            from_uri_key: None,
        }))
    }

    /// Declares that the route answers everyone alike, so that its responses need not say `public`.
    /// `Set-Cookie`, `private` and `no-store` still keep a response from being shared.
    #[must_use]
    pub fn public(self) -> Self {
        self.with(|cache| cache.policy.public = true)
    }

    /// Makes this a shared cache as RFC 9111 describes it, as for a reverse proxy.
    ///
    /// `max-age`, `Expires` or a guess from `Last-Modified` is then enough to share a response,
    /// cookies no longer bypass, `Authorization` follows §3.5, and a request's own `Cache-Control`
    /// is obeyed. A response that sets a cookie is still never shared.
    #[must_use]
    pub fn rfc_9111(self) -> Self {
        self.with(|cache| cache.policy.rfc_9111 = true)
    }

    /// Names another request header that bypasses the cache, beside `Authorization`, `Cookie`,
    /// `Proxy-Authorization`, `Api-Key`, `X-Api-Key`, `X-Access-Token` and `X-Auth-Token`.
    ///
    /// # Panics
    /// If `name` is not a header name.
    #[must_use]
    #[track_caller]
    pub fn credential(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).responses.credentials.add(name);
        self
    }

    /// Looks up requests with credentials like any others. Use it only where a layer above has
    /// checked them, and the response is the same for every user or the user is in the key.
    #[must_use]
    pub fn allow_credentials(self) -> Self {
        self.with(|cache| cache.policy.allow_credentials = true)
    }

    /// A longer body passes through, and is neither stored nor shared. Default 1 MiB.
    #[must_use]
    pub fn max_body_size(self, bytes: usize) -> Self {
        self.with(|cache| cache.responses.max_size = bytes)
    }

    /// A body of unstated length that has not ended after this long is a stream, and its waiters
    /// send their own requests. Its first caller gets each frame as it comes either way. Default 1 s.
    #[must_use]
    pub fn max_stream_wait(self, wait: Duration) -> Self {
        self.with(|cache| cache.responses.stream_wait = wait)
    }

    /// The memory for every response to a key but the first, which the keyed stack holds. Default 32 MiB.
    ///
    /// # Panics
    /// If `bytes` is zero.
    #[must_use]
    #[track_caller]
    pub fn variant_capacity(mut self, bytes: u64) -> Self {
        Arc::make_mut(&mut self.0).responses.set_variant_capacity(bytes);
        self
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> ResponseStats {
        self.0.responses.stats()
    }

    fn with(mut self, change: impl FnOnce(&mut Cache<K>)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl<K: Key> Cache<K> {
    /// A key function that panics gives no key.
    #[inline]
    pub(super) fn key_of(&self, request: &Parts) -> Option<K> {
        caught(|| (self.key)(request)).ok()?
    }

    /// A key that is good for a look in the local cache, and the request's scope if it finds anything there.
    #[inline]
    pub(super) fn guess<'a>(&self, request: &'a Parts, seen: Seen<'_>) -> Option<(K, Scope<Cow<'a, [u8]>>)> {
        let Some(convert) = self.from_uri_key else {
            let target = original_uri(request).path().as_bytes().into();
            return Some((self.key_of(request)?, Scope { target, forwarding: Cow::Borrowed(&[]) }));
        };
        let forwarding = if seen.is_forwarded { forwarding(&request.headers).into() } else { Cow::Borrowed(&[][..]) };
        Some((convert(UriKey::guess(request, seen.host)?), Scope { target: Cow::Borrowed(&[]), forwarding }))
    }

    /// Whether [`guess`](Self::guess) gave the request's true `key`.
    pub(super) fn is_guessed(&self, request: &Parts, key: &K) -> bool {
        let guess = || UriKey::guess(request, request.headers.get(HOST));
        self.from_uri_key.is_none_or(|convert| guess().map(convert).as_ref() == Some(key))
    }

    pub(super) fn scope_of(&self, request: &Parts) -> Scope {
        match self.from_uri_key {
            Some(_) => Scope { target: UriKey::spelling(request), forwarding: forwarding(&request.headers).into() },
            None => Scope {
                target: Bytes::copy_from_slice(original_uri(request).path().as_bytes()),
                forwarding: Bytes::new(),
            },
        }
    }
}

impl<S, K> Layer<S> for HttpCacheLayer<K> {
    type Service = HttpCache<S, K>;

    fn layer(&self, inner: S) -> Self::Service {
        HttpCache(Arc::new(Route { inner, cache: self.0.clone() }))
    }
}

impl<K> fmt::Debug for HttpCacheLayer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpCacheLayer")
            .field("keyspace", &self.0.responses.keyspace)
            .field("policy", &self.0.policy)
            .finish_non_exhaustive()
    }
}
