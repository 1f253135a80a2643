use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;
use tower_layer::Layer;

use super::key::MetadataDigest;
use super::service::Route;
use super::{GrpcCache, GrpcKey};
use crate::http::sharing::Responses;
use crate::http::{KeyedLayer, ResponseStats, StoredResponse, fields};
use crate::{Key, Keyspace};

const DEFAULT_MAX_REQUEST_SIZE: usize = 64 * 1024;

/// Puts a keyed stack in front of the unary methods that you list. See the [module](super) for an
/// example and the rules.
///
/// Its clones, and all services made from them, share that one stack.
#[derive(Clone)]
pub struct GrpcCacheLayer<K = GrpcKey>(Arc<Cache<K>>);

/// From a call's head, its encoded message and its declared metadata.
type KeyFn<K> = Arc<dyn Fn(&Parts, &[u8], Option<&MetadataDigest>) -> Option<K> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Cache<K> {
    pub(super) responses: Responses<K>,
    pub(super) key: KeyFn<K>,
    pub(super) methods: HashSet<String, foldhash::fast::RandomState>,
    pub(super) metadata: Vec<HeaderName>,
    pub(super) max_request_size: usize,
}

impl GrpcCacheLayer {
    /// Keys each call by its method, its message and the [declared metadata](Self::key_metadata).
    /// `keyed` is any stack of layers built from `keyspace`, and `methods` are paths such as `/shop.Shop/GetItem`.
    ///
    /// # Panics
    /// If there is no method, or one is not of the form `/service/method`.
    #[track_caller]
    pub fn new(
        keyspace: &Keyspace<GrpcKey, StoredResponse>,
        keyed: impl KeyedLayer<GrpcKey>,
        methods: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let key: KeyFn<_> =
            Arc::new(|head, message, metadata| Some(GrpcKey::with_metadata(head.uri.path(), message, metadata)));
        Self::build(Responses::new(keyspace, keyed), methods, key)
    }
}

impl<K: Key> GrpcCacheLayer<K> {
    /// Keys each call by what `key` makes of its head and its encoded message. With `None`, the call
    /// bypasses the cache.
    ///
    /// Calls that differ in method or in declared metadata never share a response, but a key's
    /// invalidation ends them all.
    ///
    /// # Panics
    /// As [`new`](Self::new) does.
    #[track_caller]
    pub fn with_key(
        keyspace: &Keyspace<K, StoredResponse>,
        keyed: impl KeyedLayer<K>,
        methods: impl IntoIterator<Item: Into<String>>,
        key: impl Fn(&Parts, &[u8]) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self::build(Responses::new(keyspace, keyed), methods, Arc::new(move |head, message, _| key(head, message)))
    }

    #[track_caller]
    fn build(responses: Responses<K>, methods: impl IntoIterator<Item: Into<String>>, key: KeyFn<K>) -> Self {
        let methods: HashSet<String, _> = methods.into_iter().map(Into::into).collect();
        assert!(!methods.is_empty(), "methods must list at least one unary method");
        for method in &methods {
            let names: Vec<_> = method.split('/').map(str::is_empty).collect();
            assert!(
                names == [true, false, false],
                "methods takes paths such as \"/shop.Shop/GetItem\", not {method:?}"
            );
        }
        Self(Arc::new(Cache {
            responses,
            key,
            methods,
            metadata: Vec::new(),
            max_request_size: DEFAULT_MAX_REQUEST_SIZE,
        }))
    }

    /// Declares metadata that the answer depends on: calls that differ in it share nothing. A
    /// credential that is declared no longer bypasses the cache.
    ///
    /// # Panics
    /// If `name` is not a metadata name.
    #[must_use]
    #[track_caller]
    pub fn key_metadata(self, name: &str) -> Self {
        let name = fields::configured_name("key_metadata", name);
        self.with(|cache| cache.metadata.push(name))
    }

    /// Names more metadata that bypasses the cache, beside `authorization`, `cookie`,
    /// `proxy-authorization`, `api-key`, `x-api-key`, `x-access-token` and `x-auth-token`.
    ///
    /// # Panics
    /// If `name` is not a metadata name.
    #[must_use]
    #[track_caller]
    pub fn credential(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).responses.credentials.add(name);
        self
    }

    /// A call with a longer message, compressed or inflated, bypasses the cache. Default 64 KiB.
    #[must_use]
    pub fn max_request_size(self, bytes: usize) -> Self {
        self.with(|cache| cache.max_request_size = bytes)
    }

    /// A longer response passes through, and is neither stored nor shared. Default 1 MiB.
    #[must_use]
    pub fn max_response_size(self, bytes: usize) -> Self {
        self.with(|cache| cache.responses.max_size = bytes)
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

    /// A snapshot of the counts. Calls to methods that are not listed count as bypassed.
    pub fn stats(&self) -> ResponseStats {
        self.0.responses.stats()
    }

    fn with(mut self, change: impl FnOnce(&mut Cache<K>)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl<S, K> Layer<S> for GrpcCacheLayer<K> {
    type Service = GrpcCache<S, K>;

    fn layer(&self, inner: S) -> Self::Service {
        GrpcCache(Arc::new(Route { inner, cache: self.0.clone() }))
    }
}

impl<K> fmt::Debug for GrpcCacheLayer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcCacheLayer")
            .field("keyspace", &self.0.responses.keyspace)
            .field("methods", &self.0.methods)
            .field("metadata", &self.0.metadata)
            .finish_non_exhaustive()
    }
}
