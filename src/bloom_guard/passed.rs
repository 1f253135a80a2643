//! The keys that passed lately on this thread. One look here saves a busy key eleven in the filter.

use std::cell::Cell;

use thread_local::ThreadLocal;

const BUCKETS: usize = 1 << 12;

/// The tags of four keys, newest first.
type Bucket = Cell<[u32; 4]>;

/// A mistake, one look in a billion, only lets an absent key through.
///
/// A new `generation` forgets every key, so that deleted ones stop passing.
#[derive(Default)]
pub(crate) struct Passed(ThreadLocal<Box<[Bucket; BUCKETS]>>);

impl Passed {
    #[inline]
    pub(crate) fn contains(&self, hash: u64, generation: u32) -> bool {
        let tag = hash as u32 ^ generation;
        // `any` would branch on each tag, and a mix of keys would mispredict.
        self.0.get().is_some_and(|buckets| buckets[bucket(hash)].get().iter().filter(|&&it| it == tag).count() > 0)
    }

    pub(crate) fn insert(&self, hash: u64, generation: u32) {
        let bucket = &self.0.get_or(empty_buckets)[bucket(hash)];
        let [first, second, third, _] = bucket.get();
        bucket.set([hash as u32 ^ generation, first, second, third]);
    }
}

#[cold]
#[inline(never)]
fn empty_buckets() -> Box<[Bucket; BUCKETS]> {
    Box::new([const { Cell::new([0; 4]) }; BUCKETS])
}

#[inline]
fn bucket(hash: u64) -> usize {
    (hash >> (u64::BITS - BUCKETS.ilog2())) as usize
}
