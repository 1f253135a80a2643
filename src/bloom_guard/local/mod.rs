//! A filter in this process's memory: the keys of the last scan, and beside them the announced ones.

mod announced;
mod scanned;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tokio::task::yield_now;
use tokio::time::timeout;
use tower::BoxError;

use self::announced::Announced;
use self::scanned::Scanned;
use super::{Backing, Lookup, Passed, Settings, Size};
use crate::clock::Time;
use crate::{Error, Key};

pub(super) const MAX_KEYS: u64 = 1_000_000_000;
const STALLED_AFTER: Duration = Duration::from_secs(300);
/// A scan lets other tasks run after this many keys, even if its stream is always ready.
const KEYS_PER_TURN: usize = 1024;

pub(super) struct LocalFilter<T, F> {
    state: T,
    all_keys: F,
    expected_keys: u64,
    scanned: ArcSwap<Scanned>,
    announced: Announced,
    passed: Arc<Passed>,
}

impl<T, F> LocalFilter<T, F> {
    pub(super) fn new(keyspace: &str, expected_keys: u64, state: T, all_keys: F) -> Self {
        Self {
            state,
            all_keys,
            expected_keys,
            scanned: ArcSwap::default(),
            announced: Announced::new(keyspace, expected_keys),
            passed: Arc::default(),
        }
    }

    async fn scan(&self, hashes: BoxStream<'_, Result<u64, Error>>, settings: Settings) -> Result<(), Error> {
        let began = Time::now();
        let last_found = self.scanned.load().size().keys;
        let capacity = if last_found > self.expected_keys { last_found + last_found / 8 } else { self.expected_keys };
        let mut scanned = Scanned::new(capacity, settings.false_positive_rate);
        let sweep = self.announced.begin_sweep();
        let mut chunks = hashes.ready_chunks(KEYS_PER_TURN);
        let mut this_turn = 0;
        while let Some(chunk) = timeout(STALLED_AFTER, chunks.next()).await.map_err(|_| Error::timeout())? {
            let chunk = chunk.into_iter().collect::<Result<Vec<_>, _>>()?;
            chunk.iter().for_each(|&hash| scanned.insert(hash));
            sweep.saw(&chunk);
            this_turn += chunk.len();
            if this_turn >= KEYS_PER_TURN {
                this_turn = 0;
                if scanned.size().keys > MAX_KEYS {
                    return Err(Error::new(format!("a Bloom guard's scan may give at most {MAX_KEYS} keys")));
                }
                yield_now().await;
            }
        }
        self.announced.resize(scanned.size().keys.max(self.expected_keys), settings.false_positive_rate);
        self.scanned.store(Arc::new(scanned));
        self.passed.forget_all();
        sweep.release(began, settings.max_scan_lag);
        // Forgets the keys that passed only because they had not been released yet.
        self.passed.forget_all();
        Ok(())
    }
}

impl<K, T, F, E> Backing<K> for LocalFilter<T, F>
where
    K: Key,
    T: Send + Sync + 'static,
    F: Fn(&T) -> BoxStream<'_, Result<K, E>> + Send + Sync + 'static,
    E: Into<BoxError> + 'static,
{
    fn look_up(&self, key: &K, may_refuse: &dyn Fn() -> bool) -> Lookup {
        let (hash, generation) = (self.passed.hash(key), self.passed.generation());
        if !self.scanned.load().contains(hash) {
            if !may_refuse() {
                return Lookup::Pass;
            }
            if !self.announced.contains(hash) {
                // A scan that ended meanwhile may have moved the key from the one to the other.
                let moved = self.passed.generation() != generation && self.scanned.load().contains(hash);
                return if moved { Lookup::Pass } else { Lookup::Absent };
            }
        }
        self.passed.insert(hash, generation);
        Lookup::Pass
    }

    fn passed(&self) -> Option<Arc<Passed>> {
        Some(self.passed.clone())
    }

    fn announce(&self, key: &K) -> bool {
        self.announced.insert(self.passed.hash(key))
    }

    fn rebuild(&self, settings: Settings) -> BoxFuture<'_, Result<(), Error>> {
        let hashes = (self.all_keys)(&self.state).map(|key| Ok(self.passed.hash(&key.map_err(Error::new)?)));
        Box::pin(self.scan(hashes.boxed(), settings))
    }

    fn size(&self) -> Size {
        let size = self.scanned.load().size();
        Size { bytes: size.bytes + self.announced.bytes(), ..size }
    }
}
