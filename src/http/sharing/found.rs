//! What a look-up comes to.

use http::Response;

use super::leader::{Delivery, FailureResponse, Mail};
use super::{Label, Question, StoredResponse};
use crate::cached::Outcome;
use crate::http::ResponseBody;
use crate::{Cached, Error};

pub(crate) enum Found {
    Shared(Cached<StoredResponse>),
    /// The request led a load, and this is the origin's answer to it.
    Own(Response<ResponseBody>, Label),
    /// The request has to go to the origin by itself.
    Nothing,
}

impl Found {
    /// From the keyed stack's `outcome`, and the `mail` of any load that `question` led.
    pub(super) fn new(
        question: &Question,
        outcome: Outcome<StoredResponse>,
        mail: Option<Mail>,
    ) -> Result<Self, Error> {
        match (outcome, mail) {
            (Ok(stored), Some(Mail { delivery: Delivery::LastResort, .. }))
                if StoredResponse::is_usable(&stored) && stored.answers(question) =>
            {
                Ok(Self::Shared(stored))
            }
            (_, Some(mail)) => Ok(Self::Own(mail.response, mail.label)),
            (Ok(stored), None) if StoredResponse::is_usable(&stored) => Ok(Self::Shared(stored)),
            (Err(error), None) if error.downcast_ref::<FailureResponse>().is_none() => Err(error),
            _ => Ok(Self::Nothing),
        }
    }

    /// The response that was found, if it answers only other requests with this key.
    pub(super) fn for_another(&self, question: &Question) -> Option<&StoredResponse> {
        match self {
            Self::Shared(stored) if !stored.answers(question) => Some(stored),
            _ => None,
        }
    }
}
