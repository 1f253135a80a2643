//! Which responses may be shared, for how long, and with whom.

use std::time::{Duration, SystemTime};

use http::header::{AGE, AUTHORIZATION, CONTENT_TYPE, DATE, ETAG, EXPIRES, LAST_MODIFIED};
use http::{HeaderMap, StatusCode, request, response};

use super::directives::{Directives, seconds};
use super::fields;
use super::location::redirects_to_itself;
use super::sharing::{StoredResponse, Terms};
use crate::Cached;

/// A missing page is soon there, and nothing need invalidate its URI when it is made.
const MISSING_LIFETIME: Duration = Duration::from_secs(5);
const LONGEST_GUESS: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, Default)]
pub(super) struct Policy {
    pub(super) rfc_9111: bool,
    pub(super) public: bool,
    pub(super) allow_credentials: bool,
}

impl Policy {
    /// The terms on which `response` may be stored or given to a waiter, if at all. It took `delay` to come.
    pub(super) fn terms(&self, request: &request::Parts, response: &response::Parts, delay: Duration) -> Option<Terms> {
        let (status, headers) = (response.status, &response.headers);
        let said = Directives::of(headers);
        let for_everyone = said.public || said.s_maxage.is_some();
        let despite_authorization = for_everyone || said.must_revalidate || (self.public && self.allow_credentials);
        let invited = match self.rfc_9111 {
            true => despite_authorization || !request.headers.contains_key(AUTHORIZATION),
            false => (for_everyone || self.public) && !status.is_server_error(),
        };
        let understood = !said.must_understand || status.canonical_reason().is_some();
        let is_unfit = || !is_whole(response) || redirects_to_itself(request, response);
        if !invited || !understood || said.forbid_sharing(headers) || is_unfit() {
            return None;
        }

        let now = SystemTime::now();
        let date = fields::date(headers, DATE).unwrap_or(now);
        let lifetime = match stated_lifetime(&said, headers, date) {
            Some(stated) => Some(stated),
            None if is_cacheable_by_default(status) || (self.rfc_9111 && said.public) => self.guess(response, date),
            None => return None,
        };
        let never_stale = said.must_revalidate || said.proxy_revalidate || said.no_cache;
        let unstated_window = (self.rfc_9111 && said.s_maxage.is_some()).then_some(Duration::ZERO);
        let window =
            |stated: Option<Duration>| if never_stale { Some(Duration::ZERO) } else { stated.or(unstated_window) };
        let terms = Terms {
            initial_age: initial_age(headers, now.duration_since(date).unwrap_or_default(), delay),
            lifetime: if said.no_cache { Some(Duration::ZERO) } else { lifetime },
            stale_while_revalidate: window(said.stale_while_revalidate),
            stale_if_error: window(said.stale_if_error),
            has_validator: headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED),
            despite_authorization,
        };
        terms.is_worth_storing().then_some(terms)
    }

    /// Whether the request itself is content with a response that the keyed stack found for it.
    #[inline]
    pub(super) fn accepts(&self, request: &HeaderMap, stored: &Cached<StoredResponse>) -> bool {
        !self.rfc_9111 || satisfies(stored, request)
    }

    /// The lifetime of a response that states none. `None` leaves it to the caches' TTLs.
    fn guess(&self, response: &response::Parts, date: SystemTime) -> Option<Duration> {
        if self.rfc_9111 && !self.public {
            let unchanged_for =
                fields::date(&response.headers, LAST_MODIFIED).and_then(|at| date.duration_since(at).ok());
            return Some((unchanged_for.unwrap_or_default() / 10).min(LONGEST_GUESS));
        }
        response.status.is_client_error().then_some(MISSING_LIFETIME)
    }
}

/// RFC 9111 §3.5 and §5.2.1.
fn satisfies(stored: &Cached<StoredResponse>, request: &HeaderMap) -> bool {
    let (asked, terms, age) = (Directives::of(request), &stored.terms, || StoredResponse::age(stored));
    (terms.despite_authorization || !request.contains_key(AUTHORIZATION))
        && asked.max_age.is_none_or(|most| age() <= most)
        && asked.min_fresh.zip(terms.lifetime).is_none_or(|(least, lifetime)| age() + least <= lifetime)
}

/// Whether the response is all of a resource, and not a piece, a stream, an upgrade or a verdict on one request.
fn is_whole(response: &response::Parts) -> bool {
    let is_stream = |media_type| fields::starts_with(&response.headers, CONTENT_TYPE, media_type);
    !matches!(response.status.as_u16(), ..200 | 206 | 304 | 412 | 416 | 428 | 429 | 431 | 511)
        && !is_stream("text/event-stream")
        && !is_stream("multipart/x-mixed-replace")
}

/// RFC 9110 §15.1.
fn is_cacheable_by_default(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}

/// RFC 9111 §4.2.1. An `Expires` that is not a date has passed.
fn stated_lifetime(said: &Directives, headers: &HeaderMap, date: SystemTime) -> Option<Duration> {
    let until_expiry =
        || fields::date(headers, EXPIRES).and_then(|at| at.duration_since(date).ok()).unwrap_or_default();
    said.s_maxage.or(said.max_age).or_else(|| headers.contains_key(EXPIRES).then(until_expiry))
}

/// RFC 9111 §4.2.3, except that the delay counts only for a response from another cache. A handler
/// that is slower than its own `max-age` would otherwise never be shielded.
fn initial_age(headers: &HeaderMap, since_date: Duration, delay: Duration) -> Duration {
    let stated = fields::members(headers, AGE).next().and_then(seconds);
    // `Date` is rounded down, so the fraction is no evidence of age.
    stated.map_or(Duration::ZERO, |age| age + delay).max(Duration::from_secs(since_date.as_secs()))
}
