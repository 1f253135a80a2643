//! Any stack behind one nameable type.

mod future;
mod lane;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{BoxError, Service};

pub use self::future::{Get, GetMany, GetOptional};
pub(crate) use self::lane::Lanes;
use crate::per_thread::Spread;
use crate::{Cached, Error, Key, Keyspace};

/// Any stack, type-erased: nameable, `Clone + Send + Sync`, and so fit to be an app's state.
///
/// A local hit through it allocates nothing. It is also a `Service<K>`.
///
/// ```
/// use std::{io, time::Duration};
/// use tower::ServiceBuilder;
/// use tower_levee::{Keyspace, Levee, LocalHotCacheLayer, lookup_fn};
///
/// async fn find_name(id: u64) -> io::Result<Option<String>> {
///     Ok((id < 100).then(|| format!("item {id}")))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower_levee::Error> {
/// let names = Keyspace::<u64, String>::new("names");
/// let stack = ServiceBuilder::new()
///     .layer(LocalHotCacheLayer::new(&names, Duration::from_secs(30)))
///     .service(lookup_fn(find_name));
/// let levee: Levee<u64, String> = Levee::new(&names, stack);
///
/// assert_eq!(*levee.get(42).await?, "item 42");
/// assert!(levee.get_optional(100).await?.is_none());
/// # Ok(()) }
/// ```
pub struct Levee<K, V>(Spread<Arc<Shared<K, V>>>);

struct Shared<K, V> {
    keyspace: Keyspace<K, V>,
    lanes: Lanes<K, V>,
}

impl<K: Key, V: Send + Sync + 'static> Levee<K, V> {
    /// Wraps `stack`, which answers with `V` or `Cached<V>` and may hold foreign layers too.
    pub fn new<S>(keyspace: &Keyspace<K, V>, stack: S) -> Self
    where
        S: Service<K> + Clone + Send + 'static,
        S::Response: Into<Cached<V>>,
        S::Error: Into<BoxError>,
        S::Future: Send,
    {
        Self(Spread::new(Arc::new(Shared { keyspace: keyspace.clone(), lanes: Lanes::new(stack) })))
    }

    /// Reads `key` through the stack. An absent key is [`NotFound`](crate::ErrorKind::NotFound).
    #[inline]
    pub fn get(&self, key: K) -> Get<K, V> {
        self.0.lanes.get(key)
    }

    /// Like [`get`](Self::get), from a borrowed form such as `&str`. The stack gets an owned copy.
    pub fn get_ref<Q>(&self, key: &Q) -> Get<K, V>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        self.get(key.to_owned())
    }

    /// Like [`get`](Self::get), with an absent key as `Ok(None)`.
    pub fn get_optional(&self, key: K) -> GetOptional<K, V> {
        GetOptional::new(self.get(key))
    }

    /// Reads all `keys` at once, and gives each one's result in their order.
    ///
    /// Each takes the path of [`get`](Self::get), so a batching layer merges the misses.
    pub fn get_many(&self, keys: impl IntoIterator<Item = K>) -> GetMany<K, V> {
        GetMany::new(keys.into_iter().map(|key| self.get(key)))
    }

    /// The keyspace, to invalidate or write through.
    pub fn keyspace(&self) -> &Keyspace<K, V> {
        &self.0.keyspace
    }
}

impl<K: Key, V: Send + Sync + 'static> Service<K> for Levee<K, V> {
    type Response = Cached<V>;
    type Error = Error;
    type Future = Get<K, V>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, key: K) -> Get<K, V> {
        self.get(key)
    }
}

impl<K, V> Clone for Levee<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Levee<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Levee").field("keyspace", &self.0.keyspace).finish_non_exhaustive()
    }
}
