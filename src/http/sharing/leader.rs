//! The three ways in which a load ends. The caller that led it gets the origin's own response,
//! and the keyed stack gets only what everyone may have.

use std::fmt;
use std::sync::Arc;

use futures::channel::oneshot;
use http::{HeaderName, Response};

use super::capture::Captured;
use super::{Label, Load, StoredResponse, Terms};
use crate::cached::Outcome;
use crate::http::ResponseBody;
use crate::http::directives::withdraw_sharing;
use crate::{Cached, Error};

/// The origin's response to a leader's own request.
pub(super) struct Mail {
    pub(super) response: Response<ResponseBody>,
    pub(super) label: Label,
    pub(super) delivery: Delivery,
}

#[derive(PartialEq)]
pub(super) enum Delivery {
    AtOnce,
    /// Once the caches have it, so that the caller's next request is a hit.
    AfterLoad,
    /// Only if no cache has an older response to give in its place.
    LastResort,
}

/// The request that a load is made with, and the way back to its caller, who may have left.
pub(crate) struct Leader {
    pub(super) request: Arc<dyn Load>,
    /// Taken by the one delivery.
    pub(super) caller: Option<oneshot::Sender<Mail>>,
}

impl Leader {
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
        let stored = StoredResponse::new(&captured, self.request.question(), vary, terms);
        self.deliver(captured.into_response(), label, Delivery::AfterLoad);
        Ok(Cached::new(stored).with_ttl(terms.ttl()))
    }

    /// Ends the load with a response for the leader alone. The waiters send their own requests.
    pub(crate) fn keep(mut self, response: Response<ResponseBody>) -> Outcome<StoredResponse> {
        self.deliver(response, Label::Unshared, Delivery::AtOnce);
        Ok(Cached::new(StoredResponse::default()).no_store())
    }

    /// Like [`keep`](Self::keep), but the caches see an error: they hold on to what they have, and may serve it stale.
    pub(crate) fn fail(mut self, response: Response<ResponseBody>) -> Outcome<StoredResponse> {
        self.deliver(response, Label::Unshared, Delivery::LastResort);
        Err(Error::new(FailureResponse))
    }

    pub(super) fn deliver(&mut self, response: Response<ResponseBody>, label: Label, delivery: Delivery) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(Mail { response, label, delivery });
        }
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
