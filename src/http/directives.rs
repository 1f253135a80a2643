//! Reads `Cache-Control`.

use std::time::Duration;

use http::HeaderMap;
use http::header::CACHE_CONTROL;

use super::fields::{members, number};

/// The directives of a request or a response. A list of fields after `private` or `no-cache` is
/// ignored, so that they cover the whole response.
#[derive(Debug, Default)]
pub(crate) struct Directives {
    pub(crate) public: bool,
    pub(crate) private: bool,
    pub(crate) no_store: bool,
    pub(crate) no_cache: bool,
    pub(crate) must_revalidate: bool,
    pub(crate) proxy_revalidate: bool,
    pub(crate) must_understand: bool,
    pub(crate) only_if_cached: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) s_maxage: Option<Duration>,
    pub(crate) min_fresh: Option<Duration>,
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
}

impl Directives {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut found = Self::default();
        for directive in members(headers, CACHE_CONTROL) {
            let mut halves = directive.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
            let (name, argument) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
            let unquoted = argument.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
            // A slip such as `private; max-age=5`, or a quote left open, may hide a ban on sharing.
            found.no_store |= !is_token(name) || (unquoted.is_none() && !is_token(argument));
            // A time that is malformed counts as zero, and of two the shorter holds.
            let shorten = |time: &mut Option<Duration>| {
                let given = seconds(unquoted.unwrap_or(argument)).unwrap_or_default();
                *time = Some(time.map_or(given, |earlier| earlier.min(given)));
            };
            match name.to_ascii_lowercase().as_slice() {
                b"public" => found.public = true,
                b"private" => found.private = true,
                b"no-store" => found.no_store = true,
                b"no-cache" => found.no_cache = true,
                b"must-revalidate" => found.must_revalidate = true,
                b"proxy-revalidate" => found.proxy_revalidate = true,
                b"must-understand" => found.must_understand = true,
                b"only-if-cached" => found.only_if_cached = true,
                b"max-age" => shorten(&mut found.max_age),
                b"s-maxage" => shorten(&mut found.s_maxage),
                b"min-fresh" => shorten(&mut found.min_fresh),
                b"stale-while-revalidate" => shorten(&mut found.stale_while_revalidate),
                b"stale-if-error" => shorten(&mut found.stale_if_error),
                _ => {}
            }
        }
        found
    }

    /// Whether the response with these directives and `headers` is for one caller, whatever else it says.
    pub(crate) fn forbid_sharing(&self, headers: &HeaderMap) -> bool {
        self.private || self.no_store || headers.contains_key("set-cookie") || headers.contains_key("set-cookie2")
    }
}

/// Whether a response's `trailers` take back the sharing that its head allowed.
pub(crate) fn withdraw_sharing(trailers: &HeaderMap) -> bool {
    let said = Directives::of(trailers);
    said.no_cache || said.forbid_sharing(trailers)
}

/// RFC 9110 §5.6.2, or empty.
fn is_token(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte))
}

/// A number of seconds, capped as RFC 9111 §1.2.2 allows.
pub(crate) fn seconds(digits: &[u8]) -> Option<Duration> {
    Some(Duration::from_secs(number(digits)?.min(1 << 31)))
}
