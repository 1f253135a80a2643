//! How long a guard waits between scans.

use std::time::Duration;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A rest lasts this many times as long as its scan, so a guard cannot keep a database scanning.
const REST_PER_SCAN: u32 = 9;
/// Some hundreds of times what a key takes to scan, so that few of a fleet's scans overlap.
const STAGGER_PER_KEY: Duration = Duration::from_micros(300);
const LONGEST_STAGGER: Duration = Duration::from_secs(60);

/// A little less than `rescan_every`. Instances that started together must not scan together.
pub(super) fn period(rescan_every: Duration) -> Duration {
    rescan_every - rescan_every.mul_f64(fastrand::f64() / 10.0)
}

pub(super) fn rest(scan_took: Duration) -> Duration {
    SHORTEST_REST.max(scan_took * REST_PER_SCAN)
}

/// The pause after a failure that follows `earlier` others.
pub(super) fn backoff(earlier: u32) -> Duration {
    LONGEST_BACKOFF.min(SHORTEST_REST * 2_u32.saturating_pow(earlier))
}

/// This instance's wait before a scan of `keys` that the whole fleet has cause to make.
pub(super) fn stagger(keys: u64) -> Duration {
    LONGEST_STAGGER.min(STAGGER_PER_KEY.mul_f64(keys as f64)).mul_f64(fastrand::f64())
}
