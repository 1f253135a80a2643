//! The cache itself: Redis, its flights and the freshness policy. It knows nothing of tower.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;

use super::RedisCacheStats;
use super::entry::{Entry, Stored};
use super::load::Load;
use super::visit::Visit;
use crate::cached::{Outcome, Stamp, is_failure};
use crate::clock::Time;
use crate::context::LoadContext;
use crate::flight::{Flights, Landing, ResponseFuture};
use crate::freshness::Freshness;
use crate::redis::client::Reply;
use crate::redis::format::{Content, HEADER_LEN, Header, Kind, MAX_KEY_LEN, Name, Namespace, Packer, Payload};
use crate::redis::invalidation::{Channel, Link};
use crate::telemetry::{Counter, Labels};
use crate::{Cached, Error, Key, Keyspace, Source};

/// A value of this size takes long enough to encode or decode to hold up other tasks.
const LARGE: usize = 256 * 1024;

pub(super) struct Settings<K, V> {
    pub(super) freshness: Freshness,
    pub(super) lease: Duration,
    pub(super) packer: Packer<V>,
    pub(super) name_key: fn(&Namespace, &K) -> Option<Name>,
}

impl<K, V> Clone for Settings<K, V> {
    fn clone(&self) -> Self {
        Self { packer: self.packer.clone(), ..*self }
    }
}

pub(super) struct Tier<K, V> {
    pub(super) settings: Settings<K, V>,
    link: Arc<Link>,
    pub(super) flights: Arc<Flights<K, V>>,
    /// A value's size is known only after encoding, so one large value moves all encoding off the async threads.
    has_large_values: AtomicBool,
    /// Loads that are waiting for another instance.
    pub(super) waiting: AtomicU32,
    has_warned: AtomicBool,
    hits: Counter,
    misses: Counter,
    stale: Counter,
    undecodable: Counter,
    unstorable: Counter,
    pub(super) leased_loads: Counter,
    pub(super) unleased_loads: Counter,
    pub(super) lease_waits: Counter,
    pub(super) unchanged: Counter,
}

impl<K: Key, V: Send + Sync + 'static> Tier<K, V> {
    pub(super) fn new(keyspace: &Keyspace<K, V>, link: Arc<Link>, settings: Settings<K, V>) -> Arc<Self> {
        let labels = Labels::tier(keyspace.name(), "redis");
        let counter = |name| Counter::new(name, &labels);
        Arc::new(Self {
            settings,
            link,
            flights: Flights::new(keyspace, "redis"),
            has_large_values: AtomicBool::new(false),
            waiting: AtomicU32::new(0),
            has_warned: AtomicBool::new(false),
            hits: counter("levee_cache_hits_total"),
            misses: counter("levee_cache_misses_total"),
            stale: counter("levee_cache_stale_total"),
            undecodable: counter("levee_redis_undecodable_total"),
            unstorable: counter("levee_redis_unstorable_total"),
            leased_loads: counter("levee_redis_leased_loads_total"),
            unleased_loads: counter("levee_redis_unleased_loads_total"),
            lease_waits: counter("levee_redis_lease_waits_total"),
            unchanged: counter("levee_redis_unchanged_refreshes_total"),
        })
    }

    pub(super) fn channel(&self) -> &Arc<Channel> {
        &self.link.channel
    }

    /// Answers `request` from Redis, or through the future that `origin` makes of it.
    pub(super) async fn read<Req, F>(self: Arc<Self>, request: Req, origin: impl FnOnce(Req) -> F) -> Outcome<V>
    where
        Req: Borrow<K>,
        F: Future<Output = Outcome<V>> + Send + 'static,
    {
        self.link.start();
        let sight = 'look: {
            let Some(name) = self.name(request.borrow()) else { break 'look None };
            let mut visit = Visit::new(self.channel(), name, LoadContext::is_live());
            let Ok(reply) = visit.begin(self.channel()).await else { break 'look None };
            let entry = self.open(reply, visit.mark).await;
            if let Some(reading) = entry.read(Time::now()).filter(|reading| !reading.refresh_due) {
                return self.counted(&self.hits, reading.outcome);
            }
            Some((visit, entry))
        };
        let key = request.borrow().clone();
        self.reload(key, sight, Box::pin(origin(request))).await
    }

    /// Its futures are boxed, as each that they pass through would otherwise hold room for them, a hit's too.
    fn reload<F>(self: Arc<Self>, key: K, sight: Option<(Visit, Entry<V>)>, origin: F) -> ResponseFuture<V>
    where
        F: Future<Output = Outcome<V>> + Send + 'static,
    {
        let land = |landing: Landing<'_, K, V>| landing.outcome;
        let Some((visit, seen)) = sight else {
            let arrival = self.flights.board(&key, || None).arrive(Load::without_redis(self.clone(), origin), land);
            return ResponseFuture::boxed(arrival.map(move |outcome| self.counted(&self.misses, outcome)));
        };
        let urgency = LoadContext::current().urgency;
        let load = Box::pin(Load::new(self.clone(), visit, &seen).run(origin));
        let reading = seen.read(Time::now());
        let is_refresh = reading.is_some();
        if let Some(reading) = reading.filter(|_| urgency.is_live()) {
            if let Some(pilot) = self.flights.board_refresh(&key) {
                pilot.fly_in_background(load, land);
            }
            return ResponseFuture::ready(self.counted(&self.hits, reading.outcome));
        }
        let arrival = self.flights.board(&key, || None).arrive(load, land);
        ResponseFuture::boxed(async move {
            let mut arrival = std::pin::pin!(arrival);
            let outcome = tokio::select! {
                biased;
                outcome = &mut arrival => outcome,
                // The tier above is refreshing, and what Redis has is no newer. But it will do for a user who joins.
                () = urgency.promoted(), if is_refresh => match seen.read(Time::now()) {
                    Some(reading) => reading.outcome,
                    None => arrival.await,
                },
            };
            let fallback = if is_failure(&outcome) { seen.last_resort(Time::now()) } else { None };
            self.counted(&self.misses, fallback.unwrap_or(outcome))
        })
    }

    fn name(&self, key: &K) -> Option<Name> {
        let name = (self.settings.name_key)(&self.channel().names, key).filter(|name| name.text.len() <= MAX_KEY_LEN);
        if name.is_none() {
            self.report_unstorable("the key is longer than 8 KiB or serialises just like another");
        }
        name
    }

    /// Reads what Redis holds for a key with this [mark](Name::mark).
    pub(super) async fn open(self: &Arc<Self>, reply: Reply, mark: u32) -> Entry<V> {
        let size = |raw: &Bytes| Header::parse(raw).map_or(0, |header| raw.len().max(header.content.size as usize));
        if reply.bytes.as_ref().map_or(0, size) < LARGE {
            return self.decode(reply, mark);
        }
        self.has_large_values.store(true, Relaxed);
        let (tier, clock) = (self.clone(), reply.clock);
        tokio::task::spawn_blocking(move || tier.decode(reply, mark)).await.unwrap_or_else(|_| Entry::missing(clock))
    }

    fn decode(&self, Reply { bytes: raw, clock, .. }: Reply, mark: u32) -> Entry<V> {
        let Some(raw) = raw else { return Entry::missing(clock) };
        let (header, policy) = (Header::parse(&raw), self.settings.freshness);
        let stored = match header.map(|header| header.content) {
            Some(Content { kind: Kind::Nothing, .. }) => return Entry { raw: Some(raw), header, clock, stored: None },
            // An entry with no mark is from a writer that sets none.
            Some(content) if [mark, 0].contains(&(content.schema ^ self.settings.packer.schema)) => {
                let fresh_until = clock.local(content.fresh_until);
                if content.kind == Kind::Absence {
                    Some(Stored { outcome: Err(Error::not_found_until(fresh_until)), fresh_until, policy })
                } else {
                    self.settings.packer.unpack(&content, &raw[HEADER_LEN..]).map(|value| {
                        let policy = self.flights.keyspace.freshness_of(&value, policy);
                        let (loaded_at, source) = (clock.local(content.loaded_at), Source::Redis);
                        let stamp = Stamp { loaded_at, fresh_until, source, stale: false, storable: true };
                        Stored { outcome: Ok(Cached::stamped(value, stamp)), fresh_until, policy }
                    })
                }
            }
            _ => None,
        };
        if stored.is_none() {
            self.undecodable.increment();
        }
        Entry { raw: Some(raw), header, clock, stored }
    }

    /// `None` if the value cannot be stored.
    pub(super) async fn pack(&self, value: &Cached<V>) -> Option<Payload> {
        let packer = &self.settings.packer;
        let packed = match (!self.has_large_values.load(Relaxed)).then(|| packer.encode(value)).transpose() {
            Err(reason) => Err(reason),
            Ok(Some(encoded)) if encoded.len() < LARGE => Ok(packer.pack(encoded)),
            Ok(encoded) => {
                self.has_large_values.store(true, Relaxed);
                let (packer, value) = (packer.clone(), value.clone());
                let pack = move || Ok(packer.pack(encoded.map_or_else(|| packer.encode(&value), Ok)?));
                tokio::task::spawn_blocking(pack).await.ok()?
            }
        };
        packed.inspect_err(|reason| self.report_unstorable(reason)).ok()
    }

    fn report_unstorable(&self, reason: &str) {
        self.unstorable.increment();
        if !self.has_warned.swap(true, Relaxed) {
            let keyspace = self.flights.keyspace.name();
            tracing::warn!(keyspace, reason, "served but not stored in Redis; further cases are only counted");
        }
    }

    fn counted(&self, reads: &Counter, outcome: Outcome<V>) -> Outcome<V> {
        reads.increment();
        if outcome.as_ref().is_ok_and(Cached::is_stale) {
            self.stale.increment();
        }
        outcome
    }

    pub(super) fn stats(&self) -> RedisCacheStats {
        RedisCacheStats {
            hits: self.hits.get(),
            misses: self.misses.get(),
            stale: self.stale.get(),
            merged: self.flights.merged.get(),
            leased_loads: self.leased_loads.get(),
            unleased_loads: self.unleased_loads.get(),
            lease_waits: self.lease_waits.get(),
            unchanged: self.unchanged.get(),
            undecodable: self.undecodable.get(),
            unstorable: self.unstorable.get(),
        }
    }
}
