//! The default key of a request: its host and original URI.

use axum::extract::OriginalUri;
use http::Uri;
use http::header::HOST;
use http::request::Parts;
use http::uri::Scheme;
use serde::{Deserialize, Serialize};

const LONGEST_KEY: usize = 8 * 1024;

/// A request's host, path and query: the default key of [`HttpCacheLayer`](super::HttpCacheLayer).
///
/// The host's case and a default port make no difference. The path and query are taken as they
/// are, because a router may tell any two spellings apart.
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UriKey(String);

impl UriKey {
    /// `None` if the request is too long to be a key, or is unclear about its host.
    #[inline]
    pub(super) fn of(request: &Parts) -> Option<Self> {
        let uri = original_uri(request);
        let key = Self::new(host(request, uri)?, uri);
        (key.0.len() <= LONGEST_KEY).then_some(key)
    }

    #[inline]
    fn new(host: &str, uri: &Uri) -> Self {
        let (path, query) = (uri.path(), uri.query());
        let mut key = String::with_capacity(host.len() + path.len() + query.map_or(0, |query| query.len() + 1));
        key.push_str(without_default_port(host, uri));
        key.make_ascii_lowercase();
        key.push_str(path);
        if let Some(query) = query {
            key.push('?');
            key.push_str(query);
        }
        Self(key)
    }
}

/// The key that a request for this absolute URI has.
impl From<&Uri> for UriKey {
    fn from(uri: &Uri) -> Self {
        Self::new(uri.authority().map_or("", |authority| authority.as_str()), uri)
    }
}

impl AsRef<str> for UriKey {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// The URI as the client sent it, before a nested router took its prefix off.
#[inline]
pub(super) fn original_uri(request: &Parts) -> &Uri {
    request.extensions.get::<OriginalUri>().map_or(&request.uri, |original| &original.0)
}

/// `None` if the request names two hosts, or one that could pass for the start of a path: the
/// handler might then answer for a resource other than the key's.
#[inline]
pub(super) fn host<'a>(request: &'a Parts, uri: &'a Uri) -> Option<&'a str> {
    let mut host = uri.authority().map(|authority| authority.as_str());
    for line in request.headers.get_all(HOST) {
        let line = line.to_str().ok().filter(|line| !line.as_bytes().contains(&b'/'))?;
        if host.replace(line).is_some_and(|other| !other.eq_ignore_ascii_case(line)) {
            return None;
        }
    }
    Some(host.unwrap_or_default())
}

#[inline]
pub(super) fn without_default_port<'a>(host: &'a str, uri: &Uri) -> &'a str {
    let port = if uri.scheme() == Some(&Scheme::HTTPS) { ":443" } else { ":80" };
    host.strip_suffix(port).unwrap_or(host)
}
