//! Reads the hot keys on a schedule.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::detector::Detector;
use super::ranking::TICK;
use super::tally::Id;
use crate::cached::Outcome;
use crate::clock::Time;
use crate::context::LoadContext;
use crate::keyspace::{Forgotten, Tier};
use crate::{Key, Levee};

const READS_AT_ONCE: usize = 256;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// Keeps hot keys fresh until it is dropped. See [`HotKeysLayer::keep_fresh`](super::HotKeysLayer::keep_fresh).
#[derive(Debug)]
#[must_use = "refreshing stops when this is dropped"]
pub struct Refresher(AbortHandle);

impl Refresher {
    #[track_caller]
    pub(super) fn start<K: Key, V: Send + Sync + 'static>(
        detector: Arc<Detector<K>>,
        levee: Levee<K, V>,
        period: Duration,
    ) -> Self {
        let turns = Semaphore::new(READS_AT_ONCE);
        let schedule = Arc::new(Schedule { detector, levee, period, turns, emptied: Notify::new() });
        schedule.levee.keyspace().members().add_tier(&schedule);
        Self(tokio::spawn(async move { schedule.run().await }).abort_handle())
    }
}

impl Drop for Refresher {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Schedule<K, V> {
    detector: Arc<Detector<K>>,
    levee: Levee<K, V>,
    period: Duration,
    turns: Semaphore,
    emptied: Notify,
}

impl<K: Key, V: Send + Sync + 'static> Schedule<K, V> {
    /// Each key has a loop of its own, so a slow one delays no other.
    async fn run(&self) {
        let (mut followed, mut loops) = (HashSet::default(), FuturesUnordered::new());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(cooled) = loops.next() => {
                    followed.remove(&cooled);
                    continue;
                }
                () = self.emptied.notified() => {
                    followed.clear();
                    loops.clear();
                }
                _ = ticks.tick() => {}
            }
            for (id, key) in self.detector.hot(|id| !followed.contains(&id)) {
                followed.insert(id);
                loops.push(self.follow(id, key));
            }
        }
    }

    async fn follow(&self, id: Id, key: K) -> Id {
        while self.detector.is_hot(id) {
            let turn = self.turns.acquire().await;
            let pause = self.pause_after(LoadContext::background().scope(self.levee.get(key.clone())).await);
            drop(turn);
            sleep(pause).await;
        }
        id
    }

    /// Halving the time that is left lands a read early in the refresh-ahead span, whatever its length.
    fn pause_after(&self, outcome: Outcome<V>) -> Duration {
        let wanted = match outcome {
            Ok(value) if value.stamp().storable && !value.is_stale() => {
                Some(value.stamp().fresh_until.since(Time::now()) / 2)
            }
            Ok(_) => None,
            Err(error) => error.retry_after(),
        };
        wanted.map_or(self.period, |pause| pause.max(SHORTEST_PAUSE).min(self.period))
    }
}

impl<K: Key, V: Send + Sync + 'static> Tier<K> for Schedule<K, V> {
    fn forget_all(&self) -> Forgotten {
        self.emptied.notify_one();
        None
    }
}
