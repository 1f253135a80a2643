//! Follows a response's `Location`.

use axum::extract::OriginalUri;
use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderValue, Uri, response};

use super::fields;
use super::target::{host, original_uri, without_usual_port};

/// Whether `response` redirects to the request's own key, as one from `http` to `https` does.
/// Shared, it would also answer the client that followed it.
pub(super) fn redirects_to_itself(request: &Parts, response: &response::Parts) -> bool {
    let location = response.headers.get(LOCATION).filter(|_| response.status.is_redirection());
    location.and_then(|to| redirected(request, to)).is_some_and(|next| original_uri(&next) == original_uri(request))
}

/// `request` as it would be for `location`, unless that is on another host.
pub(super) fn redirected(request: &Parts, location: &HeaderValue) -> Option<Parts> {
    let base = original_uri(request);
    let location = location.to_str().ok()?.split('#').next()?;
    let mut uri = base.clone().into_parts();
    uri.path_and_query = Some(match absolute(location) {
        Some(other) => {
            let theirs = without_usual_port(other.authority()?.as_str());
            let forwarded = fields::members(&request.headers, "x-forwarded-host").flat_map(str::from_utf8);
            let mut ours = forwarded.chain(host(request, base)).map(without_usual_port);
            other.path_and_query().filter(|_| ours.any(|ours| ours.eq_ignore_ascii_case(theirs)))?.clone()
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
    request.extensions.insert(OriginalUri(original));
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
