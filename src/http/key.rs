//! The default key of a request: its host and original URI.

use std::fmt;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Uri};
use serde::{Deserialize, Serialize};

use super::target::{host, is_host, original_uri, without_default_port, without_usual_port};

const LONGEST_KEY: usize = 8 * 1024;

/// A request's host, path and query: the default key of [`HttpCacheLayer`](super::HttpCacheLayer).
///
/// The host's case, a port of 80 or 443 and the spelling of percent-escapes make no difference, so an
/// invalidation reaches them all. A router may still tell `/%7Ea` from `/~a`, so those share no response.
///
/// ```
/// use tower_levee::http::{StoredResponse, UriKey};
///
/// let pages = tower_levee::Keyspace::<UriKey, StoredResponse>::new("pages");
/// let key = UriKey::from(&"https://Shop.example:443/items/42".parse()?);
/// assert_eq!(key.as_ref(), "shop.example/items/42");
/// pages.invalidate(&key);
/// # Ok::<(), http::uri::InvalidUri>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "Text")]
pub struct UriKey(Vec<u8>);

#[derive(Deserialize)]
#[serde(transparent)]
struct Text(String);

impl UriKey {
    /// `None` if the request is too long to be a key, or is unclear about its host.
    pub(super) fn of(request: &Parts) -> Option<Self> {
        let uri = original_uri(request);
        let key = Self::new(host(request, uri)?, uri);
        (key.0.len() <= LONGEST_KEY).then_some(key)
    }

    /// The request's key if it is spelt in the normal way, as nearly all are. Any other spelling gives
    /// a key under which it finds no response, so this is good for a look and never for a load.
    ///
    /// `host` is the request's only `Host` line.
    #[inline(always)]
    pub(super) fn guess(request: &Parts, host: Option<&HeaderValue>) -> Option<Self> {
        let uri = original_uri(request);
        let host = match (uri.authority(), host) {
            (None, Some(line)) => line.as_bytes(),
            (Some(authority), line) if line.is_none_or(|line| line == authority.as_str()) => {
                authority.as_str().as_bytes()
            }
            _ => return None,
        };
        let target = uri.path_and_query()?.as_str().as_bytes();
        if !is_host(host) || !target.starts_with(b"/") {
            return None;
        }
        let mut key = Vec::with_capacity(host.len() + target.len());
        key.extend_from_slice(host);
        key.extend_from_slice(target);
        Some(Self(key))
    }

    /// What sets a request apart from the one that its key spells out. Empty if nothing does.
    pub(super) fn spelling(request: &Parts) -> Bytes {
        let uri = original_uri(request);
        let host = host(request, uri).unwrap_or_default();
        let spelling = joined(without_default_port(host, uri), uri);
        if spelling == Self::new(host, uri).0 { Bytes::new() } else { spelling.into() }
    }

    fn new(host: &str, uri: &Uri) -> Self {
        // Behind a proxy that ends TLS, a request does not show which of the two is its default.
        let key = joined(without_usual_port(host), uri);
        Self(if key.contains(&b'%') { with_normal_escapes(&key) } else { key })
    }
}

/// The key that a request for this URI has. Without its host, it is the key of requests that name none.
impl From<&Uri> for UriKey {
    fn from(uri: &Uri) -> Self {
        Self::new(uri.authority().map_or("", |authority| authority.as_str()), uri)
    }
}

impl From<Text> for UriKey {
    fn from(text: Text) -> Self {
        Self(text.0.into())
    }
}

impl From<UriKey> for String {
    fn from(key: UriKey) -> Self {
        key.as_ref().into()
    }
}

impl AsRef<str> for UriKey {
    fn as_ref(&self) -> &str {
        str::from_utf8(&self.0).expect("a key is an ASCII host and the text of a URI")
    }
}

impl fmt::Debug for UriKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UriKey").field(&self.as_ref()).finish()
    }
}

fn joined(host: &str, uri: &Uri) -> Vec<u8> {
    let (mark, query) = uri.query().map_or(("", ""), |query| ("?", query));
    let mut joined = [host, uri.path(), mark, query].concat().into_bytes();
    joined[..host.len()].make_ascii_lowercase();
    joined
}

/// RFC 3986 §6.2.2: escapes are in upper case, and only of bytes that need one.
fn with_normal_escapes(mut rest: &[u8]) -> Vec<u8> {
    let digit = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let mut normal = Vec::with_capacity(rest.len());
    while let [first, after @ ..] = rest {
        rest = after;
        if let (b'%', [high, low, after @ ..]) = (first, after)
            && let Some(byte) = digit(*high).zip(digit(*low)).map(|(high, low)| high << 4 | low)
        {
            match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
                true => normal.push(byte),
                false => normal.extend([b'%', high.to_ascii_uppercase(), low.to_ascii_uppercase()]),
            }
            rest = after;
        } else {
            normal.push(*first);
        }
    }
    normal
}
