//! Writes that cannot lose their invalidation.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, panic};

use futures::future::{BoxFuture, join_all};
use tokio::runtime::Handle;
use tracing::Instrument;

use super::{Invalidation, Key, Keyspace};
use crate::sync::Mutex;

impl<K: Key, V: Send + Sync + 'static> Keyspace<K, V> {
    /// Runs `write`, then invalidates `key`, and gives the write's own output.
    ///
    /// The write runs to its end on its own task, and the key is invalidated however it ends: a
    /// dropped handler, an error or a panic loses nothing. A write that committed is `Ok` even
    /// while Redis is down. A panic is passed on to the caller.
    pub fn write<F>(&self, key: K, write: F) -> Write<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.write_with(|touched| {
            touched.add(key);
            write
        })
    }

    /// Like [`write`](Self::write), for a write that learns its keys as it runs, or has several.
    ///
    /// Add each key before the transaction commits.
    ///
    /// ```
    /// # use tower_levee::Keyspace;
    /// # async fn insert_item(_: &str) -> std::io::Result<u64> { Ok(7) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
    /// let items = Keyspace::<u64, String>::new("items");
    /// let id = items
    ///     .write_with(|touched| async move {
    ///         let id = insert_item("kettle").await?;
    ///         touched.add(id);
    ///         Ok::<_, std::io::Error>(id)
    ///     })
    ///     .await?;
    /// assert_eq!(id, 7);
    /// # Ok(()) }
    /// ```
    pub fn write_with<F>(&self, write: impl FnOnce(Touched<K>) -> F) -> Write<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let ending = Ending(Touched(Arc::new(Keys { keyspace: self.clone(), pending: Mutex::new(Some(Vec::new())) })));
        let write = write(ending.0.clone());
        let task = async move {
            let output = write.await;
            // An unconfirmed invalidation is retried, and is no reason to fail a write that committed.
            join_all(ending.0.0.end()).await;
            drop(ending);
            output
        };
        let task = task.in_current_span();
        // In `block_on(keyspace.write(..))` there is no runtime until the first poll.
        let started = match Handle::try_current() {
            Ok(runtime) => Ok(runtime.spawn(task)),
            Err(_) => Err(task),
        };
        Write(Box::pin(async move {
            started.unwrap_or_else(tokio::spawn).await.unwrap_or_else(|error| match error.try_into_panic() {
                Ok(payload) => panic::resume_unwind(payload),
                Err(_) => panic!("the runtime shut down during a write"),
            })
        }))
    }
}

/// The keys that a [`Keyspace::write_with`] changes.
pub struct Touched<K>(Arc<dyn Record<K>>);

impl<K> Touched<K> {
    /// Tells the Bloom guard now that `key` may exist, and invalidates it when the write ends.
    pub fn add(&self, key: K) {
        self.0.add(key);
    }
}

impl<K> Clone for Touched<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Touched<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Touched").finish_non_exhaustive()
    }
}

/// Keeps `V` out of [`Touched`]'s type.
trait Record<K>: Send + Sync {
    fn add(&self, key: K);

    fn end(&self) -> Vec<Invalidation>;
}

struct Keys<K, V> {
    keyspace: Keyspace<K, V>,
    /// `None` once the write has ended.
    pending: Mutex<Option<Vec<K>>>,
}

impl<K: Key, V: Send + Sync + 'static> Record<K> for Keys<K, V> {
    fn add(&self, key: K) {
        self.keyspace.announce(&key);
        match &mut *self.pending.lock() {
            Some(pending) => pending.push(key),
            None => drop(self.keyspace.invalidate(&key)),
        }
    }

    fn end(&self) -> Vec<Invalidation> {
        let pending = self.pending.lock().take().unwrap_or_default();
        pending.iter().map(|key| self.keyspace.invalidate(key)).collect()
    }
}

/// Invalidates when a write panics, or its runtime drops it.
struct Ending<K>(Touched<K>);

impl<K> Drop for Ending<K> {
    fn drop(&mut self) {
        self.0.0.end();
    }
}

/// The output of a [`Keyspace::write`], which runs whether or not this is polled.
#[must_use = "the write runs all the same, but its result is lost"]
pub struct Write<T>(BoxFuture<'static, T>);

impl<T> Future for Write<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Write<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").finish_non_exhaustive()
    }
}
