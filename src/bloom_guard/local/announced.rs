//! The keys that writes announced, which must outlive any scan that does not show them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fastbloom::AtomicBloomFilter;
use foldhash::fast::RandomState;

use crate::bloom_guard::Settings;
use crate::clock::Time;
use crate::sync::Mutex;

/// So many are kept even once a scan has shown them, as the next may read a slower replica.
const ALWAYS_KEPT: usize = 1 << 15;
const SMALLEST_LIMIT: u64 = 1 << 17;
const OVERFLOW_PER_LIMIT: u64 = 16;
/// The overflow's share of the false-positive rate.
const OVERFLOW_SHARE: f64 = 0.1;
/// With the table's slot and the allocator's header.
const BYTES_PER_KEY: u64 = 50;

pub(super) struct Announced {
    keyspace: String,
    exact: papaya::HashMap<u64, Announcement, RandomState>,
    /// Takes what `exact` has no room for. Its size is fixed, so when overfull it passes more keys.
    overflow: ArcSwapOption<AtomicBloomFilter>,
    /// Cheaper to ask than `overflow`.
    has_overflowed: AtomicBool,
    books: Mutex<Books>,
    sweeps: AtomicU64,
}

struct Announcement {
    at: Time,
    seen_in_sweep: AtomicU64,
}

struct Books {
    limit: u64,
    rate: f64,
    new_since_scan: u64,
    overflowed: u64,
    overflowed_at: Time,
}

fn limit_for(keys: u64) -> u64 {
    SMALLEST_LIMIT.max(keys / 8)
}

impl Announced {
    pub(super) fn new(keyspace: &str, keys: u64) -> Self {
        let rate = Settings::default().false_positive_rate;
        let books =
            Books { limit: limit_for(keys), rate, new_since_scan: 0, overflowed: 0, overflowed_at: Time::NEVER };
        Self {
            keyspace: keyspace.to_owned(),
            exact: papaya::HashMap::default(),
            overflow: ArcSwapOption::empty(),
            has_overflowed: false.into(),
            books: Mutex::new(books),
            sweeps: 0.into(),
        }
    }

    pub(super) fn contains(&self, hash: u64) -> bool {
        self.exact.pin().contains_key(&hash)
            || self.has_overflowed.load(Relaxed)
                && self.overflow.load().as_ref().is_some_and(|it| it.contains_hash(hash))
    }

    /// Says whether so many have come since the last scan that the next should make room early.
    pub(super) fn insert(&self, hash: u64) -> bool {
        let (exact, now) = (self.exact.pin(), Time::now());
        let mut books = self.books.lock();
        let is_new = if (exact.len() as u64) < books.limit || exact.contains_key(&hash) {
            exact.insert(hash, Announcement { at: now, seen_in_sweep: 0.into() }).is_none()
        } else {
            self.spill(hash, now, &mut books)
        };
        books.new_since_scan += u64::from(is_new);
        is_new && books.new_since_scan == books.limit / 2
    }

    fn spill(&self, hash: u64, now: Time, books: &mut Books) -> bool {
        let capacity = books.limit * OVERFLOW_PER_LIMIT;
        let overflow = self.overflow.load_full().unwrap_or_else(|| {
            let filter = AtomicBloomFilter::with_false_pos(books.rate * OVERFLOW_SHARE);
            let filter = Arc::new(filter.expected_items(capacity as usize));
            self.overflow.store(Some(filter.clone()));
            self.has_overflowed.store(true, Relaxed);
            filter
        });
        let is_new = !overflow.insert_hash(hash);
        books.overflowed_at = now;
        books.overflowed += u64::from(is_new);
        if is_new && books.overflowed == capacity {
            tracing::warn!(
                keyspace = self.keyspace,
                "the Bloom guard is full of announced keys and lets more absent ones through; set max_scan_lag"
            );
        }
        is_new
    }

    pub(super) fn resize(&self, keys: u64, rate: f64) {
        let mut books = self.books.lock();
        (books.limit, books.rate, books.new_since_scan) = (limit_for(keys), rate, 0);
    }

    pub(super) fn begin_sweep(&self) -> Sweep<'_> {
        Sweep { announced: self, number: self.sweeps.fetch_add(1, Relaxed) + 1 }
    }

    pub(super) fn bytes(&self) -> u64 {
        let overflow = self.overflow.load().as_ref().map_or(0, |filter| filter.num_bits() / 8);
        self.exact.len() as u64 * BYTES_PER_KEY + overflow as u64
    }
}

/// One scan's note of the announced keys that it has shown.
pub(super) struct Sweep<'a> {
    announced: &'a Announced,
    number: u64,
}

impl Sweep<'_> {
    pub(super) fn saw(&self, hashes: &[u64]) {
        let exact = self.announced.exact.pin();
        if exact.len() > ALWAYS_KEPT {
            let announcements = hashes.iter().filter_map(|hash| exact.get(hash));
            announcements.for_each(|announcement| announcement.seen_in_sweep.store(self.number, Relaxed));
        }
    }

    /// Lets go of what the scan has shown, or would have if it existed. Its filter must be in use.
    pub(super) fn release(self, began: Time, max_lag: Duration) {
        let Announced { exact, overflow, books, .. } = self.announced;
        let is_settled = |at: Time| at <= began && began.since(at) >= max_lag;
        exact.pin().retain(|_, it| it.seen_in_sweep.load(Relaxed) != self.number && !is_settled(it.at));
        let mut books = books.lock();
        if is_settled(books.overflowed_at) {
            overflow.store(None);
            books.overflowed = 0;
        }
    }
}
