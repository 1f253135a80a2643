//! Carries invalidations to Redis and to the other instances.
//!
//! Each keyspace has a [`Channel`]. Its outbox holds what Redis has not confirmed, its sender deletes
//! and then publishes, and one follower per store reads all the streams.

mod channel;
mod event;
mod follower;
mod ledger;
mod link;
mod outbox;
mod sender;

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;

pub(super) use self::channel::Channel;
pub(super) use self::link::Link;
use super::background::Background;
use super::client::{self, Client};
use crate::sync::Mutex;

#[derive(Clone)]
pub(super) struct Settings {
    /// Empty, or ends in `:`.
    pub(super) prefix: String,
    pub(super) stream_capacity: u64,
    /// The delay of the second invalidation. Zero is off.
    pub(super) echo: Duration,
}

/// A store at work: its client, and the keyspaces that have joined it.
pub(super) struct Hub {
    pub(super) client: Arc<Client>,
    pub(super) settings: Settings,
    roster: Arc<Roster>,
    follower: Background,
}

#[derive(Default)]
struct Roster {
    channels: Mutex<Vec<Weak<Channel>>>,
    /// Makes the follower start over.
    changed: Notify,
}

impl Hub {
    pub(super) fn new(client: client::Settings, settings: Settings) -> Arc<Self> {
        let roster = Arc::<Roster>::default();
        let heard_by = roster.clone();
        let client = Client::new(client, move |reconnect| {
            heard_by.channels().iter().for_each(|channel| channel.on_reconnect(&reconnect));
            heard_by.changed.notify_one();
        });
        Arc::new(Self { client: Arc::new(client), settings, roster, follower: Background::default() })
    }

    /// Also those whose keyspace is gone while their outbox is not yet empty.
    pub(super) fn channels(&self) -> Vec<Arc<Channel>> {
        self.roster.channels()
    }

    /// Resolves once every outbox has been empty.
    pub(super) async fn flush(self: &Arc<Self>) {
        for channel in self.channels() {
            self.start(&channel);
            channel.outbox.when(|ledger| ledger.is_empty().then_some(())).await;
        }
    }

    fn enrol(&self, channel: &Arc<Channel>) {
        let mut channels = self.roster.channels.lock();
        channels.retain(|channel| channel.strong_count() > 0);
        channels.push(Arc::downgrade(channel));
        self.roster.changed.notify_one();
    }

    #[inline]
    fn start(self: &Arc<Self>, channel: &Arc<Channel>) {
        self.follower.ensure(|| follower::follow(self.client.clone(), self.roster.clone()));
        channel.sender.ensure(|| sender::run(channel.clone(), Arc::downgrade(self)));
    }
}

impl Roster {
    fn channels(&self) -> Vec<Arc<Channel>> {
        self.channels.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
