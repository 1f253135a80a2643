//! The detector: the threads' tallies, gathered into one ranking. It knows nothing of tower.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashSet;
use foldhash::quality::RandomState;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::sleep_until;

use super::ranking::{MAX_TRACKED, Ranking, TICK, Threshold, ticks};
use super::tally::{Id, Tally};
use super::{HotKey, HotKeysStats};
use crate::Key;
use crate::clock::{AtomicTime, Time};
use crate::sync::Mutex;
use crate::telemetry::{Counter, Gauge, Labels};

pub(super) struct Detector<K> {
    hasher: RandomState,
    tally: Tally,
    threshold: Threshold,
    started: Time,
    ranking: Mutex<Ranking>,
    verdict: ArcSwap<Verdict>,
    next_harvest: AtomicTime,
    /// Counting needs only hashes, so a key is copied just once, when it gets busy.
    names: papaya::HashMap<Id, K, foldhash::fast::RandomState>,
    harvester: Mutex<Option<AbortHandle>>,
    reads: Counter,
    hot_keys: Gauge,
}

/// What the last harvest found.
#[derive(Default)]
struct Verdict {
    hot: HashSet<Id>,
    by_rank: Vec<Id>,
    total_in_second: u64,
}

impl<K: Key> Detector<K> {
    pub(super) fn new(keyspace: &str, threshold: Threshold, window: Duration) -> Arc<Self> {
        let (labels, started) = (Labels::keyspace(keyspace), Time::now());
        Arc::new(Self {
            hasher: RandomState::default(),
            tally: Tally::default(),
            threshold,
            started,
            ranking: Mutex::new(Ranking::new(window)),
            verdict: ArcSwap::default(),
            next_harvest: AtomicTime::new(started + TICK),
            names: papaya::HashMap::default(),
            harvester: Mutex::new(None),
            reads: Counter::new("levee_hot_key_reads_total", &labels),
            hot_keys: Gauge::new("levee_hot_keys", &labels),
        })
    }

    #[inline]
    pub(super) fn id(&self, key: &(impl Hash + ?Sized)) -> Id {
        Id::from_hash(self.hasher.hash_one(key))
    }

    #[inline]
    pub(super) fn record(self: &Arc<Self>, key: &K) {
        let id = self.id(key);
        if self.tally.count(id) {
            self.name(id, key);
        }
    }

    #[cold]
    fn name(self: &Arc<Self>, id: Id, key: &K) {
        let names = self.names.pin();
        if !names.contains_key(&id) && names.len() < 2 * MAX_TRACKED {
            names.insert(id, key.clone());
        }
        self.keep_harvesting();
    }

    /// Starts the task if there is a runtime, also after an earlier runtime has dropped it.
    fn keep_harvesting(self: &Arc<Self>) {
        if let Some(mut task) = self.harvester.try_lock()
            && task.as_ref().is_none_or(AbortHandle::is_finished)
            && let Ok(runtime) = Handle::try_current()
        {
            self.catch_up();
            *task = Some(runtime.spawn(Self::harvest_each_tick(Arc::downgrade(self))).abort_handle());
        }
    }

    async fn harvest_each_tick(this: Weak<Self>) {
        while let Some(due) = this.upgrade().map(|this| this.next_harvest.get()) {
            sleep_until(due.instant()).await;
            this.upgrade().inspect(|this| this.harvest(&mut this.ranking.lock()));
        }
    }

    /// Harvests if the task is a whole tick late.
    fn catch_up(&self) {
        if self.next_harvest.get() + TICK <= Time::now() {
            self.harvest(&mut self.ranking.lock());
        }
    }

    fn harvest(&self, ranking: &mut Ranking) {
        let reads = self.tally.harvest(|id, count| ranking.add(id, count));
        if reads > 0 {
            self.reads.add(reads);
            ranking.judge(reads, self.threshold);
        }
        let (tick, tracked) = (ticks(Time::now().since(self.started)), ranking.tracked());
        let total_in_second = ranking.total_in_second();
        ranking.slide_to(tick);
        if reads > 0 || ranking.tracked() < tracked {
            self.names.pin().retain(|&id, _| ranking.tracks(id));
        }
        let by_rank = ranking.hot_by_rank();
        if reads > 0 {
            // In heavy traffic, a key can reach a low threshold and never look busy to any one thread.
            let names = self.names.pin();
            self.tally.seek_names(by_rank.iter().copied().filter(|id| !names.contains_key(id)));
        }
        self.hot_keys.set(by_rank.len() as f64);
        self.verdict.store(Arc::new(Verdict { hot: by_rank.iter().copied().collect(), by_rank, total_in_second }));
        self.next_harvest.set(self.started + TICK.mul_f64((tick + 1) as f64));
    }

    pub(super) fn is_hot(&self, id: Id) -> bool {
        self.catch_up();
        let verdict = self.verdict.load();
        verdict.hot.contains(&id) || {
            // A sudden crowd should not have to wait for the harvest.
            let (reads, total) = self.tally.unharvested(id);
            self.threshold.is_reached(reads, total + verdict.total_in_second)
        }
    }

    /// The hot keys that are `wanted`, busiest first.
    pub(super) fn hot(&self, wanted: impl Fn(Id) -> bool) -> Vec<(Id, K)> {
        let (verdict, names) = (self.verdict.load(), self.names.pin());
        let wanted = verdict.by_rank.iter().filter(|&&id| wanted(id));
        wanted.filter_map(|&id| Some((id, names.get(&id)?.clone()))).collect()
    }

    pub(super) fn hottest(&self, count: usize) -> Vec<HotKey<K>> {
        let mut ranking = self.ranking.lock();
        self.harvest(&mut ranking);
        let (verdict, names) = (self.verdict.load(), self.names.pin());
        let named = ranking.rates(Time::now().since(self.started)).filter_map(|(id, per_second)| {
            Some(HotKey { key: names.get(&id)?.clone(), per_second, is_hot: verdict.hot.contains(&id) })
        });
        named.take(count).collect()
    }

    pub(super) fn stats(&self) -> HotKeysStats {
        let mut ranking = self.ranking.lock();
        self.harvest(&mut ranking);
        let hot_keys = self.verdict.load().hot.len() as u64;
        HotKeysStats { reads: self.reads.get(), hot_keys, tracked_keys: ranking.tracked() as u64 }
    }
}

impl<K> Drop for Detector<K> {
    fn drop(&mut self) {
        self.harvester.get_mut().iter().for_each(AbortHandle::abort);
    }
}
