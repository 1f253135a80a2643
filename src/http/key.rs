//! The default key of a request: its host and original URI.

use std::fmt;

use axum::extract::OriginalUri;
use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderValue, Uri};
use serde::{Deserialize, Serialize};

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
    #[inline]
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

/// The key that a request for this absolute URI has.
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

/// The URI as the client sent it, before a nested router took its prefix off.
#[inline]
pub(super) fn original_uri(request: &Parts) -> &Uri {
    request.extensions.get::<OriginalUri>().map_or(&request.uri, |original| &original.0)
}

/// `None` if the request names two hosts, or one that could pass for the start of a path: the
/// handler might then answer for a resource other than the key's.
pub(super) fn host<'a>(request: &'a Parts, uri: &'a Uri) -> Option<&'a str> {
    let mut host = uri.authority().map(|authority| authority.as_str());
    for line in request.headers.get_all(HOST) {
        let line = line.to_str().ok().filter(|line| is_host(line.as_bytes()))?;
        let differs = |other| !without_default_port(other, uri).eq_ignore_ascii_case(without_default_port(line, uri));
        if host.replace(line).is_some_and(differs) {
            return None;
        }
    }
    Some(host.unwrap_or_default())
}

#[inline]
fn is_host(text: &[u8]) -> bool {
    text.iter().all(|&byte| byte.is_ascii() && byte != b'/')
}

fn without_default_port<'a>(host: &'a str, uri: &Uri) -> &'a str {
    let port = if uri.scheme() == Some(&Scheme::HTTPS) { ":443" } else { ":80" };
    if host.ends_with(port) { without_usual_port(host) } else { host }
}

/// A malformed `host:80:80` stays as it is, or its key would be the guess for `host:80`.
pub(super) fn without_usual_port(host: &str) -> &str {
    fn strip(host: &str) -> Option<&str> {
        host.strip_suffix(":80").or(host.strip_suffix(":443"))
    }
    strip(host).filter(|name| strip(name).is_none()).unwrap_or(host)
}
