//! The keys that passed lately on this thread. One look here saves a busy key eleven in the filter.

use std::cell::Cell;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use foldhash::quality::RandomState;
use thread_local::ThreadLocal;

use crate::per_thread::own;

const BUCKETS: usize = 1 << 12;

/// The tags of four keys, newest first.
type Bucket = Cell<[u32; 4]>;

/// A mistake, one look in a billion, only lets an absent key through.
#[derive(Default)]
pub(crate) struct Passed {
    hasher: RandomState,
    generation: AtomicU32,
    by_thread: ThreadLocal<Box<[Bucket; BUCKETS]>>,
}

impl Passed {
    #[inline(always)]
    pub(super) fn hash(&self, key: &impl Hash) -> u64 {
        self.hasher.hash_one(key)
    }

    #[inline(always)]
    pub(super) fn generation(&self) -> u32 {
        self.generation.load(SeqCst)
    }

    /// Starts a new generation, so that deleted keys stop passing.
    pub(super) fn forget_all(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    #[inline(always)]
    pub(super) fn contains(&self, key: &impl Hash) -> bool {
        let hash = self.hash(key);
        let tag = hash as u32 ^ self.generation();
        // `any` would branch on each tag, and a mix of keys would mispredict.
        self.bucket(hash).get().iter().filter(|&&it| it == tag).count() > 0
    }

    /// `generation` is the one from before the look that the key passed.
    pub(super) fn insert(&self, hash: u64, generation: u32) {
        let bucket = self.bucket(hash);
        let [first, second, third, _] = bucket.get();
        bucket.set([hash as u32 ^ generation, first, second, third]);
    }

    #[inline(always)]
    fn bucket(&self, hash: u64) -> &Bucket {
        let buckets = own(&self.by_thread, || Box::new([const { Cell::new([0; 4]) }; BUCKETS]));
        &buckets[(hash >> (u64::BITS - BUCKETS.ilog2())) as usize]
    }
}
