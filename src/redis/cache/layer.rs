use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_layer::Layer;

use super::RedisCache;
use super::tier::{Settings, Tier};
use crate::freshness::{Freshness, freshness_setters};
use crate::redis::format::Packer;
use crate::redis::invalidation::Link;
use crate::redis::{Codec, MessagePack, RedisStore};
use crate::{Key, Keyspace};

/// A read-through cache in Redis, whose lease gives a fleet one load. See the [module](crate::redis) for an example.
///
/// Its clones, and all services made from them, share their loads and counts. Changing a setting starts afresh.
pub struct RedisCacheLayer<K, V> {
    keyspace: Keyspace<K, V>,
    link: Arc<Link>,
    settings: Settings<K, V>,
    tier: Arc<OnceLock<Arc<Tier<K, V>>>>,
}

/// What a [`RedisCacheLayer`] has done so far. [`RedisStore::stats`] has the errors and the invalidations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RedisCacheStats {
    /// Reads that Redis answered at the first look, with a value or an absence.
    pub hits: u64,
    /// Reads that waited for a load, here or on another instance.
    pub misses: u64,
    /// Answers, to hits or to misses, that were marked stale.
    pub stale: u64,
    /// Misses that shared another's wait in this process.
    pub merged: u64,
    /// Calls to the service beneath that held the key's lease.
    pub leased_loads: u64,
    /// Calls to the service beneath without a lease, whose results were not stored.
    pub unleased_loads: u64,
    /// Leases of others that were waited for.
    pub lease_waits: u64,
    /// Reloads that found the stored bytes still right, and sent only new deadlines.
    pub unchanged: u64,
    /// Looks that found damaged bytes, another schema version or another type. They count as finding nothing.
    pub undecodable: u64,
    /// Keys and values that were served and not stored, because they were too large or would not come back the same.
    pub unstorable: u64,
}

impl<K: Key + Serialize + DeserializeOwned, V: Send + Sync + 'static> RedisCacheLayer<K, V> {
    /// Makes a cache whose values are fresh for at most `ttl`, and [joins](RedisStore::join) the
    /// keyspace to `store`. With a `ttl` of zero it stores nothing.
    pub fn new(keyspace: &Keyspace<K, V>, store: &RedisStore, ttl: Duration) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        Self::with_codec(keyspace, store, ttl, MessagePack)
    }

    /// Like [`new`](Self::new), with another [`Codec`] than [`MessagePack`].
    pub fn with_codec(keyspace: &Keyspace<K, V>, store: &RedisStore, ttl: Duration, codec: impl Codec<V>) -> Self {
        let settings = Settings {
            freshness: Freshness::new(ttl),
            lease: Duration::from_secs(2),
            packer: Packer { codec: Arc::new(codec), schema: 0, compress_above: 4 << 10, max_size: 16 << 20 },
            name_key: |names, key| names.name(key),
        };
        Self { keyspace: keyspace.clone(), link: Link::of(keyspace, store.hub()), settings, tier: Arc::default() }
    }
}

impl<K: Key, V: Send + Sync + 'static> RedisCacheLayer<K, V> {
    /// How long the others wait for a loading instance that has gone silent. A live one renews its
    /// lease, however long the load takes. Default 2 s.
    ///
    /// # Panics
    /// Unless `duration` is from 10 ms to an hour.
    #[must_use]
    #[track_caller]
    pub fn lease(self, duration: Duration) -> Self {
        let accepted = Duration::from_millis(10)..=Duration::from_secs(3600);
        assert!(accepted.contains(&duration), "lease must be from 10 ms to an hour, not {duration:?}");
        self.with(|settings| settings.lease = duration)
    }

    /// Entries of any other version are misses. Raise it when the meaning of the stored bytes
    /// changes, or the codec. Invalidations reach all versions. Default 0.
    #[must_use]
    pub fn schema_version(self, version: u32) -> Self {
        self.with(|settings| settings.packer.schema = version)
    }

    /// Compresses encoded values of more than this many bytes with LZ4, if that saves an eighth.
    /// Default 4 KiB; `usize::MAX` is off.
    #[must_use]
    pub fn compress_above(self, bytes: usize) -> Self {
        self.with(|settings| settings.packer.compress_above = bytes)
    }

    /// A value that encodes to more than this many bytes is served and not stored, and an entry that
    /// would decompress to more is a miss. Default 16 MiB.
    ///
    /// # Panics
    /// Unless `bytes` is from 1 to 256 MiB.
    #[must_use]
    #[track_caller]
    pub fn max_value_size(self, bytes: usize) -> Self {
        assert!((1..=256 << 20).contains(&bytes), "max_value_size must be from 1 byte to 256 MiB, not {bytes}");
        self.with(|settings| settings.packer.max_size = bytes)
    }

    freshness_setters!();

    /// A snapshot of the counts.
    pub fn stats(&self) -> RedisCacheStats {
        self.tier().stats()
    }

    fn with_freshness(self, change: impl FnOnce(&mut Freshness)) -> Self {
        self.with(|settings| change(&mut settings.freshness))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings<K, V>)) -> Self {
        change(&mut self.settings);
        Self { tier: Arc::default(), ..self }
    }

    fn tier(&self) -> &Arc<Tier<K, V>> {
        self.tier.get_or_init(|| Tier::new(&self.keyspace, self.link.clone(), self.settings.clone()))
    }
}

impl<S, K: Key, V: Send + Sync + 'static> Layer<S> for RedisCacheLayer<K, V> {
    type Service = RedisCache<S, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        RedisCache { inner, tier: self.tier().clone() }
    }
}

impl<K, V> Clone for RedisCacheLayer<K, V> {
    fn clone(&self) -> Self {
        let Self { keyspace, link, settings, tier } = self;
        Self { keyspace: keyspace.clone(), link: link.clone(), settings: settings.clone(), tier: tier.clone() }
    }
}

impl<K, V> fmt::Debug for RedisCacheLayer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCacheLayer")
            .field("keyspace", &self.keyspace)
            .field("freshness", &self.settings.freshness)
            .field("lease", &self.settings.lease)
            .field("schema_version", &self.settings.packer.schema)
            .finish_non_exhaustive()
    }
}
