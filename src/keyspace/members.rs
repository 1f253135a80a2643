//! Who hears of a keyspace's invalidations.

use std::any::Any;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use futures::future::BoxFuture;
use smallvec::SmallVec;

use super::Invalidation;
use crate::Error;
use crate::sync::Mutex;

/// What a tier has let go of. It is dropped once no lock is held, as a value's `Drop` may be slow or use the keyspace.
pub(crate) type Forgotten = Option<Box<dyn Any>>;

/// A layer that holds state by key in this process.
///
/// `forget` and `forget_all` run while no flight of the key can start or land, so they must be
/// quick and must not call back into the keyspace.
pub(crate) trait Tier<K>: Send + Sync + 'static {
    /// `key` may exist. Always comes before `forget`.
    fn announce(&self, _key: &K) {}

    fn forget(&self, _key: &K) -> Forgotten {
        None
    }

    fn forget_all(&self) -> Forgotten;

    /// The `Cached<V>` that it holds for `key`.
    #[cfg(feature = "http")]
    fn peek(&self, _key: &K) -> Option<Box<dyn Any>> {
        None
    }
}

/// Resolves once the other instances can see an invalidation. The work goes on if it is dropped.
pub(crate) type Confirmation = BoxFuture<'static, Result<(), Error>>;

/// A link to the other instances. It hears of an invalidation before any [`Tier`] does.
pub(crate) trait Fleet<K>: Any + Send + Sync {
    fn invalidate(&self, key: &K) -> Confirmation;

    fn clear(&self) -> Confirmation;

    /// Whether this process has heard of everything that the others invalidated.
    fn is_current(&self) -> bool;

    /// A load is starting, inside a runtime. A link that was made outside one starts to listen here.
    fn wake(&self) {}
}

pub(crate) struct Members<K> {
    /// Weak: a tier lives as long as its layer and services.
    tiers: ArcSwap<Vec<Weak<dyn Tier<K>>>>,
    /// Strong: a process that only writes holds nothing but the keyspace.
    fleets: ArcSwap<Vec<Arc<dyn Fleet<K>>>>,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    joining: Mutex<()>,
}

impl<K: 'static> Members<K> {
    pub(super) fn new() -> Self {
        Self { tiers: ArcSwap::default(), fleets: ArcSwap::default(), joining: Mutex::new(()) }
    }

    pub(crate) fn add_tier(&self, tier: &Arc<impl Tier<K>>) {
        let tier = Arc::downgrade(tier) as Weak<dyn Tier<K>>;
        self.tiers.rcu(|tiers| {
            let alive = tiers.iter().filter(|tier| tier.strong_count() > 0);
            alive.chain([&tier]).cloned().collect::<Vec<_>>()
        });
    }

    /// The fleet that `matches`, joined with `join` if there is none yet.
    #[cfg(feature = "redis")]
    pub(crate) fn fleet<F: Fleet<K>>(&self, matches: impl Fn(&F) -> bool, join: impl FnOnce() -> Arc<F>) -> Arc<F> {
        let _joining = self.joining.lock();
        let mut fleets = Vec::clone(&self.fleets.load());
        let mut same_type =
            fleets.iter().filter_map(|fleet| (fleet.clone() as Arc<dyn Any + Send + Sync>).downcast().ok());
        if let Some(fleet) = same_type.find(|fleet: &Arc<F>| matches(fleet)) {
            return fleet;
        }
        let fleet = join();
        fleets.push(fleet.clone());
        self.fleets.store(Arc::new(fleets));
        fleet
    }

    /// Whether every invalidation of every other instance has arrived. True without a fleet.
    pub(crate) fn is_current(&self) -> bool {
        self.fleets.load().iter().all(|fleet| fleet.is_current())
    }

    /// Whether other instances hear what this one hears.
    pub(crate) fn has_fleet(&self) -> bool {
        !self.fleets.load().is_empty()
    }

    pub(crate) fn wake_fleets(&self) {
        self.fleets.load().iter().for_each(|fleet| fleet.wake());
    }

    pub(super) fn tiers(&self) -> SmallVec<[Arc<dyn Tier<K>>; 4]> {
        self.tiers.load().iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn each_fleet(&self, tell: impl Fn(&dyn Fleet<K>) -> Confirmation) -> Invalidation {
        Invalidation::new(self.fleets.load().iter().map(|fleet| tell(&**fleet)))
    }
}
