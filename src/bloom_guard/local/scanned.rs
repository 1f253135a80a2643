//! The keys of one scan, in a Bloom filter that grows by stages and keeps its false-positive rate.

use fastbloom::BloomFilter;

use crate::bloom_guard::Size;

/// Smaller filters stray too far from their rate.
const SMALLEST_STAGE: u64 = 1024;
/// The first stage's share of the rate. The second has a quarter of that and each later one half of
/// the one before, which leaves a tenth for the overflow of announced keys.
const FIRST_SHARE: f64 = 0.6;

#[derive(Default)]
pub(super) struct Scanned {
    stages: Vec<BloomFilter>,
    size: Size,
    next_capacity: u64,
    next_rate: f64,
}

impl Scanned {
    pub(super) fn new(capacity: u64, rate: f64) -> Self {
        let mut scanned = Self { next_capacity: capacity, next_rate: rate * FIRST_SHARE, ..Self::default() };
        scanned.grow();
        // A filter that is only just outgrown should not triple.
        scanned.next_capacity = capacity / 8;
        scanned.next_rate /= 2.0;
        scanned
    }

    #[inline]
    pub(super) fn contains(&self, hash: u64) -> bool {
        self.stages.iter().any(|stage| stage.contains_hash(hash))
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u64) {
        if self.size.keys == self.size.capacity {
            self.grow();
        }
        let is_new = self.stages.last_mut().is_some_and(|stage| !stage.insert_hash(hash));
        self.size.keys += u64::from(is_new);
    }

    #[cold]
    fn grow(&mut self) {
        let capacity = self.next_capacity.max(SMALLEST_STAGE);
        let stage = BloomFilter::with_false_pos(self.next_rate).expected_items(capacity as usize);
        self.size.capacity += capacity;
        self.size.bytes += stage.num_bits() as u64 / 8;
        self.stages.push(stage);
        self.next_capacity = capacity * 2;
        self.next_rate /= 2.0;
    }

    pub(super) fn size(&self) -> Size {
        self.size
    }
}
