//! Exports through the `metrics` crate.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::Handle;

use super::Labels;
use super::counter::Cells;

/// After this many exports of single events, a counter rests and then exports them in one sum.
/// A recorder's counter is one atomic, which would be the slowest part of a hit on two threads.
const EXPORTS_BEFORE_REST: u64 = 256;
const REST: Duration = Duration::from_millis(100);

/// A handle that is taken at first use, so the recorder may be installed after the layers are built.
#[derive(Debug)]
struct Metric<H> {
    name: &'static str,
    labels: Labels,
    handle: OnceLock<H>,
}

impl<H> Metric<H> {
    fn new(name: &'static str, labels: &Labels) -> Self {
        Self { name, labels: labels.clone(), handle: OnceLock::new() }
    }

    fn handle(&self, register: impl FnOnce(&'static str, &[(&'static str, String)]) -> H) -> &H {
        self.handle.get_or_init(|| register(self.name, &self.labels.0))
    }
}

/// Keeps a recorder's counter up with a [`Counter`](super::Counter).
pub(super) struct Export {
    metric: Metric<metrics::Counter>,
    exported: AtomicU64,
    exports: AtomicU64,
    resting: AtomicBool,
}

impl Export {
    pub(super) fn new(name: &'static str, labels: &Labels) -> Self {
        // A series that starts at zero lets `rate()` see its first event.
        metrics::counter!(name, &labels.0).increment(0);
        Self { metric: Metric::new(name, labels), exported: 0.into(), exports: 0.into(), resting: false.into() }
    }

    #[inline]
    pub(super) fn changed(cells: &Arc<Cells>) {
        if !cells.export.resting.load(Relaxed) {
            Self::export_or_rest(cells);
        }
    }

    #[cold]
    fn export_or_rest(cells: &Arc<Cells>) {
        let this = &cells.export;
        this.catch_up(cells.total());
        if (this.exports.fetch_add(1, Relaxed) + 1).is_multiple_of(EXPORTS_BEFORE_REST)
            && let Ok(runtime) = Handle::try_current()
        {
            this.resting.store(true, Relaxed);
            let rest = Rest(cells.clone());
            runtime.spawn(async move {
                tokio::time::sleep(REST).await;
                drop(rest);
            });
        }
    }

    fn catch_up(&self, total: u64) {
        let news = total.saturating_sub(self.exported.fetch_max(total, Relaxed));
        self.metric.handle(|name, labels| metrics::counter!(name, labels)).increment(news);
    }
}

/// Ends a rest, also if the runtime drops its task.
struct Rest(Arc<Cells>);

impl Drop for Rest {
    fn drop(&mut self) {
        self.0.export.resting.store(false, SeqCst);
        self.0.export.catch_up(self.0.total());
    }
}

#[derive(Debug)]
pub(crate) struct Gauge(Metric<metrics::Gauge>);

impl Gauge {
    pub(crate) fn new(name: &'static str, labels: &Labels) -> Self {
        metrics::gauge!(name, &labels.0).increment(0);
        Self(Metric::new(name, labels))
    }

    pub(crate) fn set(&self, value: f64) {
        self.0.handle(|name, labels| metrics::gauge!(name, labels)).set(value);
    }
}

/// Of durations, in seconds.
#[derive(Debug)]
pub(crate) struct Histogram(Metric<metrics::Histogram>);

impl Histogram {
    pub(crate) fn new(name: &'static str, labels: &Labels) -> Self {
        Self(Metric::new(name, labels))
    }

    pub(crate) fn record(&self, measure: impl FnOnce() -> Duration) {
        self.0.handle(|name, labels| metrics::histogram!(name, labels)).record(measure());
    }
}
