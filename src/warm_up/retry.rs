//! Reads one key until it is warm or not worth another try.

use std::time::Duration;

use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use crate::cached::Outcome;
use crate::clock::{AtomicTime, Time};
use crate::context::LoadContext;
use crate::{Error, ErrorKind, Key, Levee, Source};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A stale value or a fallback hides its cause, which may be a refusal or may be for good.
const STAND_IN_RETRIES: u32 = 6;

pub(super) struct Reader<K, V> {
    levee: Levee<K, V>,
    patience: Duration,
    /// One for the whole run, or a dead origin would cost each key its own wait.
    gives_up_at: AtomicTime,
}

impl<K: Key, V: Send + Sync + 'static> Reader<K, V> {
    pub(super) fn new(levee: Levee<K, V>, patience: Duration) -> Self {
        Self { levee, patience, gives_up_at: AtomicTime::new(Time::NEVER) }
    }

    pub(super) async fn warm(&self, key: K) -> (K, Outcome<V>) {
        // A run of hits never waits, and must still let other tasks have a turn.
        consume_budget().await;
        let (mut backoff, mut stand_ins) = (FIRST_PAUSE, 0);
        loop {
            let (error, retry_after) = match LoadContext::background().scope(self.levee.get(key.clone())).await {
                Ok(value) if value.is_stale() || value.stamp().source == Source::Fallback => {
                    stand_ins += 1;
                    let error = Error::new("a stale value or a fallback stood in for its answer");
                    (error, (stand_ins <= STAND_IN_RETRIES).then_some(backoff))
                }
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    let retry_after = error.retry_after();
                    (error, retry_after)
                }
                answer => {
                    self.gives_up_at.set(Time::NEVER);
                    return (key, answer);
                }
            };
            let Some(pause) = retry_after.and_then(|after| self.pause(after, backoff)) else {
                return (key, Err(error));
            };
            sleep(pause).await;
            backoff = LONGEST_PAUSE.min(backoff * 2);
        }
    }

    /// `None` once patience has run out. The random part keeps refused keys from returning together.
    fn pause(&self, retry_after: Duration, backoff: Duration) -> Option<Duration> {
        let now = Time::now();
        self.gives_up_at.replace(Time::NEVER, now + self.patience);
        let left = self.gives_up_at.get().since(now);
        (!left.is_zero()).then(|| retry_after.saturating_add(backoff.mul_f64(fastrand::f64())).min(left))
    }
}
