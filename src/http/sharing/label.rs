//! The two fields that the cache adds to a response: `Cache-Status` (RFC 9211) and `Age`.

use std::sync::LazyLock;

use http::header::{CACHE_STATUS, Entry};
use http::{HeaderMap, HeaderValue};

/// How a request was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A whole word, because copying the padding after a byte stalls a hit.
#[repr(usize)]
pub(crate) enum Label {
    Hit,
    Stale,
    /// It shared another's load.
    Collapsed,
    Miss,
    /// The origin confirmed an expired response.
    Revalidated,
    /// It went to the origin, and the response was for it alone.
    Unshared,
    /// It was never looked up.
    Bypass,
}

impl Label {
    /// Ours goes last, after those of any caches nearer the origin.
    pub(super) fn append_to(self, headers: &mut HeaderMap) {
        let text = match self {
            Self::Hit => "levee; hit",
            Self::Stale => "levee; hit; detail=stale",
            Self::Collapsed => "levee; fwd=miss; collapsed",
            Self::Miss => "levee; fwd=miss",
            Self::Revalidated => "levee; fwd=stale; fwd-status=304",
            Self::Unshared => "levee; fwd=miss; detail=unshared",
            Self::Bypass => "levee; fwd=bypass",
        };
        headers.append(CACHE_STATUS, HeaderValue::from_static(text));
    }

    pub(super) fn remove_from(headers: &mut HeaderMap) {
        if let Entry::Occupied(field) = headers.entry(CACHE_STATUS) {
            let mut lines: Vec<_> = field.iter().cloned().collect();
            field.remove();
            lines.pop();
            headers.extend(lines.into_iter().map(|line| (CACHE_STATUS, line)));
        }
    }
}

/// Allocates nothing for the first hour.
#[inline]
pub(super) fn age_value(seconds: u64) -> HeaderValue {
    static NUMERALS: LazyLock<Vec<String>> = LazyLock::new(|| (0..=3600).map(|age| age.to_string()).collect());
    let seconds = seconds.min(1 << 31);
    NUMERALS.get(seconds as usize).map_or_else(|| seconds.into(), |numeral| HeaderValue::from_static(numeral))
}
