use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::IntoConnectionInfo;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StoreError;
use super::client::{self, Deployment, Sentinels, server, servers};
use super::invalidation::{self, Hub, Link};
use crate::breaker::CircuitState;
use crate::{Error, Key, Keyspace};

/// A Redis deployment: a single server, a Sentinel group or a Cluster. See the [module](super) for an example.
///
/// Making one does no I/O, so an application starts while Redis is down. It connects when first
/// used, reconnects, and follows failovers and reshardings by itself. One store serves any number of
/// keyspaces, over one connection to each primary and one for invalidations.
///
/// Its clones share those connections. Changing a setting makes another store.
#[derive(Clone)]
pub struct RedisStore {
    client: client::Settings,
    invalidation: invalidation::Settings,
    hub: Arc<OnceLock<Arc<Hub>>>,
}

/// What a [`RedisStore`] has done so far, and how it stands, over all its keyspaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RedisStoreStats {
    /// Operations sent or attempted, one for each key however they were batched, and failed connection attempts.
    pub commands: u64,
    /// Those that timed out, were refused or lost their connection.
    pub errors: u64,
    /// Operations that were not sent because Redis was known to be failing.
    pub skipped: u64,
    /// Connections to a primary after the first ones.
    pub reconnects: u64,
    /// The breaker of the primary that is worst off. Open also while it is stalled or disconnected.
    pub state: CircuitState,
    /// Invalidations that Redis has not confirmed yet.
    pub unconfirmed_invalidations: u64,
    /// Invalidations published, repeats included.
    pub invalidations_sent: u64,
    /// Other instances' invalidations applied here.
    pub invalidations_received: u64,
    /// Times that a keyspace's local caches were cleared because invalidations may have been missed.
    pub stream_gaps: u64,
    /// Whether every keyspace is known to have heard all that the other instances invalidated.
    pub stream_is_current: bool,
}

impl RedisStore {
    /// A single server, at `redis://[user:password@]host[:port][/database]`, `rediss://…` for TLS, or
    /// `unix:///path`. The host name is resolved anew for each connection.
    ///
    /// # Errors
    /// If `url` is not such a URL.
    pub fn open(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Ok(Self::new(Deployment::Single(server(url.as_ref())?)))
    }

    /// A primary that `sentinels` watch. `primary` is the name that they know it by, or a URL with
    /// that name for its host, which gives the login, the database and TLS.
    ///
    /// ```
    /// # use tower_levee::redis::RedisStore;
    /// let sentinels = ["redis://10.0.0.1:26379", "redis://10.0.0.2:26379"];
    /// let plain = RedisStore::sentinel(sentinels, "shop")?;
    /// let with_login = RedisStore::sentinel(sentinels, "rediss://app:secret@shop/2")?;
    /// # Ok::<_, tower_levee::redis::StoreError>(())
    /// ```
    ///
    /// # Errors
    /// If there is no Sentinel, or a URL is wrong.
    pub fn sentinel(sentinels: impl IntoIterator<Item: AsRef<str>>, primary: &str) -> Result<Self, StoreError> {
        let primary = match primary.trim() {
            url if url.contains("://") => server(url)?,
            name => (name, 0).into_connection_info().map_err(StoreError::new)?,
        };
        Ok(Self::new(Deployment::Sentinel(Sentinels::new(servers(sentinels)?, primary))))
    }

    /// A Cluster, found through any of `nodes`. The first URL gives the login and TLS for the nodes
    /// that are discovered.
    ///
    /// # Errors
    /// If there is no node, or a URL is wrong.
    pub fn cluster(nodes: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, StoreError> {
        Ok(Self::new(Deployment::Cluster(servers(nodes)?)))
    }

    fn new(deployment: Deployment) -> Self {
        let (budget, ramp) = (Duration::from_millis(100), Duration::from_secs(1));
        Self {
            client: client::Settings { deployment, budget, ramp, tls: Arc::default() },
            invalidation: invalidation::Settings {
                prefix: String::new(),
                stream_capacity: 100_000,
                echo: Duration::ZERO,
            },
            hub: Arc::default(),
        }
    }

    /// Starts every key with `prefix` and a colon, for applications that share a server. None by default.
    ///
    /// # Panics
    /// If `prefix` has a brace, which would put every key in one Cluster slot.
    #[must_use]
    #[track_caller]
    pub fn prefix(self, prefix: impl AsRef<str>) -> Self {
        let prefix = prefix.as_ref();
        assert!(!prefix.contains(['{', '}']), "prefix must not contain braces, as {prefix:?} does");
        let colon = if prefix.is_empty() || prefix.ends_with(':') { "" } else { ":" };
        self.with(|store| store.invalidation.prefix = format!("{prefix}{colon}"))
    }

    /// How long one read may wait for Redis, over all its commands, before it goes on without. Default 100 ms.
    ///
    /// # Panics
    /// Unless `budget` is from 5 ms to a minute.
    #[must_use]
    #[track_caller]
    pub fn budget(self, budget: Duration) -> Self {
        let accepted = Duration::from_millis(5)..=Duration::from_secs(60);
        assert!(accepted.contains(&budget), "budget must be from 5 ms to 60 s, not {budget:?}");
        self.with(|store| store.client.budget = budget)
    }

    /// After an outage, the share of reads that use Redis grows to all of them over this time.
    /// Refreshes use it from the start. Default 1 s; zero is off.
    #[must_use]
    pub fn ramp(self, ramp: Duration) -> Self {
        self.with(|store| store.client.ramp = ramp)
    }

    /// Repeats each invalidation after `delay`, for origins that read a database replica which lags
    /// by less than that. Off by default.
    #[must_use]
    pub fn invalidate_again_after(self, delay: Duration) -> Self {
        self.with(|store| store.invalidation.echo = delay)
    }

    /// About how many invalidations Redis keeps for each keyspace. An instance that misses more
    /// clears its local caches. Default 100,000.
    ///
    /// # Panics
    /// If `events` is zero.
    #[must_use]
    #[track_caller]
    pub fn stream_capacity(self, events: u32) -> Self {
        assert!(events > 0, "stream_capacity must be at least 1");
        self.with(|store| store.invalidation.stream_capacity = events.into())
    }

    /// Trusts these PEM certificates for `rediss://`, in place of the system's.
    ///
    /// # Errors
    /// If `pem` holds no certificate.
    pub fn tls_roots(self, pem: impl AsRef<[u8]>) -> Result<Self, StoreError> {
        let tls = self.client.tls.with_roots(pem.as_ref())?;
        Ok(self.with(|store| store.client.tls = Arc::new(tls)))
    }

    /// Presents this PEM certificate chain and private key to servers that ask for one.
    ///
    /// # Errors
    /// If either does not parse, or they do not match.
    pub fn tls_identity(self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, StoreError> {
        let tls = self.client.tls.with_identity(chain.as_ref(), key.as_ref())?;
        Ok(self.with(|store| store.client.tls = Arc::new(tls)))
    }

    /// Connects `keyspace` to the other instances, for as long as it lives: its invalidations reach
    /// Redis and them, and theirs reach it.
    ///
    /// [`RedisCacheLayer`](super::RedisCacheLayer) does this itself. Call it in a worker that only
    /// writes, or in a fleet that has only local caches.
    pub fn join<K, V>(&self, keyspace: &Keyspace<K, V>)
    where
        K: Key + Serialize + DeserializeOwned,
        V: Send + Sync + 'static,
    {
        Link::of(keyspace, self.hub());
    }

    /// Asks every primary for an answer, for a start-up check or a health page.
    ///
    /// # Errors
    /// With the cause: a refused connection, a wrong password, an untrusted certificate.
    pub async fn ping(&self) -> Result<(), StoreError> {
        self.hub().client.ping().await
    }

    /// Waits until Redis has confirmed every invalidation, second ones included. Call it at
    /// shutdown: an unconfirmed invalidation dies with its process.
    ///
    /// # Errors
    /// [`Unconfirmed`](crate::ErrorKind::Unconfirmed) if some remain after `timeout`.
    pub async fn flush_invalidations(&self, timeout: Duration) -> Result<(), Error> {
        tokio::time::timeout(timeout, self.hub().flush()).await.map_err(|_| {
            let unconfirmed = self.stats().unconfirmed_invalidations;
            Error::unconfirmed(format!("the outbox is not empty after {timeout:?}; {unconfirmed} await an answer"))
        })
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> RedisStoreStats {
        let (client, channels) = (&self.hub().client, self.hub().channels());
        RedisStoreStats {
            commands: client.context.commands.get(),
            errors: client.context.errors.get(),
            skipped: client.context.skipped.get(),
            reconnects: client.context.reconnects.get(),
            state: client.state(),
            unconfirmed_invalidations: channels.iter().map(|channel| channel.unconfirmed() as u64).sum(),
            invalidations_sent: channels.iter().map(|channel| channel.sent.get()).sum(),
            invalidations_received: channels.iter().map(|channel| channel.received.get()).sum(),
            stream_gaps: channels.iter().map(|channel| channel.gaps.get()).sum(),
            stream_is_current: channels.iter().all(|channel| channel.is_current()),
        }
    }

    pub(super) fn hub(&self) -> &Arc<Hub> {
        self.hub.get_or_init(|| Hub::new(self.client.clone(), self.invalidation.clone()))
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        Self { hub: Arc::default(), ..self }
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("server", &self.client.deployment.name())
            .field("prefix", &self.invalidation.prefix)
            .field("budget", &self.client.budget)
            .finish_non_exhaustive()
    }
}
