//! How often each key is read, resident or not, in fixed memory.

/// Words for each entry of the cache.
const WORDS_PER_ENTRY: usize = 2;
/// Counts are halved after this many uses for each entry, so that old fame fades.
const USES_PER_ENTRY: usize = 10;
/// With fewer, counts would be halved before any could get high.
const MIN_ENTRIES: usize = 16;
pub(super) const MAX_COUNT: u64 = 15;

pub(super) struct Sketch {
    entries: usize,
    /// A count-min sketch. A key has four of the sixteen 4-bit counters in one word.
    words: Vec<u64>,
    uses: usize,
}

impl Sketch {
    pub(super) fn new(entries: usize) -> Self {
        let entries = entries.max(MIN_ENTRIES);
        Self { entries, words: vec![0; entries * WORDS_PER_ENTRY], uses: 0 }
    }

    pub(super) fn frequency(&self, hash: u64) -> u64 {
        let word = self.words[place(hash, self.words.len())];
        shifts(hash).map(|shift| (word >> shift) & MAX_COUNT).min().unwrap_or(0)
    }

    pub(super) fn count_use(&mut self, hash: u64) {
        let least = self.frequency(hash);
        if least == MAX_COUNT {
            return;
        }
        let at = place(hash, self.words.len());
        let word = &mut self.words[at];
        // Only the lowest counters rise: the others are already too high, from other keys.
        *word +=
            shifts(hash).filter(|shift| (*word >> shift) & MAX_COUNT == least).map(|shift| 1 << shift).sum::<u64>();
        self.uses += 1;
        if self.uses > self.entries * USES_PER_ENTRY {
            self.uses /= 2;
            self.words.iter_mut().for_each(|word| *word = (*word >> 1) & 0x7777_7777_7777_7777);
        }
    }
}

/// Maps the hash's high bits onto `0..places`.
pub(super) fn place(hash: u64, places: usize) -> usize {
    ((u128::from(hash) * places as u128) >> 64) as usize
}

/// Picks, by the hash's low bits, one counter in each quarter of a word.
fn shifts(hash: u64) -> impl Iterator<Item = u64> {
    (0..4).map(move |quarter| quarter * 16 + ((hash >> (quarter * 2)) & 3) * 4)
}
