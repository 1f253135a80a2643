//! The three ways in which a load ends. The caller that led it gets the origin's own response,
//! and the keyed stack gets only what everyone may have.

use std::fmt;
use std::sync::Arc;

use http::{HeaderName, Response};
use tokio::sync::Notify;

use super::capture::Captured;
use super::{Label, Question, StoredResponse, Terms};
use crate::cached::Outcome;
use crate::http::ResponseBody;
use crate::http::directives::withdraw_sharing;
use crate::sync::Mutex;
use crate::{Cached, Error};

/// The origin's response to a leader's own request.
pub(super) struct Mail {
    pub(super) response: Response<ResponseBody>,
    pub(super) label: Label,
    /// A cache may have an older response to give in its place.
    pub(super) is_failure: bool,
}

#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) mail: Mutex<Option<Mail>>,
    /// Rung for a response that must not wait for the load to land.
    pub(super) urgent: Notify,
}

/// The request that a load is made with, and the way back to its caller, who may have left.
pub(crate) struct Leader {
    pub(crate) question: Question,
    /// Taken by the one delivery.
    mailbox: Option<Arc<Mailbox>>,
}

impl Leader {
    pub(super) fn new(question: Question, mailbox: Arc<Mailbox>) -> Self {
        Self { question, mailbox: Some(mailbox) }
    }

    /// Ends the load with a response for everyone that it selects, unless its trailers forbid that.
    pub(crate) fn share(
        mut self,
        captured: Captured,
        vary: &[HeaderName],
        terms: Terms,
        label: Label,
    ) -> Outcome<StoredResponse> {
        if captured.trailers.as_ref().is_some_and(withdraw_sharing) {
            return self.keep(captured.into_response());
        }
        let stored = StoredResponse::new(&captured, &self.question, vary, terms);
        self.deliver(Mail { response: captured.into_response(), label, is_failure: false });
        Ok(Cached::new(stored).with_ttl(terms.ttl()))
    }

    /// Ends the load with a response for the leader alone. The waiters send their own requests.
    pub(crate) fn keep(mut self, response: Response<ResponseBody>) -> Outcome<StoredResponse> {
        self.deliver_at_once(response, Label::Unshared);
        Ok(Cached::new(StoredResponse::default()).no_store())
    }

    /// Like [`keep`](Self::keep), but the caches see an error: they hold on to what they have, and may serve it stale.
    pub(crate) fn fail(mut self, response: Response<ResponseBody>) -> Outcome<StoredResponse> {
        self.deliver(Mail { response, label: Label::Unshared, is_failure: true });
        Err(Error::new(FailureResponse))
    }

    pub(super) fn deliver_at_once(&mut self, response: Response<ResponseBody>, label: Label) {
        if let Some(mailbox) = self.deliver(Mail { response, label, is_failure: false }) {
            mailbox.urgent.notify_one();
        }
    }

    fn deliver(&mut self, mail: Mail) -> Option<Arc<Mailbox>> {
        self.mailbox.take().inspect(|mailbox| *mailbox.mail.lock() = Some(mail))
    }
}

#[derive(Debug)]
pub(super) struct FailureResponse;

impl fmt::Display for FailureResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it answered with a server error")
    }
}

impl std::error::Error for FailureResponse {}
