//! What a keyspace sees of a store.

use std::sync::Arc;

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::event::{Event, Notice, key_of};
use super::{Channel, Hub};
use crate::breaker::CircuitState;
use crate::call::caught;
use crate::clock::Time;
use crate::keyspace::{Confirmation, Fleet};
use crate::redis::StoreError;
use crate::redis::format::Namespace;
use crate::{Error, Key, Keyspace};

/// Lives as long as its keyspace.
pub(in crate::redis) struct Link {
    hub: Arc<Hub>,
    pub(in crate::redis) channel: Arc<Channel>,
}

impl Link {
    /// The keyspace's link to `hub`, which is made once.
    pub(in crate::redis) fn of<K, V>(keyspace: &Keyspace<K, V>, hub: &Arc<Hub>) -> Arc<Self>
    where
        K: Key + Serialize + DeserializeOwned,
        V: Send + Sync + 'static,
    {
        let join = || {
            let weak = keyspace.downgrade();
            let forget = move |names: &Namespace, event: &Event| {
                let Some(keyspace) = weak.upgrade() else { return };
                match key_of(names, event) {
                    Some(key) => keyspace.forget(&key),
                    None => keyspace.forget_all(),
                }
            };
            let names = Namespace::new::<K>(&hub.settings.prefix, keyspace.name());
            let channel =
                Channel::new(hub.client.clone(), hub.settings.clone(), keyspace.name(), names, Box::new(forget));
            let link = Arc::new(Self { hub: hub.clone(), channel: Arc::new(channel) });
            hub.enrol(&link.channel);
            link.start();
            link
        };
        keyspace.members().fleet(|link: &Self| Arc::ptr_eq(&link.hub, hub), join)
    }

    #[inline]
    pub(in crate::redis) fn start(&self) {
        self.hub.start(&self.channel);
    }

    fn send(&self, event: Event) -> Confirmation {
        // A scan finds out slowly that Redis is down.
        let hopeless = matches!(event, Event::Clear) && self.hub.client.state() == CircuitState::Open;
        let (report, reported) = oneshot::channel();
        let echo = self.hub.settings.echo;
        self.channel.outbox.change(|ledger| {
            if !echo.is_zero() {
                ledger.schedule_echo(event.clone(), Time::now() + echo);
            }
            ledger.push(event, report);
        });
        self.start();
        let (hub, channel) = (self.hub.clone(), self.channel.clone());
        let confirmed = async move {
            if hopeless {
                return Err(StoreError::SKIPPED);
            }
            hub.start(&channel);
            reported.await.unwrap_or_else(|_| Err(StoreError::new("it is being retried as part of a clear")))
        };
        confirmed.map(|confirmed| confirmed.map_err(Error::unconfirmed)).boxed()
    }
}

impl<K: Serialize + DeserializeOwned + Eq> Fleet<K> for Link {
    fn invalidate(&self, key: &K) -> Confirmation {
        let packed = caught(|| rmp_serde::to_vec_named(key)).ok().and_then(Result::ok);
        // The others can be told of a key that does not serialise only by a clear.
        let notice = self.channel.names.name(key).map(|name| name.text).zip(packed);
        self.send(notice.map_or(Event::Clear, |(key, packed)| Event::Key(Notice { key, packed: packed.into() })))
    }

    fn clear(&self) -> Confirmation {
        self.send(Event::Clear)
    }

    fn is_current(&self) -> bool {
        self.start();
        self.channel.is_current()
    }

    fn wake(&self) {
        self.start();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.channel.outbox.change(|ledger| ledger.closed = true);
        self.hub.roster.changed.notify_one();
    }
}
