//! The count of how keys ended.

use crate::cached::Outcome;
use crate::telemetry::{Counter, Labels};
use crate::{Error, ErrorKind, Source};

/// How the keys of a [`WarmUp`](super::WarmUp) have ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "some keys may have failed"]
pub struct WarmUpReport {
    /// Keys that the origin gave.
    pub loaded: u64,
    /// Keys that a cache had.
    pub already_cached: u64,
    /// Keys that do not exist.
    pub not_found: u64,
    /// Keys that are still cold.
    pub failed: u64,
    /// Why the first of those failed.
    pub first_error: Option<Error>,
}

impl WarmUpReport {
    /// The keys that have ended, however they did.
    pub fn done(&self) -> u64 {
        self.loaded + self.already_cached + self.not_found + self.failed
    }
}

pub(super) struct Books {
    pub(super) report: WarmUpReport,
    exported: [Counter; 4],
}

impl Books {
    pub(super) fn new(keyspace: &str) -> Self {
        let labels = Labels::keyspace(keyspace);
        let counter = |outcome| Counter::new("levee_warm_up_keys_total", &labels.with("outcome", outcome));
        Self { report: WarmUpReport::default(), exported: ["loaded", "cached", "not_found", "failed"].map(counter) }
    }

    /// Counts `outcome`, and gives its error if it is a failure.
    pub(super) fn enter<V>(&mut self, outcome: Outcome<V>) -> Option<Error> {
        let (report, [loaded, cached, not_found, failed]) = (&mut self.report, &self.exported);
        let (count, exported, failure) = match outcome {
            Ok(value) if value.stamp().source == Source::Origin => (&mut report.loaded, loaded, None),
            Ok(_) => (&mut report.already_cached, cached, None),
            Err(error) if error.kind() == ErrorKind::NotFound => (&mut report.not_found, not_found, None),
            Err(error) => {
                report.first_error.get_or_insert_with(|| error.clone());
                (&mut report.failed, failed, Some(error))
            }
        };
        *count += 1;
        exported.increment();
        failure
    }
}
