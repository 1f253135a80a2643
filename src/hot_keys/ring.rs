//! Counts for the latest few slices of time.

#[derive(Clone, Copy)]
pub(super) struct Ring<const SLICES: usize> {
    counts: [u32; SLICES],
    newest: u64,
}

impl<const SLICES: usize> Ring<SLICES> {
    pub(super) const EMPTY: Self = Self { counts: [0; SLICES], newest: 0 };

    /// `slice` never goes back.
    pub(super) fn add(&mut self, slice: u64, count: u32) {
        for passed in (self.newest + 1..=slice).take(SLICES) {
            self.counts[passed as usize % SLICES] = 0;
        }
        self.newest = slice;
        let newest = &mut self.counts[slice as usize % SLICES];
        *newest = newest.saturating_add(count);
    }

    pub(super) fn sum_from(&self, oldest: u64) -> u64 {
        let slices = (oldest..self.newest + 1).rev().take(SLICES);
        slices.map(|slice| u64::from(self.counts[slice as usize % SLICES])).sum()
    }
}
