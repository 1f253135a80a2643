//! A shared value, with what the caches know about it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::clock::Time;
use crate::{Error, ErrorKind};

/// What a load ends in.
pub(crate) type Outcome<V> = Result<Cached<V>, Error>;

/// Whether a load brought neither a value nor an absence.
pub(crate) fn is_failure<V>(outcome: &Outcome<V>) -> bool {
    match outcome {
        Ok(value) => value.stamp().source == Source::Fallback,
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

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
pub struct Cached<V>(Arc<Inner<V>>);

// One pointer wide, so that an outcome passes through the layers in registers.
struct Inner<V> {
    stamp: Stamp,
    value: Value<V>,
}

enum Value<V> {
    Own(V),
    /// Another's value, under this stamp and this reference count.
    Shared(Cached<V>),
}

/// What the caches know about a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) loaded_at: Time,
    /// A tier may only lower it. Stale windows count from it.
    pub(crate) fresh_until: Time,
    pub(crate) source: Source,
    pub(crate) stale: bool,
    pub(crate) storable: bool,
}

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
        let (loaded_at, fresh_until) = (Time::now(), Time::NEVER);
        Self::stamped(value, Stamp { loaded_at, fresh_until, source: Source::Origin, stale: false, storable: true })
    }

    /// Keeps the value fresh for at most `ttl` from now. It can shorten a cache's TTL, never extend it.
    #[must_use]
    pub fn with_ttl(self, ttl: Duration) -> Self {
        self.restamp(|stamp| stamp.fresh_until = stamp.fresh_until.min(Time::now() + ttl))
    }

    /// Keeps the value out of every cache. Callers that share its load still get it.
    #[must_use]
    pub fn no_store(self) -> Self {
        self.restamp(|stamp| stamp.storable = false)
    }

    /// Whether the value had outlived its TTL when it was served, inside a stale window that you set.
    pub fn is_stale(&self) -> bool {
        self.stamp().stale
    }

    /// Where the value came from. Called as `Cached::source(&value)`, so that it hides no method of `V`.
    pub fn source(this: &Self) -> Source {
        this.stamp().source
    }

    /// The time since the origin gave the value. Called as `Cached::age(&value)`.
    pub fn age(this: &Self) -> Duration {
        Time::now().since(this.stamp().loaded_at)
    }

    pub(crate) fn stamped(value: V, stamp: Stamp) -> Self {
        Self(Arc::new(Inner { stamp, value: Value::Own(value) }))
    }

    #[inline]
    pub(crate) fn stamp(&self) -> &Stamp {
        &self.0.stamp
    }

    /// The same value with a changed stamp. Other holders keep theirs.
    pub(crate) fn restamp(mut self, change: impl FnOnce(&mut Stamp)) -> Self {
        let mut stamp = *self.stamp();
        change(&mut stamp);
        if stamp != *self.stamp() {
            match Arc::get_mut(&mut self.0) {
                Some(inner) => inner.stamp = stamp,
                None => return self.sharing(stamp),
            }
        }
        self
    }

    /// A handle to the same value, whose clones leave this one's reference count alone.
    pub(crate) fn sharing(&self, stamp: Stamp) -> Self {
        let owner = match &self.0.value {
            Value::Own(_) => self,
            Value::Shared(owner) => owner,
        };
        Self(Arc::new(Inner { stamp, value: Value::Shared(owner.clone()) }))
    }
}

impl<V> Clone for Cached<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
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
        match &self.0.value {
            Value::Own(value) => value,
            Value::Shared(owner) => owner,
        }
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
            .field("source", &self.stamp().source)
            .field("age", &Self::age(self))
            .field("stale", &self.is_stale())
            .finish_non_exhaustive()
    }
}
