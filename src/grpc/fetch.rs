//! One load: calls the method, and shares its response only after `grpc-status: 0`.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Request;
use http::request::Parts;
use http_body_util::Full;
use tonic::Code;
use tonic::body::Body;

use super::service::Route;
use super::status::{code_in, is_server_fault};
use crate::cached::Outcome;
use crate::http::directives::Directives;
use crate::http::origin::Reply;
use crate::http::sharing::{Label, Leader, Load, Question, Terms};
use crate::http::{HttpService, StoredResponse};
use crate::{Cached, Key};

/// One call, and its way to the origin.
pub(super) struct Fetch<S, K> {
    pub(super) route: Arc<Route<S, K>>,
    pub(super) question: Question,
    /// The call's whole body.
    pub(super) framed: Bytes,
}

impl<S: HttpService<Body>, K: Key> Load for Fetch<S, K> {
    fn question(&self) -> &Question {
        &self.question
    }

    fn load(
        self: Arc<Self>,
        leader: Leader,
        _: Option<Cached<StoredResponse>>,
    ) -> BoxFuture<'static, Outcome<StoredResponse>> {
        async move { self.run(leader).await }.boxed()
    }
}

impl<S: HttpService<Body>, K: Key> Fetch<S, K> {
    pub(super) fn send(&self, head: Parts) -> BoxFuture<'static, Reply> {
        self.route.inner.send(Request::from_parts(head, Body::new(Full::new(self.framed.clone()))))
    }

    async fn run(&self, mut leader: Leader) -> Outcome<StoredResponse> {
        let responses = &self.route.cache.responses;
        let mut head = self.question.head.clone();
        // The load is for every waiter, so one caller's deadline must not cut it short.
        head.headers.remove("grpc-timeout");
        let response = self.send(head).await?;

        let (status, headers) = (response.status(), response.headers());
        let said = Directives::of(headers);
        let early_code = code_in(headers);
        if status.is_server_error() || early_code.is_some_and(is_server_fault) {
            return leader.fail(response);
        }
        let may_share = status == 200 && early_code.is_none() && !said.no_cache && !said.forbid_sharing(headers);
        let Some(vary) = responses.vary(&self.question.head.headers, headers).filter(|_| may_share) else {
            return leader.keep(response);
        };
        let captured = match responses.capture(&mut leader, response).await {
            Ok(captured) => captured,
            Err(response) => return leader.keep(response),
        };
        match captured.trailers.as_ref().and_then(code_in) {
            Some(Code::Ok) => {
                let terms = Terms { lifetime: said.s_maxage.or(said.max_age), ..Terms::default() };
                leader.share(captured, &vary, terms, Label::Miss)
            }
            Some(code) if !is_server_fault(code) => leader.keep(captured.into_response()),
            _ => leader.fail(captured.into_response()),
        }
    }
}
