//! When a filter is rebuilt, and whether it can be trusted meanwhile.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::{Backing, Settings, pace};
use crate::Error;
use crate::sync::Mutex;
use crate::telemetry::{Counter, Gauge, Labels};

/// Scans are numbered from 1, and each number here names one.
#[derive(Default)]
struct Progress {
    started: u64,
    ended: u64,
    built: u64,
    /// The guard is open until this scan, or a later one, is built.
    needed: u64,
    /// Starts after the rest.
    wanted: u64,
    /// Whether other instances are likely to want it too.
    wanted_by_fleet: bool,
    /// Starts at once.
    demanded: u64,
    failure: Option<Error>,
}

impl Progress {
    fn want(&mut self, in_fleet: bool) {
        (self.wanted, self.wanted_by_fleet) = (self.started + 1, in_fleet);
    }

    fn is_wanted(&self) -> bool {
        self.wanted > self.started
    }

    fn is_demanded(&self) -> bool {
        self.demanded > self.started
    }

    /// `None` while there is more to wait for: a build from `needed` on, or a failure from `awaited` on.
    fn outcome(&self, needed: u64, awaited: u64) -> Option<Result<(), Error>> {
        if self.built >= needed {
            return Some(Ok(()));
        }
        self.failure.clone().filter(|_| self.ended >= awaited).map(Err)
    }
}

pub(super) struct Scans<K> {
    backing: Arc<dyn Backing<K>>,
    keyspace: String,
    pub(super) settings: Mutex<Settings>,
    progress: watch::Sender<Progress>,
    trusted: AtomicBool,
    running: AtomicBool,
    task: Mutex<Option<AbortHandle>>,
    pub(super) completed: Counter,
    pub(super) failed: Counter,
    fill: Gauge,
}

impl<K> Scans<K> {
    /// Ends the task, and with it any scan.
    pub(super) fn stop(&self) {
        if let Some(task) = self.task.lock().take() {
            task.abort();
        }
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_modify(|progress| {
            change(progress);
            self.trusted.store(progress.built >= progress.needed, SeqCst);
        });
    }
}

impl<K: 'static> Scans<K> {
    pub(super) fn new(keyspace: &str, backing: Arc<dyn Backing<K>>) -> Arc<Self> {
        let labels = Labels::keyspace(keyspace);
        Arc::new(Self {
            backing,
            keyspace: keyspace.to_owned(),
            settings: Mutex::default(),
            progress: watch::Sender::new(Progress { needed: 1, ..Progress::default() }),
            trusted: false.into(),
            running: false.into(),
            task: Mutex::new(None),
            completed: Counter::new("levee_bloom_scans_total", &labels),
            failed: Counter::new("levee_bloom_failed_scans_total", &labels),
            fill: Gauge::new("levee_bloom_fill_ratio", &labels),
        })
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.trusted.load(SeqCst)
    }

    /// Opens the guard until a scan that has not begun yet is built.
    pub(super) fn distrust(&self, reason: &str, in_fleet: bool) {
        if self.is_trusted() {
            tracing::warn!(keyspace = self.keyspace, reason, "the Bloom guard is open until it has rescanned");
        }
        self.update(|progress| {
            progress.want(in_fleet);
            progress.needed = progress.wanted;
        });
    }

    pub(super) fn rescan_early(&self, in_fleet: bool) {
        self.update(|progress| progress.want(in_fleet));
    }

    pub(super) async fn wait_until_built(self: &Arc<Self>) -> Result<(), Error> {
        let next_to_end = self.progress.borrow().ended + 1;
        self.wait_for(|progress| progress.outcome(progress.needed, next_to_end)).await
    }

    pub(super) async fn rebuild(self: &Arc<Self>) -> Result<(), Error> {
        let mut scan = 0;
        self.update(|progress| {
            scan = progress.started + 1;
            progress.demanded = scan;
        });
        self.wait_for(|progress| progress.outcome(scan, scan)).await
    }

    async fn wait_for<T>(self: &Arc<Self>, outcome: impl Fn(&Progress) -> Option<T>) -> T {
        let mut progress = self.progress.subscribe();
        loop {
            self.keep_running();
            if let Some(outcome) = outcome(&progress.borrow_and_update()) {
                return outcome;
            }
            // Cannot fail: `self` holds the sender.
            let _ = progress.changed().await;
        }
    }

    /// Starts the task if there is a runtime, also after an earlier runtime has dropped it.
    pub(super) fn keep_running(self: &Arc<Self>) {
        if !self.running.load(SeqCst)
            && let Ok(runtime) = Handle::try_current()
            && !self.running.swap(true, SeqCst)
        {
            let running = Running(self.clone());
            *self.task.lock() = Some(runtime.spawn(async move { running.0.run().await }).abort_handle());
        }
    }

    async fn run(&self) {
        let mut failures = 0;
        // A new instance replays the fleet's old events, which no other is acting on.
        let mut is_starting = true;
        loop {
            let began = Instant::now();
            let built = self.scan().await;
            let period = pace::period(self.settings.lock().rescan_every);
            if !built {
                self.pause(pace::backoff(failures).min(period), Progress::is_demanded).await;
                failures += 1;
                continue;
            }
            failures = 0;
            let rest = pace::rest(began.elapsed()).min(period);
            self.pause(rest, Progress::is_demanded).await;
            is_starting &= self.progress.borrow().is_wanted();
            let called_for = self.pause(period - rest, |scans| scans.is_demanded() || scans.is_wanted()).await;
            if called_for && !is_starting && self.progress.borrow().wanted_by_fleet {
                self.pause(pace::stagger(self.backing.size().keys).min(period), Progress::is_demanded).await;
            }
        }
    }

    /// Says whether it was cut short.
    async fn pause(&self, longest: Duration, until: impl FnMut(&Progress) -> bool) -> bool {
        timeout(longest, self.progress.subscribe().wait_for(until)).await.is_ok()
    }

    /// Says whether it succeeded.
    async fn scan(&self) -> bool {
        self.update(|progress| progress.started += 1);
        let settings = *self.settings.lock();
        let rebuilt = AssertUnwindSafe(async { self.backing.rebuild(settings).await }).catch_unwind().await;
        let failure = rebuilt.unwrap_or_else(|panic| Err(Error::panicked(panic))).err();
        let built = failure.is_none();
        self.report(failure.as_ref());
        self.update(|progress| {
            progress.ended = progress.started;
            progress.built = if built { progress.started } else { progress.built };
            progress.failure = failure;
        });
        built
    }

    fn report(&self, failure: Option<&Error>) {
        let keyspace = &self.keyspace;
        if let Some(error) = failure {
            self.failed.increment();
            if self.progress.borrow().failure.is_none() {
                tracing::warn!(keyspace, %error, "the Bloom guard's scan failed, and is being retried");
            }
        } else {
            let size = self.backing.size();
            self.completed.increment();
            self.fill.set(size.fill());
            tracing::info!(keyspace, keys = size.keys, bytes = size.bytes, "the Bloom guard's filter is built");
        }
    }
}

/// Lets a waiter on another runtime start the task again.
struct Running<K>(Arc<Scans<K>>);

impl<K> Drop for Running<K> {
    fn drop(&mut self) {
        self.0.update(|_| self.0.running.store(false, SeqCst));
    }
}
