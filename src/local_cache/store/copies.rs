//! A handle per thread for a value that several threads keep reading.
//!
//! Every hit bumps a reference count. Were it the same one, the threads would take turns at its cache line.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use once_cell::race::OnceBox;

use crate::Cached;
use crate::per_thread::{Stripes, this_stripe};

/// The most values of one cache that have them, which bounds the memory that they cost.
const MAX_VALUES: usize = 4_096;

/// Each value with handles holds a clone, so the reference count is what has been spent.
#[derive(Clone, Default)]
pub(super) struct Budget(Arc<()>);

pub(super) struct Copies<V>(OnceBox<Handles<V>>);

/// The stripe of the thread that last sampled a value, plus one.
#[derive(Default)]
pub(super) struct Sampler(AtomicU8);

struct Handles<V> {
    by_thread: Stripes<Cached<V>>,
    _spent: Budget,
}

impl<V> Copies<V> {
    #[inline]
    pub(super) fn clone_of(&self, value: &Cached<V>) -> Cached<V> {
        match self.0.get() {
            None => value.clone(),
            Some(handles) => handles.by_thread.own(|| value.sharing(*value.stamp())).clone(),
        }
    }

    /// Called for a sample of the hits. Samples from two threads show that the value is shared and hot.
    pub(super) fn sample(&self, last: &Sampler, budget: &Budget) {
        if self.0.get().is_some() || Arc::strong_count(&budget.0) > MAX_VALUES {
            return;
        }
        let sampler = this_stripe() + 1;
        if ![0, sampler].contains(&last.0.swap(sampler, Relaxed)) {
            self.0.get_or_init(|| Box::new(Handles { by_thread: Stripes::default(), _spent: budget.clone() }));
        }
    }
}

impl<V> Default for Copies<V> {
    fn default() -> Self {
        Self(OnceBox::new())
    }
}
