//! Header values that are cheap to keep and to clone. A static one has no reference count.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, VARY};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::http::fields::number;
use crate::sync::Mutex;

/// A copy that keeps no connection's read buffer alive.
pub(super) fn detached(headers: &HeaderMap) -> HeaderMap {
    let copy = |name: &HeaderName, value: &HeaderValue| {
        let cheap = match *name {
            CONTENT_LENGTH => number(value.as_bytes()).map(numeral),
            CACHE_CONTROL | CONTENT_ENCODING | CONTENT_TYPE | VARY => interned(value),
            _ => None,
        };
        cheap.or_else(|| HeaderValue::from_bytes(value.as_bytes()).ok()).unwrap_or_else(|| value.clone())
    };
    headers.iter().map(|(name, value)| (name.clone(), copy(name, value))).collect()
}

/// Static up to an hour's worth of seconds.
#[inline]
pub(super) fn numeral(number: u64) -> HeaderValue {
    static NUMERALS: LazyLock<Vec<String>> = LazyLock::new(|| (0..=3600).map(|number| number.to_string()).collect());
    let known = usize::try_from(number).ok().and_then(|index| NUMERALS.get(index));
    known.map_or_else(|| number.into(), |numeral| HeaderValue::from_static(numeral))
}

/// A service has few values of some fields. The first 256 short ones are kept for good: 32 KiB at most.
fn interned(value: &HeaderValue) -> Option<HeaderValue> {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let text = value.to_str().ok().filter(|text| text.len() <= 128)?;
    let mut known = KNOWN.lock();
    if known.len() < 256 && !known.contains(text) {
        known.insert(text.to_owned().leak());
    }
    known.get(text).copied().map(HeaderValue::from_static)
}
