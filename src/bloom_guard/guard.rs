//! The guard itself: it refuses only what a trusted filter rules out. It knows nothing of tower.

use std::any::Any;
use std::sync::Arc;

use super::scans::Scans;
use super::self_check::Allowance;
use super::{Backing, BloomGuardStats, Lookup, Passed};
use crate::keyspace::{Forgotten, Tier};
use crate::telemetry::{Counter, Labels};
use crate::{Cached, Key, Keyspace, Source};

pub(super) struct Guard<K, V> {
    pub(super) keyspace: Keyspace<K, V>,
    backing: Arc<dyn Backing<K>>,
    passed: Option<Arc<Passed>>,
    pub(super) scans: Arc<Scans<K>>,
    pub(super) allowance: Allowance,
    refused: Counter,
    verified: Counter,
    unannounced: Counter,
}

impl<K: Key, V: Send + Sync + 'static> Guard<K, V> {
    pub(super) fn new(keyspace: &Keyspace<K, V>, backing: Arc<dyn Backing<K>>) -> Arc<Self> {
        let labels = Labels::keyspace(keyspace.name());
        let guard = Arc::new(Self {
            keyspace: keyspace.clone(),
            scans: Scans::new(keyspace.name(), backing.clone()),
            passed: backing.passed(),
            backing,
            allowance: Allowance::new(),
            refused: Counter::new("levee_bloom_refused_total", &labels),
            verified: Counter::new("levee_bloom_verified_total", &labels),
            unannounced: Counter::new("levee_bloom_unannounced_total", &labels),
        });
        keyspace.members().add_tier(&guard);
        guard
    }

    #[inline(always)]
    pub(super) fn passed_lately(&self, key: &K) -> bool {
        self.passed.as_ref().is_some_and(|passed| passed.contains(key))
    }

    #[inline(never)]
    pub(super) fn look_up(&self, key: &K) -> Lookup {
        self.backing.look_up(key, &|| {
            self.scans.keep_running();
            self.may_refuse()
        })
    }

    /// The fleet first: one that finds a gap opens the guard before it is current again.
    fn may_refuse(&self) -> bool {
        self.keyspace.members().is_current() && self.scans.is_trusted()
    }

    fn in_fleet(&self) -> bool {
        self.keyspace.members().has_fleet()
    }

    /// Whether a key that the filter rules out is refused, or else goes through to be verified.
    pub(super) fn refuses(&self) -> bool {
        let refuses = !self.allowance.take();
        if refuses { &self.refused } else { &self.verified }.increment();
        refuses
    }

    /// A key that the filter ruled out turns out to exist.
    pub(super) async fn found(&self, key: &K) {
        // A write may have announced it since.
        let known = match self.look_up(key) {
            Lookup::Pass => self.may_refuse(),
            Lookup::Absent => false,
            Lookup::Pending(may_exist) => may_exist.await,
        };
        self.announce(key);
        if !known {
            self.unannounced.increment();
            self.scans.distrust("a key exists that no scan or write told it of", self.in_fleet());
        }
    }

    /// A fallback says nothing about whether its key exists.
    pub(super) fn is_proof(response: &dyn Any) -> bool {
        response.downcast_ref::<Cached<V>>().is_none_or(|value| Cached::source(value) != Source::Fallback)
    }

    pub(super) fn stats(&self) -> BloomGuardStats {
        let size = self.backing.size();
        BloomGuardStats {
            open: !self.may_refuse() || !self.backing.is_sound(),
            refused: self.refused.get(),
            verified: self.verified.get(),
            unannounced: self.unannounced.get(),
            scans: self.scans.completed.get(),
            failed_scans: self.scans.failed.get(),
            keys: size.keys,
            fill: size.fill(),
            bytes: size.bytes,
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> Tier<K> for Guard<K, V> {
    fn announce(&self, key: &K) {
        if self.backing.announce(key) {
            self.scans.rescan_early(self.in_fleet());
        }
    }

    fn forget_all(&self) -> Forgotten {
        self.scans.distrust("its keyspace was cleared", self.in_fleet());
        None
    }
}

impl<K, V> Drop for Guard<K, V> {
    fn drop(&mut self) {
        self.scans.stop();
    }
}
