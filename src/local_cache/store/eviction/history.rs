//! What the policy remembers of keys, resident or not, in fixed memory.

/// Words of the frequency sketch for each entry of the cache.
const WORDS_PER_ENTRY: usize = 2;
/// Counts are halved after this many uses for each entry, so that old fame fades.
const USES_PER_ENTRY: usize = 10;
/// Each side remembers its latest evictions, one for this many entries.
const ENTRIES_PER_GHOST: usize = 10;
const MAX_COUNT: u64 = 15;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Window,
    Main,
}

pub(super) struct History {
    entries: usize,
    /// A count-min sketch. A key has four of the sixteen 4-bit counters in one word.
    words: Vec<u64>,
    uses: usize,
    /// Hashes lately evicted, by side. A newer one takes the place.
    ghosts: Vec<[u64; 2]>,
}

impl History {
    pub(super) fn for_entries(entries: usize) -> Self {
        let (words, ghosts) = (entries * WORDS_PER_ENTRY + 1, entries / ENTRIES_PER_GHOST + 1);
        Self { entries, words: vec![0; words], uses: 0, ghosts: vec![[0; 2]; ghosts] }
    }

    pub(super) fn entries(&self) -> usize {
        self.entries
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

    /// Notes an eviction that more room on `side` would have avoided.
    pub(super) fn remember(&mut self, hash: u64, side: Side) {
        *self.ghost(hash, side) = hash;
    }

    /// For a key that missed: the side that would have had it with a little more room.
    pub(super) fn take_regret(&mut self, hash: u64) -> Option<Side> {
        let side = [Side::Window, Side::Main].into_iter().find(|&side| *self.ghost(hash, side) == hash)?;
        *self.ghost(hash, side) = 0;
        Some(side)
    }

    fn ghost(&mut self, hash: u64, side: Side) -> &mut u64 {
        let at = place(hash, self.ghosts.len());
        &mut self.ghosts[at][side as usize]
    }
}

/// Maps the hash's high bits onto `0..places`.
fn place(hash: u64, places: usize) -> usize {
    ((u128::from(hash) * places as u128) >> 64) as usize
}

/// Picks, by the hash's low bits, one counter in each quarter of a word.
fn shifts(hash: u64) -> impl Iterator<Item = u64> {
    (0..4).map(move |quarter| quarter * 16 + ((hash >> (quarter * 2)) & 3) * 4)
}
