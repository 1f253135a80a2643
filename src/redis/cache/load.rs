//! One flight's work: take the lease or wait for its holder, load, and fill.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::entry::Entry;
use super::lease::{Bid, Deadlines, Lease, Terms};
use super::tier::Tier;
use super::visit::Visit;
use crate::cached::{Outcome, is_failure};
use crate::clock::Time;
use crate::context::LoadContext;
use crate::freshness::Life;
use crate::redis::StoreError;
use crate::redis::client::{RedisClock, Reply};
use crate::redis::format::Header;
use crate::{Error, Key};

/// After this many holders a waiter loads by itself, or a key that is written faster than it loads would starve it.
const MAX_LEASES_WAITED: u32 = 2;
/// Bounds the bids that are lost to leases which are gone again at the next look.
const MAX_LOOKS: u32 = 8;
const FIRST_POLL: Duration = Duration::from_millis(1);
const POLL: Duration = Duration::from_millis(8);
/// Keeps all the waiters of a layer to 50,000 polls a second.
const POLL_PER_WAITER: Duration = Duration::from_micros(20);

pub(super) struct Load<K, V> {
    tier: Arc<Tier<K, V>>,
    visit: Visit,
    /// Set if the leader found no key, and so can bid without a second look.
    found_nothing: Option<RedisClock>,
    /// The version of the entry that this load is to replace.
    outgoing: Option<(u64, u64)>,
}

enum Turn<V> {
    Leased(Lease),
    Answered(Outcome<V>),
    /// The holder of this token is too slow to rely on.
    Overdue(u64),
    Unleased,
}

impl<K: Key, V: Send + Sync + 'static> Load<K, V> {
    /// `seen` is only a hint. It was read before the flight began, so an invalidation may lie between
    /// it and the callers who join.
    pub(super) fn new(tier: Arc<Tier<K, V>>, visit: Visit, seen: &Entry<V>) -> Self {
        Self { tier, visit, found_nothing: seen.raw.is_none().then_some(seen.clock), outgoing: seen.version() }
    }

    /// Its steps are boxed to keep each future under 1 KiB, above which allocators are much slower.
    pub(super) async fn run(mut self, origin: impl Future<Output = Outcome<V>>) -> Outcome<V> {
        let lease = match Box::pin(self.take_turn()).await {
            Ok(Turn::Leased(lease)) => lease,
            Ok(Turn::Answered(outcome)) => return outcome,
            // A load that starts this late may not end in time, so the holder's value still counts.
            Ok(Turn::Overdue(token)) => {
                return tokio::select! {
                    biased;
                    outcome = Self::without_redis(self.tier.clone(), origin) => outcome,
                    Some(outcome) = Box::pin(self.filled_by(token)) => outcome,
                };
            }
            Ok(Turn::Unleased) | Err(_) => return Self::without_redis(self.tier, origin).await,
        };
        let tier = &*self.tier;
        tier.leased_loads.increment();
        let loaded = lease.renewed_during(async {
            let (outcome, deadlines) = limit(tier, origin.await);
            let storable = match (deadlines, &outcome) {
                (Some(deadlines), Ok(value)) => tier.pack(value).await.map(|payload| (payload, deadlines)),
                (Some(deadlines), Err(_)) => Some((tier.settings.packer.absence(), deadlines)),
                (None, _) => None,
            };
            (outcome, storable)
        });
        let (outcome, storable) = loaded.await;
        match storable {
            Some((mut payload, deadlines)) => {
                payload.content.schema ^= self.visit.mark;
                let unchanged = Box::pin(lease.fill(&mut self.visit, payload, deadlines)).await;
                tier.unchanged.add(unchanged.into());
            }
            None if is_failure(&outcome) => drop(lease),
            None => lease.discard(),
        }
        outcome
    }

    /// A load without a lease never writes to Redis.
    pub(super) async fn without_redis(tier: Arc<Tier<K, V>>, origin: impl Future<Output = Outcome<V>>) -> Outcome<V> {
        tier.unleased_loads.increment();
        limit(&tier, origin.await).0
    }

    async fn take_turn(&mut self) -> Result<Turn<V>, StoreError> {
        let tier = self.tier.clone();
        let channel = tier.channel();
        let terms = Terms { duration: tier.settings.lease, backoff: tier.settings.freshness.refresh_backoff };
        let started = Time::now();
        let give_up = started + LoadContext::current().deadline.unwrap_or(Time::NEVER).since(started) / 2;
        let mut next = self.found_nothing.map(|clock| Reply { bytes: None, clock, left: Duration::ZERO });
        let mut leases_waited = 0;
        for _ in 0..MAX_LOOKS {
            let reply = match next.take() {
                Some(reply) => reply,
                None => self.visit.get(channel).await?,
            };
            let entry = tier.open(reply, self.visit.mark).await;
            let now = Time::now();
            if let Some(outcome) = self.settled_by(&entry, now) {
                return Ok(Turn::Answered(outcome));
            }
            if entry.is_leased(now) {
                leases_waited += 1;
                if leases_waited > MAX_LEASES_WAITED {
                    break;
                }
                tier.lease_waits.increment();
                if !Box::pin(self.wait_out(entry.claim().token, give_up)).await? {
                    return Ok(Turn::Overdue(entry.claim().token));
                }
                continue;
            }
            match Lease::bid(channel, &mut self.visit, &entry, terms).await? {
                Bid::Won(lease) => return Ok(Turn::Leased(lease)),
                Bid::Lost(reply) => next = reply,
            }
        }
        Ok(Turn::Unleased)
    }

    /// The answer that the holder of `token` leaves, if any.
    async fn filled_by(&mut self, token: u64) -> Option<Outcome<V>> {
        self.wait_out(token, Time::NEVER).await.ok()?;
        let reply = self.visit.get(self.tier.channel()).await.ok()?;
        let entry = self.tier.open(reply, self.visit.mark).await;
        self.settled_by(&entry, Time::now())
    }

    /// The answer, if another instance has brought a newer one, or has just failed to.
    fn settled_by(&self, entry: &Entry<V>, now: Time) -> Option<Outcome<V>> {
        let is_newer = entry.version() != self.outgoing && entry.is_fresh(now);
        let is_backing_off = entry.claim().failing && !entry.is_due(now);
        entry.read(now).filter(|_| is_newer || is_backing_off).map(|reading| reading.outcome)
    }

    /// Says whether the lease of `token` ended before `give_up`.
    async fn wait_out(&mut self, token: u64, give_up: Time) -> Result<bool, StoreError> {
        let waiter = Waiter::new(&self.tier.waiting);
        let mut pause = FIRST_POLL;
        while Time::now() < give_up {
            let poll_at = Time::now() + pause.max(POLL_PER_WAITER * waiter.0.load(Relaxed));
            tokio::time::sleep_until(poll_at.min(give_up).instant()).await;
            pause = POLL.min(pause * 2);
            let reply = self.visit.peek(self.tier.channel()).await?;
            let claim = reply.bytes.as_deref().and_then(Header::parse).unwrap_or_default().claim;
            if claim.token != token || reply.clock.has_surely_passed(claim.reload_at, Time::now()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Bounds an outcome's life by this tier's TTL, for the tiers above. It has no deadlines if it is not to be stored.
fn limit<K: Key, V: Send + Sync + 'static>(tier: &Tier<K, V>, outcome: Outcome<V>) -> (Outcome<V>, Option<Deadlines>) {
    let (policy, now) = (tier.settings.freshness, Time::now());
    match outcome {
        _ if is_failure(&outcome) => (outcome, None),
        Ok(value) => {
            let policy = tier.flights.keyspace.freshness_of(&value, policy);
            let Some(Life { refresh_at, fresh_until }) = policy.life_of(value.stamp(), None, now) else {
                return (Ok(value), None);
            };
            let (loaded_at, keep_until) = (value.stamp().loaded_at, policy.keep_until(fresh_until));
            let value = value.restamp(|stamp| stamp.fresh_until = fresh_until);
            (Ok(value), Some(Deadlines { loaded_at, refresh_at, fresh_until, keep_until }))
        }
        Err(absence) => {
            let Some(until) = policy.absence_until(&absence, now) else { return (Err(absence), None) };
            let deadlines = Deadlines { loaded_at: now, refresh_at: until, fresh_until: until, keep_until: until };
            (Err(Error::not_found_until(until)), Some(deadlines))
        }
    }
}

struct Waiter<'a>(&'a AtomicU32);

impl<'a> Waiter<'a> {
    fn new(waiting: &'a AtomicU32) -> Self {
        waiting.fetch_add(1, Relaxed);
        Self(waiting)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
