//! Which requests are looked up.

use http::header::{ACCEPT, HOST, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Method};

use super::directives::Directives;
use super::layer::Cache;
use super::sharing::{Scope, StoredResponse};
use super::target::is_forwarding;
use crate::{Cached, Key};

/// What becomes of a request.
#[derive(Clone, Copy)]
pub(super) enum Course<'a> {
    LookUp(Seen<'a>),
    Bypass,
    Write,
    /// It wants a stored response or none, and there is none.
    Refuse,
}

/// What the one pass over a request's fields saw, so that a hit need look none of them up.
#[derive(Clone, Copy, Default)]
pub(super) struct Seen<'a> {
    /// Its `Host` line. A request with several is never looked up.
    pub(super) host: Option<&'a HeaderValue>,
    pub(super) is_conditional: bool,
    pub(super) is_forwarded: bool,
}

impl<K: Key> Cache<K> {
    #[inline]
    pub(super) fn course<'a>(&self, head: &'a Parts, has_body: bool) -> Course<'a> {
        if head.method != Method::GET && head.method != Method::HEAD {
            let is_write = !head.method.is_safe() && head.method != Method::CONNECT;
            return if is_write { Course::Write } else { Course::Bypass };
        }
        let (mut seen, mut is_ranged) = (Seen::default(), false);
        for (name, value) in &head.headers {
            match *name {
                HOST if seen.host.replace(value).is_some() => return Course::Bypass,
                // A server is free to ignore `h2c`, which some clients offer with every request.
                UPGRADE if value != "h2c" => return Course::Bypass,
                ACCEPT if value.as_bytes().eq_ignore_ascii_case(b"text/event-stream") => return Course::Bypass,
                IF_MATCH | IF_UNMODIFIED_SINCE => return Course::Bypass,
                IF_NONE_MATCH | IF_MODIFIED_SINCE => seen.is_conditional = true,
                RANGE => (seen.is_conditional, is_ranged) = (true, true),
                _ => match name.as_str() {
                    name if self.is_bypassed_by(name) => return Course::Bypass,
                    name => seen.is_forwarded |= is_forwarding(name),
                },
            }
        }
        if has_body {
            return Course::Bypass;
        }
        let detour = if is_ranged || self.policy.rfc_9111 { self.detour(head, is_ranged) } else { None };
        detour.unwrap_or(Course::LookUp(seen))
    }

    #[inline(always)]
    fn is_bypassed_by(&self, name: &str) -> bool {
        let governed_by_rfc = || self.policy.rfc_9111 && matches!(name, "authorization" | "cookie");
        self.responses.credentials.contains(name) && !self.policy.allow_credentials && !governed_by_rfc()
    }

    /// The course of a request whose range or `Cache-Control` rules out a look-up.
    #[inline(never)]
    fn detour(&self, head: &Parts, is_ranged: bool) -> Option<Course<'static>> {
        let held = || self.responses.keyspace.peek(&self.key_of(head)?);
        if self.policy.rfc_9111 {
            let asked = Directives::of(&head.headers);
            let serves = |stored: Cached<StoredResponse>| {
                stored.terms.lifetime.is_none_or(|lifetime| StoredResponse::age(&stored) < lifetime)
                    && self.serves(head, &self.scope_of(head), &stored)
            };
            if asked.only_if_cached && !held().is_some_and(serves) {
                return Some(Course::Refuse);
            } else if asked.no_store || asked.no_cache {
                return Some(Course::Bypass);
            }
        }
        // Part of a resource is not worth fetching all of it, which may be too large to store.
        (is_ranged && held().is_none()).then_some(Course::Bypass)
    }

    /// Whether `stored` is a hit for this request.
    #[inline]
    pub(super) fn serves(
        &self,
        head: &Parts,
        scope: &Scope<impl AsRef<[u8]>>,
        stored: &Cached<StoredResponse>,
    ) -> bool {
        StoredResponse::is_hit(stored, head, scope) && self.policy.accepts(&head.headers, stored)
    }
}
