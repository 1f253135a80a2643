//! Which of the requests with one key a response answers.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{ACCEPT_CHARSET, ACCEPT_ENCODING, ACCEPT_LANGUAGE, VARY};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};

use super::{Question, Responses};
use crate::http::fields;

/// The response fields that name a compression, each with the request field that offers it.
const COMPRESSIONS: [(&str, &str); 2] =
    [("content-encoding", "accept-encoding"), ("grpc-encoding", "grpc-accept-encoding")];

impl<K> Responses<K> {
    /// The request fields that `response` varies on. `None` if that rules out sharing it: it varies
    /// on everything, or on a credential, which would have to be stored with it.
    pub(crate) fn vary(&self, request: &HeaderMap, response: &HeaderMap) -> Option<Vec<HeaderName>> {
        let is_secret = |name: &HeaderName| self.credentials.contains(name.as_str()) && request.contains_key(name);
        let names = fields::members(response, VARY).map(|name| HeaderName::from_bytes(name).ok());
        let mut names: Vec<_> =
            names.map(|name| name.filter(|name| name != "*" && !is_secret(name))).collect::<Option<_>>()?;
        for (used, offered) in COMPRESSIONS {
            if response.get(used).is_some_and(|name| name != "identity") && names.iter().all(|name| name != offered) {
                names.push(HeaderName::from_static(offered));
            }
        }
        Some(names)
    }
}

/// What keeps requests with one key apart, whatever their responses say.
pub(crate) struct Scope<B = Bytes> {
    /// Their route, for one.
    pub(crate) target: B,
    /// What a proxy reports of their URL.
    pub(crate) forwarding: B,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Selector {
    scope: Bytes,
    /// `None` in a stored response that does not say, which answers any.
    #[serde(default)]
    forwarding: Option<Bytes>,
    /// An answer to HEAD is no answer to GET.
    head_only: bool,
    /// The request's value for each field that the response varies on.
    fields: Vec<(String, Option<Bytes>)>,
}

impl Selector {
    pub(super) fn new<'a>(question: &Question, vary: impl IntoIterator<Item = &'a str>) -> Self {
        let value = |name| normalised(&question.head.headers, name).map(|value| Bytes::copy_from_slice(&value));
        Self {
            scope: question.scope.target.clone(),
            forwarding: Some(question.scope.forwarding.clone()),
            head_only: question.head.method == Method::HEAD,
            fields: vary.into_iter().map(|name| (name.to_owned(), value(name))).collect(),
        }
    }

    /// What a response that varies like this one would select, if it answered `question`.
    pub(super) fn for_another(&self, question: &Question) -> Self {
        Self::new(question, self.fields.iter().map(|(name, _)| name.as_str()))
    }

    #[inline]
    pub(super) fn selects(&self, head: &Parts, scope: &Scope<impl AsRef<[u8]>>) -> bool {
        let same = |ours: &[u8], theirs: &[u8]| (ours.is_empty() && theirs.is_empty()) || ours == theirs;
        (!self.head_only || head.method == Method::HEAD)
            && same(&self.scope, scope.target.as_ref())
            && self.forwarding.as_ref().is_none_or(|forwarding| same(forwarding, scope.forwarding.as_ref()))
            && (self.fields.is_empty() || self.selects_fields(&head.headers))
    }

    #[inline(never)]
    fn selects_fields(&self, headers: &HeaderMap) -> bool {
        self.fields.iter().all(|(name, value)| normalised(headers, name).as_deref() == value.as_deref())
    }

    pub(super) fn size(&self) -> usize {
        let field_size = |(name, value): &(String, Option<Bytes>)| name.len() + value.as_ref().map_or(0, Bytes::len);
        self.scope.len()
            + self.forwarding.as_ref().map_or(0, Bytes::len)
            + self.fields.iter().map(field_size).sum::<usize>()
    }
}

/// A field's lines as one, without the differences that are known to mean nothing (RFC 9111 §4.1).
fn normalised<'a>(headers: &'a HeaderMap, name: &str) -> Option<Cow<'a, [u8]>> {
    const TOKEN_LISTS: [HeaderName; 3] = [ACCEPT_ENCODING, ACCEPT_LANGUAGE, ACCEPT_CHARSET];
    let lines = headers.get_all(name).into_iter().map(HeaderValue::as_bytes).map(Cow::Borrowed);
    let mut value = lines.reduce(|mut joined, line| {
        joined.to_mut().extend(b", ".iter().chain(&*line));
        joined
    })?;
    if TOKEN_LISTS.iter().any(|list| list.as_str() == name) {
        value.to_mut().retain(|byte| !byte.is_ascii_whitespace());
        value.to_mut().make_ascii_lowercase();
    }
    Some(value)
}
