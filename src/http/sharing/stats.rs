//! Counts how requests were answered.

use super::Label;
use crate::telemetry::{Counter, Labels};

/// How an HTTP or gRPC adapter has answered so far. A request that ends in an error is in no count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResponseStats {
    /// Answered from a cache with a fresh response.
    pub hits: u64,
    /// Answered from a cache with a stale response.
    pub stale: u64,
    /// Shared another request's load.
    pub collapsed: u64,
    /// Led a load of a response that may be shared.
    pub misses: u64,
    /// Led a load that the origin answered with 304.
    pub revalidated: u64,
    /// Were looked up, and got a response from the origin that was theirs alone.
    pub unshared: u64,
    /// Went to the origin with no look-up.
    pub bypassed: u64,
}

/// One for each [`Label`], in its order.
pub(super) struct Counters([Counter; 7]);

impl Counters {
    pub(super) fn new(keyspace: &str) -> Self {
        let labels = Labels::keyspace(keyspace);
        let outcomes = ["hit", "stale", "collapsed", "miss", "revalidated", "unshared", "bypassed"];
        Self(outcomes.map(|outcome| Counter::new("levee_responses_total", &labels.with("outcome", outcome))))
    }

    #[inline]
    pub(super) fn count(&self, label: Label) {
        self.0[label as usize].increment();
    }

    pub(super) fn snapshot(&self) -> ResponseStats {
        let [hits, stale, collapsed, misses, revalidated, unshared, bypassed] = self.0.each_ref().map(Counter::get);
        ResponseStats { hits, stale, collapsed, misses, revalidated, unshared, bypassed }
    }
}
