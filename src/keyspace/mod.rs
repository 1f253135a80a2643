//! A keyspace: one function from key to value, and the one place to invalidate it.

mod invalidation;
mod members;
mod write;

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use self::invalidation::Invalidation;
use self::members::Members;
#[cfg(feature = "redis")]
pub(crate) use self::members::{Confirmation, Fleet};
pub(crate) use self::members::{Forgotten, Tier};
pub use self::write::{Touched, Write};
use crate::flight::Table;
use crate::freshness::Freshness;

const DEFAULT_LOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// What a key must be. Every type with these traits is one.
#[diagnostic::on_unimplemented(note = "a key needs `#[derive(Clone, PartialEq, Eq, Hash)]`, and must own its data")]
pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key for K {}

/// One function from key to value: its name, and the one place to invalidate it.
///
/// Every layer that holds state by key is built from a keyspace, so an invalidation reaches them
/// all, in however many stacks they are. Clones are handles to the same keyspace.
///
/// ```
/// use std::time::Duration;
/// use tower::ServiceBuilder;
/// use tower_levee::testing::Origin;
/// use tower_levee::{Keyspace, Levee, LocalHotCacheLayer};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower_levee::Error> {
/// let prices = Keyspace::<u64, u32>::new("prices");
/// let database = Origin::table([(42, 100)]);
/// let stack = ServiceBuilder::new()
///     .layer(LocalHotCacheLayer::new(&prices, Duration::from_secs(30)))
///     .service(database.clone());
/// let levee = Levee::new(&prices, stack);
/// assert_eq!(*levee.get(42).await?, 100);
///
/// prices.write(42, async move { database.insert(42, 80) }).await;
/// assert_eq!(*levee.get(42).await?, 80);
/// # Ok(()) }
/// ```
pub struct Keyspace<K, V>(Arc<Shared<K, V>>);

struct Shared<K, V> {
    name: String,
    load_timeout_nanos: AtomicU64,
    flights: Table<K, V>,
    members: Members<K>,
    tailor: OnceLock<Tailor<V>>,
}

/// What the caches can tell of a value whose type an integration knows, as it does an HTTP response.
pub(crate) struct Tailor<V> {
    /// A cache's policy as it applies to the value.
    pub(crate) freshness: fn(&V, Freshness) -> Freshness,
    /// Roughly its bytes of memory.
    pub(crate) size: fn(&V) -> usize,
}

impl<K: Key, V: Send + Sync + 'static> Keyspace<K, V> {
    /// Makes a keyspace. Its name labels its metrics and starts its Redis keys.
    ///
    /// # Panics
    /// If `name` is empty.
    #[track_caller]
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        assert!(!name.is_empty(), "a keyspace's name must not be empty");
        let shared = Shared {
            name,
            load_timeout_nanos: 0.into(),
            flights: Table::new(),
            members: Members::new(),
            tailor: OnceLock::new(),
        };
        Self(Arc::new(shared)).load_timeout(DEFAULT_LOAD_TIMEOUT)
    }

    /// How long a load may run before it is dropped and its callers get
    /// [`Timeout`](crate::ErrorKind::Timeout). Default 10 s.
    ///
    /// # Panics
    /// If `timeout` is zero.
    #[must_use]
    #[track_caller]
    pub fn load_timeout(self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "load_timeout must be longer than zero");
        self.0.load_timeout_nanos.store(timeout.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        self
    }

    /// Forgets `key` in every layer, and tells the Bloom guard that it may exist. Call it after the
    /// change has committed, or let [`write`](Self::write) do so.
    ///
    /// It acts when called: no read that starts afterwards gets a value whose load began before.
    /// Awaiting the result only reports whether Redis has it too.
    pub fn invalidate<Q>(&self, key: &Q) -> Invalidation
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let key = key.to_owned();
        // Redis first, or a load that started just now could bring the old value back from there.
        let invalidation = self.0.members.each_fleet(|fleet| fleet.invalidate(&key));
        self.forget(&key);
        invalidation
    }

    /// Invalidates every key. A Bloom guard lets everything through until it has rescanned.
    pub fn clear(&self) -> Invalidation {
        let invalidation = self.0.members.each_fleet(|fleet| fleet.clear());
        self.forget_all();
        invalidation
    }

    /// The in-process part of an invalidation, whichever instance made it.
    pub(crate) fn forget(&self, key: &K) {
        self.announce(key);
        let tiers = self.0.members.tiers();
        drop(self.0.flights.detach(key, || Vec::from_iter(tiers.iter().filter_map(|tier| tier.forget(key)))));
    }

    /// The in-process part of a clear.
    pub(crate) fn forget_all(&self) {
        let tiers = self.0.members.tiers();
        drop(self.0.flights.detach_all(|| Vec::from_iter(tiers.iter().filter_map(|tier| tier.forget_all()))));
    }

    /// What a local cache holds for `key`, fresh or expired. It loads nothing and counts nothing.
    #[cfg(feature = "http")]
    pub(crate) fn peek(&self, key: &K) -> Option<crate::Cached<V>> {
        self.0.members.tiers().iter().find_map(|tier| tier.peek(key)?.downcast().ok()).map(|value| *value)
    }

    /// The first call wins.
    #[cfg(feature = "http")]
    pub(crate) fn set_tailor(&self, tailor: Tailor<V>) {
        self.0.tailor.get_or_init(|| tailor);
    }

    /// A cache's `policy` as it applies to `value`.
    pub(crate) fn freshness_of(&self, value: &V, policy: Freshness) -> Freshness {
        self.0.tailor.get().map_or(policy, |tailor| (tailor.freshness)(value, policy))
    }

    /// The bytes that `value` takes, or zero if that is not known.
    pub(crate) fn size_of(&self, value: &V) -> usize {
        self.0.tailor.get().map_or(0, |tailor| (tailor.size)(value))
    }

    /// Says that `key` may exist.
    pub(crate) fn announce(&self, key: &K) {
        self.0.members.tiers().iter().for_each(|tier| tier.announce(key));
    }
}

impl<K, V> Keyspace<K, V> {
    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_nanos(self.0.load_timeout_nanos.load(Relaxed))
    }

    pub(crate) fn flights(&self) -> &Table<K, V> {
        &self.0.flights
    }

    pub(crate) fn members(&self) -> &Members<K> {
        &self.0.members
    }

    #[cfg(feature = "redis")]
    pub(crate) fn downgrade(&self) -> WeakKeyspace<K, V> {
        WeakKeyspace(Arc::downgrade(&self.0))
    }
}

impl<K, V> Clone for Keyspace<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Keyspace<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").field("name", &self.name()).field("load_timeout", &self.timeout()).finish()
    }
}

/// A handle for background tasks, which must not keep a keyspace alive.
#[cfg(feature = "redis")]
pub(crate) struct WeakKeyspace<K, V>(std::sync::Weak<Shared<K, V>>);

#[cfg(feature = "redis")]
impl<K, V> WeakKeyspace<K, V> {
    pub(crate) fn upgrade(&self) -> Option<Keyspace<K, V>> {
        self.0.upgrade().map(Keyspace)
    }
}
