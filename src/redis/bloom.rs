//! A RedisBloom filter that other services keep, as the backing of a Bloom guard.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::background::Background;
use super::client::{Client, Gate, Request, each_key};
use super::{RedisStore, StoreError};
use crate::bloom_guard::{Backing, BloomGuardLayer, Lookup, Settings, Size};
use crate::call::caught;
use crate::sync::Mutex;
use crate::{Error, Key, Keyspace};

/// A missing filter says no to everything, and another service's `BF.ADD` makes an empty one in its
/// place. So the proof that it is whole is inside it: three marks, as one could be a false positive.
const LOOK_UP: &str = each_key!(for
    "local memo='#'..key \
     if r[memo]==nil then \
       local m=redis.call('BF.MEXISTS',key,'levee:complete:1','levee:complete:2','levee:complete:3') \
       r[memo]=m[1]==1 and m[2]==1 and m[3]==1 end \
     if r[memo] then reply=redis.call('BF.EXISTS',key,a)==0 and 'no' or 'maybe' end");
const REGISTER: &str = each_key!(for
    "local added=redis.pcall('BF.INSERT',key,'NOCREATE','ITEMS',a) \
     if type(added)=='table' and type(added[1])=='number' then reply='1' end");

/// Announced items that pass without a look, and are registered again whenever the guard rescans.
const RECENT: usize = 100_000;
const MAX_UNREGISTERED: usize = 1_000_000;
const CHUNK: usize = 1_024;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

impl<K: Key + Serialize + DeserializeOwned, V: Send + Sync + 'static> BloomGuardLayer<K, V> {
    /// Makes a guard on the RedisBloom filter at the Redis key `filter`, which another service
    /// builds. `item` gives the bytes under which that service adds a key.
    ///
    /// ```
    /// # use tower_levee::{Keyspace, RedisStore, bloom_guard::BloomGuardLayer};
    /// let items = Keyspace::<u64, String>::new("items");
    /// let redis = RedisStore::open("redis://cache.example")?;
    /// let guard = BloomGuardLayer::shared(&items, &redis, "item-ids", |id| id.to_string());
    /// assert!(guard.stats().open);
    /// # Ok::<_, tower_levee::redis::StoreError>(())
    /// ```
    ///
    /// Once the filter has every key, its builder marks it complete:
    ///
    /// ```text
    /// BF.MADD item-ids levee:complete:1 levee:complete:2 levee:complete:3
    /// ```
    ///
    /// The guard lets everything through while the filter is missing, unmarked or unreachable. It
    /// adds the keys that the keyspace writes, never creates the filter, and
    /// [joins](RedisStore::join) the keyspace to `store`. The store's prefix does not apply to `filter`.
    pub fn shared<I: Into<Vec<u8>>>(
        keyspace: &Keyspace<K, V>,
        store: &RedisStore,
        filter: &str,
        item: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self {
        store.join(keyspace);
        let (announced, wake, sound) = Default::default();
        let filter =
            Filter { client: store.hub().client.clone(), key: filter.to_owned().into(), announced, wake, sound };
        let item = Box::new(move |key: &K| caught(|| Bytes::from(item(key).into())).ok());
        Self::backed_by(
            keyspace,
            Arc::new(SharedFilter { filter: Arc::new(filter), item, task: Background::default() }),
        )
    }
}

/// `None` if the user's function panics. Such a key always passes.
type Item<K> = Box<dyn Fn(&K) -> Option<Bytes> + Send + Sync>;

struct SharedFilter<K> {
    filter: Arc<Filter>,
    item: Item<K>,
    task: Background,
}

struct Filter {
    client: Arc<Client>,
    key: Bytes,
    announced: Mutex<Announced>,
    wake: Notify,
    /// Whether the latest look found it complete.
    sound: AtomicBool,
}

#[derive(Default)]
struct Announced {
    /// Each is in one of the two queues.
    items: HashSet<Bytes>,
    unregistered: VecDeque<Bytes>,
    registered: VecDeque<Bytes>,
    /// Items were dropped unregistered, so the filter can never be trusted again.
    overflowed: bool,
}

impl<K> SharedFilter<K> {
    fn start(&self) {
        self.task.ensure(|| self.filter.clone().register());
    }
}

impl<K: Key> Backing<K> for SharedFilter<K> {
    fn look_up(&self, key: &K, may_refuse: &dyn Fn() -> bool) -> Lookup {
        self.start();
        let item = may_refuse().then(|| (self.item)(key)).flatten();
        let Some(item) = item.filter(|item| !self.filter.announced.lock().passes(item)) else { return Lookup::Pass };
        let filter = self.filter.clone();
        Lookup::Pending(async move { filter.may_have(item, Gate::Ramp).await.unwrap_or(true) }.boxed())
    }

    fn announce(&self, key: &K) -> bool {
        if let Some(item) = (self.item)(key) {
            self.filter.announced.lock().add(item);
            self.filter.wake.notify_one();
            self.start();
        }
        false
    }

    /// The filter is another's to build. It may have been rolled back, or replaced from an older scan.
    fn rebuild(&self, _: Settings) -> BoxFuture<'_, Result<(), Error>> {
        self.filter.announced.lock().register_again();
        self.filter.wake.notify_one();
        self.start();
        self.filter.may_have(Bytes::new(), Gate::Connected).map(|found| found.map(drop).map_err(Error::new)).boxed()
    }

    fn size(&self) -> Size {
        Size::default()
    }

    fn is_sound(&self) -> bool {
        self.filter.sound.load(Relaxed) && !self.filter.announced.lock().overflowed
    }
}

impl Filter {
    async fn may_have(&self, item: Bytes, gate: Gate) -> Result<bool, StoreError> {
        let reply =
            self.client.send(Request::script(LOOK_UP, self.key.clone(), [item]), gate, self.client.budget()).await;
        let unmarked = || StoreError::new("the filter is missing, or lacks the items levee:complete:1, :2 and :3");
        let answer = reply.and_then(|reply| reply.bytes.ok_or_else(unmarked));
        if self.sound.load(Relaxed) != answer.is_ok() && answer != Err(StoreError::SKIPPED) {
            self.sound.store(answer.is_ok(), Relaxed);
            tracing::info!(
                cause = answer.as_ref().err().map(ToString::to_string),
                open = answer.is_err(),
                "the shared Bloom filter changed state"
            );
        }
        Ok(answer? != "no")
    }

    async fn register(self: Arc<Self>) {
        loop {
            let items: Vec<_> = self.announced.lock().unregistered.iter().take(CHUNK).cloned().collect();
            if items.is_empty() {
                self.wake.notified().await;
            }
            let send = |item| self.client.upkeep(Request::script(REGISTER, self.key.clone(), [item]).overtaking());
            for reply in items.into_iter().map(send).collect::<Vec<_>>() {
                if !reply.await.is_ok_and(|reply| reply.bytes.is_some()) {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    break;
                }
                self.announced.lock().first_is_registered();
            }
        }
    }
}

impl Announced {
    fn passes(&self, item: &Bytes) -> bool {
        self.overflowed || self.items.contains(item)
    }

    fn add(&mut self, item: Bytes) {
        if self.unregistered.len() < MAX_UNREGISTERED {
            if self.items.insert(item.clone()) {
                self.unregistered.push_back(item);
            }
        } else if !std::mem::replace(&mut self.overflowed, true) {
            tracing::error!("too many keys could not be added to the shared Bloom filter; the guard stays open");
        }
    }

    fn first_is_registered(&mut self) {
        self.registered.extend(self.unregistered.pop_front());
        if self.registered.len() > RECENT
            && let Some(oldest) = self.registered.pop_front()
        {
            self.items.remove(&oldest);
        }
    }

    fn register_again(&mut self) {
        self.unregistered.append(&mut self.registered);
    }
}
