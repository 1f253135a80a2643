//! Invalidates what an unsafe request changed (RFC 9111 §4.4).

use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use http::header::{CONTENT_LOCATION, LOCATION};
use http::request::Parts;
use http::{HeaderValue, Uri};

use super::key::{host, original_uri, without_usual_port};
use super::layer::Cache;
use super::origin::Reply;
use super::sharing::Label;
use crate::{Error, Key};

/// Awaits the origin's `reply` to the unsafe `request`, and invalidates before the client hears of it.
pub(super) async fn write<K: Key>(cache: Arc<Cache<K>>, request: Parts, reply: BoxFuture<'static, Reply>) -> Reply {
    let mut target = Target { key: cache.key_of(&request), cache: &cache };
    let reply = reply.await;
    if reply.as_ref().is_err_and(Error::is_refusal) {
        target.key = None;
    }
    let response = reply?;
    let own = target.key.take();
    if response.status().is_success() || response.status().is_redirection() {
        let named = [LOCATION, CONTENT_LOCATION].map(|name| {
            let request = redirected(&request, response.headers().get(name)?)?;
            cache.key_of(&request).filter(|key| Some(key) != own.as_ref())
        });
        let keys = named.into_iter().chain([own]).flatten();
        // The write has committed, so it succeeds even while Redis is still to be told.
        join_all(keys.map(|key| cache.responses.keyspace.invalidate(&key))).await;
    }
    cache.responses.pass(response, Label::Bypass)
}

/// Invalidates its key when dropped: a write that timed out, or whose client left, may have committed.
struct Target<'a, K: Key> {
    key: Option<K>,
    cache: &'a Cache<K>,
}

impl<K: Key> Drop for Target<'_, K> {
    fn drop(&mut self) {
        if let Some(key) = &self.key {
            drop(self.cache.responses.keyspace.invalidate(key));
        }
    }
}

/// `request` as it would be for `location`, unless that is on another host.
fn redirected(request: &Parts, location: &HeaderValue) -> Option<Parts> {
    let base = original_uri(request);
    let location = location.to_str().ok()?.split('#').next()?;
    let mut uri = base.clone().into_parts();
    uri.path_and_query = Some(match absolute(location) {
        Some(other) => {
            let theirs = without_usual_port(other.authority()?.as_str());
            let ours = without_usual_port(host(request, base)?);
            other.path_and_query().filter(|_| theirs.eq_ignore_ascii_case(ours))?.clone()
        }
        None => resolve(base.path(), location).parse().ok()?,
    });
    let original = Uri::from_parts(uri).ok()?;

    // A key function sees the URI without the prefix of a nested router.
    let own_path = request.uri.path();
    let prefix = base.path().strip_suffix(own_path).or((own_path == "/").then_some(base.path())).unwrap_or_default();
    let nested = original.path_and_query()?.as_str().strip_prefix(prefix).filter(|rest| rest.starts_with('/'));
    let mut uri = original.clone().into_parts();
    uri.path_and_query = nested.and_then(|rest| rest.parse().ok()).or(uri.path_and_query);

    let mut request = request.clone();
    request.uri = Uri::from_parts(uri).ok()?;
    request.extensions.insert(axum::extract::OriginalUri(original));
    Some(request)
}

fn absolute(location: &str) -> Option<Uri> {
    let scheme = if location.starts_with("//") { "http:" } else { "" };
    format!("{scheme}{location}").parse().ok().filter(|uri: &Uri| uri.scheme().is_some())
}

/// RFC 3986 §5.2, for a reference with no host.
fn resolve(base: &str, reference: &str) -> String {
    let (path, query) = reference.split_at(reference.find('?').unwrap_or(reference.len()));
    if path.is_empty() {
        return format!("{base}{query}");
    }
    let folder = if path.starts_with('/') { "" } else { base.trim_end_matches(|letter| letter != '/') };
    let merged = format!("{folder}{path}");
    let mut segments = Vec::new();
    for segment in merged.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    if merged.ends_with("/.") || merged.ends_with("/..") {
        segments.push("");
    }
    format!("/{}{query}", segments.join("/"))
}
