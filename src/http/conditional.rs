//! Answers a client's conditions and ranges, and asks the origin ours.

use bytes::Bytes;
use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, response};

use super::ResponseBody;
use super::fields::{self, number};
use super::sharing::StoredResponse;

/// The request fields that the cache answers itself, and so keeps out of a shared load.
pub(super) static CONDITIONS: [HeaderName; 4] = [IF_NONE_MATCH, IF_MODIFIED_SINCE, RANGE, IF_RANGE];

/// Turns `response` into a 304 if the client has it already, or into a 206 if it wants one range of `whole`.
pub(super) fn narrow(request: &HeaderMap, response: &mut Response<ResponseBody>, whole: Option<&Bytes>) {
    if response.status() != StatusCode::OK {
        return;
    }
    if is_unmodified(request, response.headers(), whole.is_some()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        // axum gives a body of known length a `Content-Length`, and zero would be untrue here.
        *response.body_mut() = ResponseBody::joined(futures::stream::empty());
        for name in [CONTENT_TYPE, CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_LANGUAGE, TRANSFER_ENCODING] {
            response.headers_mut().remove(name);
        }
    } else if let Some(whole) = whole
        && let Some((first, last)) = wanted_range(request, response.headers(), whole.len())
        && let Ok(range) = HeaderValue::try_from(format!("bytes {first}-{last}/{}", whole.len()))
    {
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        *response.body_mut() = ResponseBody::whole(whole.slice(first..=last), None);
        response.headers_mut().insert(CONTENT_RANGE, range);
        response.headers_mut().insert(CONTENT_LENGTH, (last - first + 1).into());
    }
}

/// RFC 9111 §4.3.2. `Date` stands in for `Last-Modified` only in a stored response.
fn is_unmodified(request: &HeaderMap, response: &HeaderMap, is_stored: bool) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        return fields::members(request, IF_NONE_MATCH).any(|tag| tag == b"*" || Some(weak(tag)) == etag(response));
    }
    let modified =
        || fields::date(response, LAST_MODIFIED).or_else(|| fields::date(response, DATE).filter(|_| is_stored));
    fields::date(request, IF_MODIFIED_SINCE).is_some_and(|since| modified().is_some_and(|at| at <= since))
}

/// The first and last byte of a single range that can be met. Any other request gets the whole body.
fn wanted_range(request: &HeaderMap, response: &HeaderMap, length: usize) -> Option<(usize, usize)> {
    if let Some(version) = request.get(IF_RANGE)
        && (version.as_bytes().starts_with(b"W/")
            || ![ETAG, LAST_MODIFIED].iter().any(|name| response.get(name) == Some(version)))
    {
        return None;
    }
    let (first, last) = request.get(RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    let position = |digits: &str| usize::try_from(number(digits.as_bytes())?).ok();
    let end = length.checked_sub(1)?;
    let (first, last) = match (first, last) {
        ("", suffix) => (length.saturating_sub(position(suffix)?), end),
        (first, "") => (position(first)?, end),
        (first, last) => (position(first)?, position(last)?.min(end)),
    };
    (first <= last).then_some((first, last))
}

/// Makes `request` ask whether `stored` is still current.
pub(super) fn ask_about(stored: &StoredResponse, request: &mut HeaderMap) {
    for (validator, condition) in [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)] {
        if let Some(version) = stored.headers().get(validator) {
            request.insert(condition, version.clone());
        }
    }
}

/// `stored`, brought up to date by a 304 (RFC 9111 §4.3.4). `None` if the 304 is about another version.
pub(super) fn freshen(stored: &StoredResponse, mut confirmation: response::Parts) -> Option<Response<ResponseBody>> {
    if etag(&confirmation.headers).is_some_and(|tag| Some(tag) != etag(stored.headers())) {
        return None;
    }
    // These describe the stored bytes.
    for name in ["content-length", "content-encoding", "content-range", "content-md5"] {
        confirmation.headers.remove(name);
    }
    let mut response = stored.as_received();
    *response.extensions_mut() = confirmation.extensions;
    let headers = response.headers_mut();
    headers.remove(AGE);
    headers.remove(DATE);
    headers.extend(confirmation.headers);
    Some(response)
}

fn etag(response: &HeaderMap) -> Option<&[u8]> {
    response.get(ETAG).map(|tag| weak(tag.as_bytes()))
}

fn weak(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}
