//! The right to fill one key. It is a token in the entry's header, so a `DEL` or an eviction voids it.
//!
//! Every write names the bytes that the entry must start with, and so is harmless if it runs late or twice.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::entry::Entry;
use super::visit::Visit;
use crate::clock::Time;
use crate::redis::StoreError;
use crate::redis::client::{RedisClock, Reply, Request, each_key};
use crate::redis::format::{Claim, Content, HEADER_LEN, Header, Kind, OWNER_LEN, Payload};
use crate::redis::invalidation::Channel;

const REPLACE: &str =
    each_key!(for "if redis.pcall('GETRANGE',key,0,#a-1)==a then redis.call('SET',key,b,'PX',c) reply='1' end");
/// Takes no memory, so it is admitted at `maxmemory`.
const OVERWRITE: &str = each_key!("#!lua flags=allow-oom", for
    "if redis.pcall('GETRANGE',key,0,#a-1)==a then \
     redis.call('SETRANGE',key,0,b) redis.call('PEXPIRE',key,c,'GT') reply='1' end");
const DELETE: &str = each_key!(for "if redis.pcall('GETRANGE',key,0,#a-1)==a then redis.call('UNLINK',key) end");

/// The key outlasts its lease, so that a holder who is late can still fill it if nobody has taken over.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) duration: Duration,
    /// How long a stored value is left alone after a failed load.
    pub(super) backoff: Duration,
}

/// The deadlines of an entry that is being stored.
pub(super) struct Deadlines {
    pub(super) loaded_at: Time,
    pub(super) refresh_at: Time,
    pub(super) fresh_until: Time,
    pub(super) keep_until: Time,
}

/// Dropped, it is released as after a failed load.
pub(super) struct Lease {
    channel: Arc<Channel>,
    key: Bytes,
    terms: Terms,
    claim: Claim,
    clock: RedisClock,
    /// The entry that stays readable beneath the lease.
    beneath: Option<Bytes>,
    held: bool,
}

pub(super) enum Bid {
    Won(Lease),
    /// With what the key holds, if that came back.
    Lost(Option<Reply>),
}

impl Lease {
    /// Takes the lease if the key still holds `seen`.
    pub(super) async fn bid<V>(
        channel: &Arc<Channel>,
        visit: &mut Visit,
        seen: &Entry<V>,
        terms: Terms,
    ) -> Result<Bid, StoreError> {
        // Not from a generator that an application can seed alike in every process.
        let token = RandomState::new().hash_one(()).max(1);
        let has_content = seen.header.is_some_and(|header| header.content.kind != Kind::Nothing);
        let mut lease = Self {
            channel: channel.clone(),
            key: visit.key.clone(),
            terms,
            claim: Claim { token, ..seen.claim() },
            clock: seen.clock,
            beneath: seen.raw.clone().filter(|_| has_content),
            held: true,
        };
        let (key, claim, life) = (lease.key.clone(), lease.extended(), millis(terms.duration + LINGER));
        let alone = || Header { claim, ..Header::default() }.before(&[]);
        let request = match seen.raw.as_ref().map(|raw| raw.slice(..raw.len().min(HEADER_LEN))) {
            None => Request::plain("SET", key, [alone(), "NX".into(), "GET".into(), "PX".into(), life]),
            Some(start) if has_content => Request::script(OVERWRITE, key, [start, claim.bytes(), life]),
            Some(start) => Request::script(REPLACE, key, [start, alone(), life]),
        };
        // A bid that timed out may yet win, so it is released.
        let reply = visit.send(channel, request).await.inspect_err(|error| lease.held = !error.did_nothing())?;
        lease.clock = reply.clock;
        // A `SET` that wins gives nothing back, and a script that wins gives something.
        lease.held = reply.bytes.is_some() == seen.raw.is_some();
        Ok(if lease.held { Bid::Won(lease) } else { Bid::Lost(seen.raw.is_none().then_some(reply)) })
    }

    /// Runs `work`, renewing the lease for as long as that takes.
    pub(super) async fn renewed_during<T>(&self, work: impl Future<Output = T>) -> T {
        let renewals = async {
            loop {
                tokio::time::sleep(self.terms.duration / 3).await;
                let renewal = self.write(OVERWRITE, self.extended().bytes(), self.terms.duration + LINGER);
                drop(self.channel.client.upkeep(renewal));
            }
        };
        tokio::select! {
            biased;
            output = work => output,
            never = renewals => never,
        }
    }

    /// Stores `payload` if the lease still holds. Says whether Redis had those bytes already.
    pub(super) async fn fill(mut self, visit: &mut Visit, payload: Payload, deadlines: Deadlines) -> bool {
        let header = Header {
            claim: Claim { token: 0, reload_at: self.clock.millis(deadlines.refresh_at), failing: false },
            content: Content {
                loaded_at: self.clock.millis(deadlines.loaded_at),
                fresh_until: self.clock.millis(deadlines.fresh_until),
                ..payload.content
            },
        };
        let life = deadlines.keep_until.since(Time::now());
        let unchanged = self.beneath.take().is_some_and(|raw| raw[HEADER_LEN..] == payload.bytes);
        let request = if unchanged {
            self.write(OVERWRITE, header.before(&[]), life)
        } else {
            self.write(REPLACE, header.before(&payload.bytes), life)
        };
        drop(payload);
        let filled = visit.send(&self.channel, request).await;
        self.held = filled.is_err_and(|error| error.did_nothing());
        unchanged
    }

    /// Releases the lease and removes the entry, which the load has shown to be out of date.
    pub(super) fn discard(mut self) {
        self.beneath = None;
    }

    fn extended(&self) -> Claim {
        Claim {
            reload_at: self.clock.millis(Time::now() + self.terms.duration + self.clock.uncertainty()),
            ..self.claim
        }
    }

    fn write(&self, script: &'static str, bytes: Bytes, life: Duration) -> Request {
        Request::script(script, self.key.clone(), [self.owner(), bytes, millis(life)]).overtaking()
    }

    fn owner(&self) -> Bytes {
        self.claim.bytes().slice(..OWNER_LEN)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.held {
            return;
        }
        let release = if self.beneath.is_some() {
            let reload_at = self.clock.millis(Time::now() + self.terms.backoff);
            self.write(OVERWRITE, Claim { token: 0, reload_at, failing: true }.bytes(), Duration::ZERO)
        } else {
            Request::script(DELETE, self.key.clone(), [self.owner()]).overtaking()
        };
        drop(self.channel.client.upkeep(release));
    }
}

/// Redis refuses a life of zero.
fn millis(life: Duration) -> Bytes {
    life.as_millis().max(1).to_string().into()
}
