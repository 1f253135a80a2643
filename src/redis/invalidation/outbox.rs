//! Shares a [`Ledger`] among writers, readers and the sender.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use super::ledger::{Ledger, Mark};
use crate::sync::Mutex;
use crate::telemetry::{Gauge, Labels};

pub(super) struct Outbox {
    ledger: Mutex<Ledger>,
    /// Lets a read skip the lock while nothing is unconfirmed.
    unconfirmed: AtomicUsize,
    changed: Notify,
    gauge: Gauge,
}

impl Outbox {
    pub(super) fn new(labels: &Labels) -> Self {
        let (ledger, unconfirmed, changed) = Default::default();
        Self { ledger, unconfirmed, changed, gauge: Gauge::new("levee_redis_unconfirmed_invalidations", labels) }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.ledger.lock().closed
    }

    #[inline]
    pub(super) fn unconfirmed(&self) -> usize {
        self.unconfirmed.load(SeqCst)
    }

    #[inline]
    pub(super) fn mark(&self, key: &[u8]) -> Mark {
        if self.unconfirmed() == 0 { Mark::None } else { self.ledger.lock().mark(key) }
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let result = change(&mut ledger);
        self.unconfirmed.store(ledger.unconfirmed(), SeqCst);
        self.gauge.set(ledger.unconfirmed() as f64);
        drop(ledger);
        self.changed.notify_waiters();
        result
    }

    /// Asks `ready` after each change until it gives something. It may take work, but not add or confirm any.
    pub(super) async fn when<T>(&self, mut ready: impl FnMut(&mut Ledger) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = ready(&mut self.ledger.lock()) {
                return result;
            }
            changed.await;
        }
    }
}
