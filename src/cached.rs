//! A shared value, with what the caches know about it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use serde::{Serialize, Serializer};

use crate::Error;
use crate::clock::Time;

/// What a load ends in.
pub(crate) type Outcome<V> = Result<Cached<V>, Error>;

/// A shared value with its source, age and staleness.
///
/// It derefs and serialises as `V`, and cloning it never clones `V`. An origin may return one in
/// place of a plain `V`, to shorten the value's life or to keep it out of the caches:
///
/// ```
/// use std::time::Duration;
/// use tower_levee::Cached;
///
/// let on_sale = Cached::new("kettle").with_ttl(Duration::from_secs(5));
/// let draft = Cached::new("toaster").no_store();
/// assert_eq!(on_sale.len() + draft.len(), 13);
/// ```
pub struct Cached<V> {
    value: Handle<V>,
    pub(crate) loaded_at: Time,
    /// A tier may only lower it. Stale windows count from it.
    pub(crate) fresh_until: Time,
    pub(crate) source: Source,
    pub(crate) stale: bool,
    pub(crate) storable: bool,
}

enum Handle<V> {
    Shared(Arc<V>),
    Private(PrivateHandle<V>),
}

/// A handle with a reference count of its own, on its own cache line, for one thread to clone.
pub(crate) type PrivateHandle<V> = Arc<CachePadded<Arc<V>>>;

/// Where a [`Cached`] value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The origin, in a load that this read started or joined.
    Origin,
    /// The local cache.
    Local,
    /// Redis.
    Redis,
    /// A default that stands in for a failed load. No cache stores it.
    Fallback,
}

impl<V> Cached<V> {
    /// Wraps a value that has just been loaded.
    pub fn new(value: V) -> Self {
        Self {
            value: Handle::Shared(Arc::new(value)),
            loaded_at: Time::now(),
            fresh_until: Time::NEVER,
            source: Source::Origin,
            stale: false,
            storable: true,
        }
    }

    /// Keeps the value fresh for at most `ttl` from now. It can shorten a cache's TTL, never extend it.
    #[must_use]
    pub fn with_ttl(mut self, ttl: Duration) -> Self {
        self.fresh_until = self.fresh_until.min(Time::now() + ttl);
        self
    }

    /// Keeps the value out of every cache. Callers that share its load still get it.
    #[must_use]
    pub fn no_store(mut self) -> Self {
        self.storable = false;
        self
    }

    /// Whether the value had outlived its TTL when it was served, inside a stale window that you set.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Where the value came from. Called as `Cached::source(&value)`, so that it hides no method of `V`.
    pub fn source(this: &Self) -> Source {
        this.source
    }

    /// The time since the origin gave the value. Called as `Cached::age(&value)`.
    pub fn age(this: &Self) -> Duration {
        Time::now().since(this.loaded_at)
    }

    pub(crate) fn private_handle(&self) -> PrivateHandle<V> {
        Arc::new(CachePadded::new(self.shared().clone()))
    }

    /// A clone that leaves the shared reference count alone. `handle` must be one of this value's.
    #[inline]
    pub(crate) fn clone_through(&self, handle: &PrivateHandle<V>) -> Self {
        self.with_handle(Handle::Private(handle.clone()))
    }

    #[inline]
    fn shared(&self) -> &Arc<V> {
        match &self.value {
            Handle::Shared(value) => value,
            Handle::Private(value) => value,
        }
    }

    #[inline]
    fn with_handle(&self, value: Handle<V>) -> Self {
        Self { value, ..*self }
    }
}

impl<V> Clone for Cached<V> {
    #[inline]
    fn clone(&self) -> Self {
        self.with_handle(match &self.value {
            Handle::Shared(value) => Handle::Shared(value.clone()),
            Handle::Private(value) => Handle::Private(value.clone()),
        })
    }
}

impl<V> From<V> for Cached<V> {
    fn from(value: V) -> Self {
        Self::new(value)
    }
}

impl<V> Deref for Cached<V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        self.shared()
    }
}

impl<V> AsRef<V> for Cached<V> {
    fn as_ref(&self) -> &V {
        self
    }
}

impl<V: Serialize> Serialize for Cached<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        V::serialize(self, serializer)
    }
}

/// Leaves the value out, so that logging an answer never logs user data.
impl<V> fmt::Debug for Cached<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cached")
            .field("source", &self.source)
            .field("age", &Self::age(self))
            .field("stale", &self.stale)
            .finish_non_exhaustive()
    }
}
