//! One load: asks the origin, revalidating if it can, and decides who may have the response.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{CONTENT_LENGTH, DATE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use tokio::time::Instant;

use super::conditional::{self, CONDITIONS};
use super::origin::Reply;
use super::service::Route;
use super::sharing::{Label, Leader, Load, Question, StoredResponse};
use super::{HttpService, ResponseBody};
use crate::cached::Outcome;
use crate::{Cached, Error, Key};

/// A request whose body `B` is empty, and its way to the origin.
pub(super) struct Fetch<S, K, B> {
    pub(super) route: Arc<Route<S, K>>,
    pub(super) question: Question,
    pub(super) body: PhantomData<fn(B)>,
}

impl<S: HttpService<B>, K: Key, B: Default + 'static> Load for Fetch<S, K, B> {
    fn question(&self) -> &Question {
        &self.question
    }

    fn load(
        self: Arc<Self>,
        leader: Leader,
        previous: Option<Cached<StoredResponse>>,
    ) -> BoxFuture<'static, Outcome<StoredResponse>> {
        async move { self.run(leader, previous).await }.boxed()
    }
}

impl<S: HttpService<B>, K: Key, B: Default + 'static> Fetch<S, K, B> {
    pub(super) fn send(&self, head: Parts) -> BoxFuture<'static, Reply> {
        self.route.inner.send(Request::from_parts(head, B::default()))
    }

    async fn run(&self, mut leader: Leader, previous: Option<Cached<StoredResponse>>) -> Outcome<StoredResponse> {
        let (cache, request) = (&self.route.cache, &self.question.head);
        let asked_at = Instant::now();
        let (response, label) = self.ask(previous.as_deref()).await?;

        let (head, body) = response.into_parts();
        let terms = cache.policy.terms(request, &head, asked_at.elapsed());
        let shareable = terms.zip(cache.responses.vary(&request.headers, &head.headers));
        let response = Response::from_parts(head, body);
        let has_stand_in = || previous.as_ref().is_some_and(|old| old.terms.covers_error(StoredResponse::age(old)));
        if response.status().is_server_error() && (shareable.is_none() || has_stand_in()) {
            return leader.fail(response);
        }
        let Some((terms, vary)) = shareable else { return leader.keep(response) };

        let mut captured = match cache.responses.capture(&mut leader, response).await {
            Ok(captured) => captured,
            Err(response) => return leader.keep(response),
        };
        let headers = &mut captured.head.headers;
        if !captured.data.is_empty() && captured.trailers.is_none() {
            // A HEAD hit needs it, and every other hit is spared working it out.
            headers.remove(TRANSFER_ENCODING);
            headers.insert(CONTENT_LENGTH, captured.data.len().into());
        }
        if cache.policy.rfc_9111
            && let Ok(now) = httpdate::fmt_http_date(SystemTime::now()).try_into()
        {
            headers.entry(DATE).or_insert(now);
        }
        leader.share(captured, &vary, terms, label)
    }

    /// Asks for the whole response, whatever the leader has already: the waiters may have nothing.
    async fn ask(&self, previous: Option<&StoredResponse>) -> Result<(Response<ResponseBody>, Label), Error> {
        let mut head = self.question.head.clone();
        for name in &CONDITIONS {
            head.headers.remove(name);
        }
        if let Some(previous) = previous.filter(|previous| previous.terms.has_validator) {
            let mut conditional = head.clone();
            conditional::ask_about(previous, &mut conditional.headers);
            let response = self.send(conditional).await?;
            if response.status() != StatusCode::NOT_MODIFIED {
                return Ok((response, Label::Miss));
            }
            if let Some(response) = conditional::freshen(previous, response.into_parts().0) {
                return Ok((response, Label::Revalidated));
            }
        }
        Ok((self.send(head).await?, Label::Miss))
    }
}
