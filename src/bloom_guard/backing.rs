//! Where a guard's filter is kept.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::Passed;
use crate::Error;

/// A filter. The guard decides when to trust it, checks its refusals and schedules its rebuilds.
pub(crate) trait Backing<K>: Send + Sync + 'static {
    /// Asks `may_refuse` before any look that can end in a refusal, and passes the key if it says
    /// no. Asked afterwards, it could vouch for a newer filter than the one that was looked at.
    fn look_up(&self, key: &K, may_refuse: &dyn Fn() -> bool) -> Lookup;

    /// The keys that need no look, if it keeps track of those.
    fn passed(&self) -> Option<Arc<Passed>> {
        None
    }

    /// From now on `key` must pass. Says whether a rebuild should come early.
    fn announce(&self, key: &K) -> bool;

    /// Ends in `Ok` once the filter has every key that existed when it began. Only one runs at a
    /// time, and it must have a timeout of its own.
    fn rebuild(&self, settings: Settings) -> BoxFuture<'_, Result<(), Error>>;

    fn size(&self) -> Size;

    /// False while the filter is known to pass every key for a reason of its own.
    fn is_sound(&self) -> bool {
        true
    }
}

pub(crate) enum Lookup {
    Pass,
    Absent,
    /// Whether the key may exist. In doubt, true.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only a filter in Redis answers later"))]
    Pending(BoxFuture<'static, bool>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) false_positive_rate: f64,
    pub(crate) rescan_every: Duration,
    pub(crate) max_scan_lag: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { false_positive_rate: 0.001, rescan_every: Duration::from_secs(3600), max_scan_lag: Duration::MAX }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) keys: u64,
    pub(crate) capacity: u64,
    pub(crate) bytes: u64,
}

impl Size {
    pub(super) fn fill(self) -> f64 {
        self.keys as f64 / self.capacity.max(1) as f64
    }
}
