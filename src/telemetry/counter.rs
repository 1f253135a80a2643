//! A counter that threads bump without sharing a cache line.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use super::Labels;
#[cfg(feature = "metrics")]
use super::exported::Export;
#[cfg(not(feature = "metrics"))]
use super::unexported::Export;
use crate::per_thread::own;

pub(crate) struct Counter(Arc<Cells>);

pub(super) struct Cells {
    by_thread: ThreadLocal<CachePadded<AtomicU64>>,
    pub(super) export: Export,
}

impl Counter {
    /// `name` is the exported one, as in `levee_cache_hits_total`.
    pub(crate) fn new(name: &'static str, labels: &Labels) -> Self {
        Self(Arc::new(Cells { by_thread: ThreadLocal::new(), export: Export::new(name, labels) }))
    }

    #[inline]
    pub(crate) fn increment(&self) -> u64 {
        self.add(1)
    }

    /// Gives this thread's count so far, which serves to sample one event in so many.
    #[inline]
    pub(crate) fn add(&self, amount: u64) -> u64 {
        let cell = own(&self.0.by_thread, CachePadded::default);
        // Only this thread writes its cell, so no atomic addition is needed.
        let count = cell.load(Relaxed) + amount;
        cell.store(count, Relaxed);
        Export::changed(&self.0);
        count
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.total()
    }
}

impl Cells {
    pub(super) fn total(&self) -> u64 {
        self.by_thread.iter().map(|cell| cell.load(Relaxed)).sum()
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
