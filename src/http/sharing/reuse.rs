//! A stored response on its way to a caller that did not load it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::Response;
use http::header::AGE;

use super::label::{Label, age_value};
use super::{Responses, StoredResponse};
use crate::http::ResponseBody;
use crate::{Cached, Source};

/// Far smaller than the response, which is built at the last moment so that no layer copies it.
pub(crate) struct Reuse {
    pub(crate) stored: Cached<StoredResponse>,
    age: u64,
    label: Label,
}

impl<K> Responses<K> {
    /// Counts a request that `stored` answers.
    #[inline]
    pub(crate) fn reuse(&self, stored: Cached<StoredResponse>) -> Reuse {
        let label = match Cached::source(&stored) {
            _ if stored.is_stale() => Label::Stale,
            Source::Origin => Label::Collapsed,
            _ => Label::Hit,
        };
        self.counters.count(label);
        let mut age = stored.last_age.load(Relaxed);
        if !self.clock.is_before(stored.stamp().loaded_at + Duration::from_secs(age + 1) - stored.terms.initial_age) {
            let precise = StoredResponse::age(&stored).as_secs();
            if precise != age {
                stored.last_age.store(precise, Relaxed);
            }
            age = precise;
        }
        Reuse { stored, age, label }
    }
}

impl Reuse {
    #[inline(always)]
    pub(crate) fn response(&self) -> Response<ResponseBody> {
        let mut response = self.stored.response();
        let headers = response.headers_mut();
        if self.age != self.stored.terms.initial_age.as_secs()
            && let Some((_, field)) = headers.iter_mut().find(|(name, _)| **name == AGE)
        {
            *field = age_value(self.age);
        }
        if self.label != Label::Hit {
            Label::remove_from(headers);
            self.label.append_to(headers);
        }
        response
    }
}
