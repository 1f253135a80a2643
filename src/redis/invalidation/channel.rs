//! One keyspace's standing with Redis, without its key type.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::Settings;
use super::event::Event;
use super::follower::Position;
use super::ledger::{Ledger, Mark};
use super::outbox::Outbox;
use crate::clock::{AtomicTime, Clock, Time};
use crate::redis::background::Background;
use crate::redis::client::{Client, Reconnect};
use crate::redis::format::Namespace;
use crate::sync::Mutex;
use crate::telemetry::{Counter, Labels};

/// Applies an event to this process's layers.
pub(super) type Forget = Box<dyn Fn(&Namespace, &Event) + Send + Sync>;

pub(in crate::redis) struct Channel {
    pub(in crate::redis) client: Arc<Client>,
    pub(in crate::redis) names: Namespace,
    pub(super) keyspace: String,
    pub(super) settings: Settings,
    /// Marks its own events, which have already acted here.
    pub(super) id: String,
    forget: Forget,
    pub(super) outbox: Outbox,
    pub(super) sender: Background,
    pub(super) position: Mutex<Position>,
    /// Counts reconnects. Redis is not read until the follower has ruled out a rollback since the last.
    pub(super) doubts: AtomicU64,
    pub(super) doubts_settled: AtomicU64,
    /// Lapses by itself, so that a stalled follower vouches for nothing.
    current_until: AtomicTime,
    clock: Clock,
    pub(in crate::redis) sent: Counter,
    pub(in crate::redis) received: Counter,
    pub(in crate::redis) gaps: Counter,
}

impl Channel {
    pub(super) fn new(
        client: Arc<Client>,
        settings: Settings,
        keyspace: &str,
        names: Namespace,
        forget: Forget,
    ) -> Self {
        let labels = Labels::keyspace(keyspace);
        Self {
            client,
            names,
            keyspace: keyspace.to_owned(),
            settings,
            id: format!("{:016x}", RandomState::new().hash_one(keyspace)),
            forget,
            outbox: Outbox::new(&labels),
            sender: Background::default(),
            position: Mutex::default(),
            doubts: AtomicU64::new(0),
            doubts_settled: AtomicU64::new(0),
            current_until: AtomicTime::new(Time::LONG_AGO),
            clock: Clock::default(),
            sent: Counter::new("levee_redis_invalidations_sent_total", &labels),
            received: Counter::new("levee_redis_invalidations_received_total", &labels),
            gaps: Counter::new("levee_redis_stream_gaps_total", &labels),
        }
    }

    /// Whether what Redis holds for `key` is no older than every invalidation that this process knows of.
    #[inline]
    pub(in crate::redis) fn trusts(&self, key: &[u8]) -> bool {
        self.doubts.load(SeqCst) == self.doubts_settled.load(SeqCst) && self.outbox.mark(key) == Mark::None
    }

    /// Waits up to `limit` for an invalidation of `key` that is on its first way to Redis. Loading at
    /// once would take no lease, and so cost the fleet a second load.
    pub(in crate::redis) async fn await_deletion(&self, key: &[u8], limit: Duration) {
        let attempted = self.outbox.when(|ledger| (ledger.mark(key) != Mark::Fresh).then_some(()));
        let _ = tokio::time::timeout(limit, attempted).await;
    }

    pub(in crate::redis) fn unconfirmed(&self) -> usize {
        self.outbox.unconfirmed()
    }

    pub(in crate::redis) fn is_current(&self) -> bool {
        self.clock.is_before(self.current_until.get())
    }

    pub(super) fn set_current(&self, until: Option<Time>) {
        self.current_until.set(until.unwrap_or(Time::LONG_AGO));
    }

    pub(super) fn forget(&self, event: &Event) {
        (self.forget)(&self.names, event);
    }

    pub(super) fn on_reconnect(&self, reconnect: &Reconnect) {
        self.doubts.fetch_add(1, SeqCst);
        self.outbox.change(|ledger| ledger.resend_recent(Time::now()));
        if reconnect.restored {
            self.on_rollback();
        }
    }

    /// Redis has gone back in time, and may hold values that were invalidated.
    pub(super) fn on_rollback(&self) {
        tracing::warn!(keyspace = self.keyspace, "Redis has lost acknowledged writes; clearing the keyspace");
        self.outbox.change(Ledger::want_clear);
        self.forget(&Event::Clear);
    }
}
