//! Each thread's count of reads by key since the last harvest.
//!
//! Only its own thread counts in a table, with plain loads and stores. A slot names the round that it
//! belongs to, so a store that races with the harvest is dropped later instead of counted twice.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use crate::per_thread::own;

/// Stands for a key: 40 bits of its hash. The high 12 pick a bucket, and a slot holds the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(u64);

const BUCKETS: usize = 1 << 12;
const FINGERPRINT_BITS: u32 = 28;
const ROUND_BITS: u32 = 4;
/// A slot is a fingerprint, a round and a count, from high bits to low.
const COUNT_BITS: u32 = 32;
const ROUNDS: u64 = 1 << ROUND_BITS;
/// So many keys a round are worth naming at first sight, which in light traffic is all of them.
const INTRODUCTIONS: u64 = 1024;

impl Id {
    #[inline]
    pub(super) fn from_hash(hash: u64) -> Self {
        Self(hash >> (u64::BITS - BUCKETS.ilog2() - FINGERPRINT_BITS))
    }

    #[inline]
    fn bucket(self) -> usize {
        (self.0 >> FINGERPRINT_BITS) as usize % BUCKETS
    }

    /// The high half of its slot.
    #[inline]
    fn tag(self, round: u64) -> u32 {
        (self.0 << ROUND_BITS | round) as u32
    }
}

#[inline]
fn tag_of(slot: u64) -> u32 {
    (slot >> COUNT_BITS) as u32
}

#[inline]
fn count_of(slot: u64) -> u32 {
    slot as u32
}

#[derive(Default)]
#[repr(align(32))]
struct Bucket([AtomicU64; 4]);

impl Bucket {
    /// Without a branch for each slot, which a mix of keys would mispredict.
    #[inline]
    fn find(&self, tag: u32) -> Option<&AtomicU64> {
        let matches = |way: usize| u32::from(tag_of(self.0[way].load(Relaxed)) == tag) << way;
        self.0.get((matches(0) | matches(1) | matches(2) | matches(3)).trailing_zeros() as usize)
    }
}

struct Table {
    buckets: Box<[Bucket]>,
    reads: AtomicU64,
    harvested_reads: AtomicU64,
}

impl Table {
    fn new() -> CachePadded<Self> {
        let buckets = (0..BUCKETS).map(|_| Bucket::default()).collect();
        CachePadded::new(Self { buckets, reads: 0.into(), harvested_reads: 0.into() })
    }

    fn unharvested_reads(&self) -> u64 {
        self.reads.load(Relaxed).saturating_sub(self.harvested_reads.load(Relaxed))
    }

    /// Gives the bucket's least read slot to a new key, and says whether to name it.
    #[inline(never)]
    fn claim(&self, id: Id, tag: u32, sought: &Sought) -> bool {
        if let Some(least) = self.buckets[id.bucket()].0.iter().min_by_key(|slot| count_of(slot.load(Relaxed))) {
            least.store(u64::from(tag) << COUNT_BITS | 1, Relaxed);
        }
        self.unharvested_reads() < INTRODUCTIONS
            || sought.0[id.bucket() / 64].load(Relaxed) >> (id.bucket() % 64) & 1 == 1
    }
}

/// A bit for each bucket, which has its keys named at first sight.
struct Sought([AtomicU64; BUCKETS / 64]);

impl Default for Sought {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; BUCKETS / 64])
    }
}

#[derive(Default)]
pub(super) struct Tally {
    tables: ThreadLocal<CachePadded<Table>>,
    round: AtomicU64,
    sought: Sought,
}

impl Tally {
    /// Counts a read, and says now and then that its key is busy enough to be known by name.
    #[inline]
    pub(super) fn count(&self, id: Id) -> bool {
        let table = own(&self.tables, Table::new);
        let tag = id.tag(self.round.load(Relaxed));
        let worth_naming = match table.buckets[id.bucket()].find(tag) {
            Some(slot) => {
                let counted = slot.load(Relaxed).wrapping_add(1);
                slot.store(counted, Relaxed);
                count_of(counted) % 1024 == 8
            }
            None => table.claim(id, tag, &self.sought),
        };
        table.reads.store(table.reads.load(Relaxed) + 1, Relaxed);
        worth_naming
    }

    /// Has these keys named when they are next read, in place of those sought so far.
    pub(super) fn seek_names(&self, ids: impl Iterator<Item = Id>) {
        let mut words = [0; BUCKETS / 64];
        ids.for_each(|id| words[id.bucket() / 64] |= 1 << (id.bucket() % 64));
        self.sought.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    /// The reads of `id` since the last harvest, and those of all keys.
    pub(super) fn unharvested(&self, id: Id) -> (u64, u64) {
        let tag = id.tag(self.round.load(Relaxed));
        self.tables.iter().fold((0, 0), |(reads, total), table| {
            let own = table.buckets[id.bucket()].find(tag).map_or(0, |slot| count_of(slot.load(Relaxed)));
            (reads + u64::from(own), total + table.unharvested_reads())
        })
    }

    /// Ends the round, hands over its counts and gives its number of reads. One caller at a time.
    pub(super) fn harvest(&self, mut take: impl FnMut(Id, u32)) -> u64 {
        let busy = self.tables.iter().map(|table| (table, table.unharvested_reads()));
        let busy: Vec<_> = busy.filter(|&(_, reads)| reads > 0).collect();
        if busy.is_empty() {
            return 0;
        }
        let ended = self.round.load(Relaxed);
        let next = (ended + 1) % ROUNDS;
        self.round.store(next, Relaxed);
        for (table, reads) in &busy {
            table.harvested_reads.fetch_add(*reads, Relaxed);
            for (index, bucket) in (0_u64..).zip(&table.buckets) {
                for cell in &bucket.0 {
                    let slot = cell.load(Relaxed);
                    let tag = u64::from(tag_of(slot));
                    if slot == 0 || tag % ROUNDS == next {
                        continue;
                    }
                    // Fails if the thread has reused the slot meanwhile.
                    let _ = cell.compare_exchange(slot, 0, Relaxed, Relaxed);
                    if tag % ROUNDS == ended {
                        take(Id(index << FINGERPRINT_BITS | tag >> ROUND_BITS), count_of(slot));
                    }
                }
            }
        }
        busy.iter().map(|(_, reads)| reads).sum()
    }
}
