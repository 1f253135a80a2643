//! The URI and the host that a request is for.

use axum::extract::OriginalUri;
use http::header::{FORWARDED, HOST};
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderMap, Uri};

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
pub(super) fn is_host(text: &[u8]) -> bool {
    text.iter().all(|&byte| byte.is_ascii() && byte != b'/')
}

pub(super) fn without_default_port<'a>(host: &'a str, uri: &Uri) -> &'a str {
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

/// Whether a proxy uses this field to report the URL that its client asked for.
#[inline(always)]
pub(super) fn is_forwarding(name: &str) -> bool {
    name == "forwarded"
        || matches!(name.strip_prefix("x-forwarded-"), Some("host" | "port" | "prefix" | "proto" | "scheme"))
}

/// What proxies report of that URL, with a line feed before each part. Neither a URI nor a field can hold one.
pub(super) fn forwarding(headers: &HeaderMap) -> Vec<u8> {
    let is_address = |pair: &[u8]| {
        [&b"for="[..], b"by="].iter().any(|name| pair.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name)))
    };
    let mut text = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_forwarding(name.as_str())) {
        let has_pairs = name == FORWARDED;
        let parts = value.as_bytes().split(|byte| has_pairs && b";,".contains(byte)).map(<[u8]>::trim_ascii);
        text.reserve(128);
        for part in parts.filter(|part| !(has_pairs && is_address(part))) {
            [b"\n", name.as_str().as_bytes(), b":", part].iter().for_each(|piece| text.extend_from_slice(piece));
        }
    }
    text
}
