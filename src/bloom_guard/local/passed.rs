//! The keys that passed lately on this thread. One look here saves a busy key eleven in the filter.

use std::cell::Cell;

use thread_local::ThreadLocal;

const SLOT_BITS: u32 = 14;

/// A mistake, one look in four billion, only lets an absent key through.
#[derive(Default)]
pub(super) struct Passed(ThreadLocal<Box<[Cell<u32>; 1 << SLOT_BITS]>>);

impl Passed {
    #[inline]
    pub(super) fn contains(&self, hash: u64, generation: u32) -> bool {
        self.0.get().is_some_and(|slots| slots[slot(hash)].get() == tag(hash, generation))
    }

    #[inline]
    pub(super) fn insert(&self, hash: u64, generation: u32) {
        self.0.get_or(empty_slots)[slot(hash)].set(tag(hash, generation));
    }
}

#[cold]
#[inline(never)]
fn empty_slots() -> Box<[Cell<u32>; 1 << SLOT_BITS]> {
    Box::new([const { Cell::new(0) }; 1 << SLOT_BITS])
}

#[inline]
fn slot(hash: u64) -> usize {
    (hash >> (u64::BITS - SLOT_BITS)) as usize
}

/// A new filter changes every tag, so deleted keys stop passing.
#[inline]
fn tag(hash: u64, generation: u32) -> u32 {
    hash as u32 ^ generation
}
