//! Reads header fields.

use std::time::SystemTime;

use http::header::{self, AsHeaderName};
use http::{HeaderMap, HeaderName};

/// The fields that mark a request as one user's: the usual ones, and any that were added.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials(Vec<HeaderName>);

impl Credentials {
    #[track_caller]
    pub(crate) fn add(&mut self, name: &str) {
        self.0.push(configured_name("credential", name));
    }

    #[inline(always)]
    pub(crate) fn contains(&self, name: &str) -> bool {
        matches!(name, "authorization" | "cookie" | "proxy-authorization")
            || matches!(name, "api-key" | "x-access-token" | "x-api-key" | "x-auth-token")
            || self.0.iter().any(|added| added.as_str() == name)
    }
}

/// The members of a comma-separated field, over all its lines. A comma inside quotes does not separate.
pub(crate) fn members(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|line| {
        let (mut quoted, mut escaped) = (false, false);
        let separates = move |&byte: &u8| {
            quoted ^= byte == b'"' && !escaped;
            escaped = quoted && byte == b'\\' && !escaped;
            byte == b',' && !quoted
        };
        line.as_bytes().split(separates).map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
    })
}

/// A run of digits. One too long for a `u64` is the largest.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    let append =
        |sum: u64, &byte: &u8| Some(sum.saturating_mul(10).saturating_add(char::from(byte).to_digit(10)?.into()));
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

pub(crate) fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    number(headers.get(header::CONTENT_LENGTH)?.as_bytes())
}

pub(crate) fn starts_with(headers: &HeaderMap, name: HeaderName, prefix: &str) -> bool {
    let start = headers.get(name).and_then(|value| value.as_bytes().get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// Removes the fields that describe one connection, which a proxy must not forward nor a cache store.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    const ALWAYS: [&str; 9] = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authentication-info",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    let listed: Vec<_> = members(headers, header::CONNECTION).flat_map(HeaderName::from_bytes).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(ALWAYS) {
        headers.remove(name);
    }
}

/// # Panics
/// If `name` is not a header name.
#[track_caller]
pub(crate) fn configured_name(setting: &str, name: &str) -> HeaderName {
    match name.parse() {
        Ok(name) => name,
        Err(_) => panic!("{setting} takes a header name such as \"x-tenant\", not {name:?}"),
    }
}
