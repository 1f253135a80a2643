//! What a load tells the layers beneath it. It travels in a task-local, so foreign layers pass it on.

pub(crate) mod crowd;
pub(crate) mod queueing;

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::task::futures::TaskLocalFuture;

use crate::clock::Time;
use crate::sync::Mutex;

tokio::task_local! {
    static CURRENT: LoadContext;
}

/// The load on whose behalf the current future runs. Read it when polled, not in `call`.
#[derive(Clone, Debug, Default)]
pub(crate) struct LoadContext {
    /// When the load is dropped.
    pub(crate) deadline: Option<Time>,
    /// Tells the flights of one key, tier under tier, from loads that an origin starts itself.
    pub(crate) key_hash: Option<u64>,
    pub(crate) urgency: Urgency,
}

impl LoadContext {
    /// Outside any load, a call is live and has no deadline.
    #[inline]
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// `current().urgency.is_live()`, without the clone.
    #[inline]
    pub(crate) fn is_live() -> bool {
        CURRENT.try_with(|context| context.urgency.is_live()).unwrap_or(true)
    }

    /// For work that no user waits for yet.
    pub(crate) fn background() -> Self {
        Self { urgency: Urgency::background(), ..Self::default() }
    }

    pub(crate) fn scope<F: Future>(self, future: F) -> TaskLocalFuture<Self, F> {
        CURRENT.scope(self, future)
    }

    /// Runs one poll on the load's behalf.
    #[inline]
    pub(crate) fn enter<T>(self, poll: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, poll)
    }

    /// The deadline for a step that allows itself `timeout`. It falls just before the load's own,
    /// so that the inner layer sees the timeout and can act on it.
    pub(crate) fn inner_deadline(&self, now: Time, timeout: Duration) -> Time {
        const HEAD_START: Duration = Duration::from_millis(5);
        let outer = self.deadline.map(|outer| outer - HEAD_START.min(outer.since(now) / 8));
        (now + timeout).min(outer.unwrap_or(Time::NEVER))
    }
}

/// Whether a user is waiting for some work. Background work turns live when one starts to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Urgency(Option<Arc<Background>>);

#[derive(Debug, Default)]
struct Background {
    promoted: SetOnce<()>,
    awaited: Mutex<Vec<Weak<Background>>>,
}

impl Urgency {
    pub(crate) fn background() -> Self {
        Self(Some(Arc::default()))
    }

    pub(crate) fn is_live(&self) -> bool {
        self.0.as_ref().is_none_or(|work| work.promoted.initialized())
    }

    /// Resolves once the work is live.
    pub(crate) async fn promoted(&self) {
        if let Some(work) = &self.0 {
            work.promoted.wait().await;
        }
    }

    /// Records that this work waits for `other`, which is then live whenever this is.
    pub(crate) fn waits_for(&self, other: &Self) {
        let Some(other) = &other.0 else { return };
        if let Some(work) = &self.0 {
            let mut awaited = work.awaited.lock();
            if !work.promoted.initialized() {
                // A long warm-up waits for many loads, a few at a time.
                if awaited.len() == awaited.capacity() {
                    awaited.retain(|work| work.strong_count() > 0);
                    let room = awaited.len();
                    awaited.reserve(room);
                }
                return awaited.push(Arc::downgrade(other));
            }
        }
        other.promote();
    }

    /// The urgency for shared work that this work starts and waits for.
    pub(crate) fn child(&self) -> Self {
        if self.is_live() {
            return Self::default();
        }
        let child = Self::background();
        self.waits_for(&child);
        child
    }
}

impl Background {
    fn promote(&self) {
        if self.promoted.set(()).is_ok() {
            let awaited = mem::take(&mut *self.awaited.lock());
            awaited.iter().filter_map(Weak::upgrade).for_each(|work| work.promote());
        }
    }
}
