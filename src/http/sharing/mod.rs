//! Shares responses through a keyed stack. The HTTP and gRPC adapters are both built on it.
//!
//! The user's stack holds one response for each key. A request that this response does not select
//! looks among the variants, which a local cache of ours holds under that response's generation.
//! So whatever ends the first response, on any instance, ends all its variants too.

mod capture;
mod exchange;
mod label;
mod leader;
mod reading;
mod selector;
mod stack;
mod stats;
mod stored;
mod terms;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::Response;
use http::request::Parts;

pub(crate) use self::capture::Limits;
pub(crate) use self::exchange::{Exchange, Load, Question};
pub use self::exchange::{Forward, Keyed};
pub(crate) use self::label::Label;
pub(crate) use self::leader::Leader;
use self::leader::{FailureResponse, Mail};
#[cfg(feature = "tonic")]
pub(crate) use self::reading::Reading;
use self::selector::Selector;
pub use self::stack::KeyedLayer;
use self::stack::Stack;
use self::stats::Counters;
pub use self::stats::ResponseStats;
use self::stored::Generation;
pub use self::stored::StoredResponse;
pub(crate) use self::terms::Terms;
use super::ResponseBody;
use super::origin::Reply;
use crate::cached::Outcome;
use crate::clock::Clock;
use crate::{Cached, Error, Key, Keyspace, LocalHotCacheLayer, Source};

const DEFAULT_VARIANT_BYTES: u64 = 32 << 20;
const LONGEST_VARIANT_LIFE: Duration = Duration::from_secs(60 * 60);

type Variant = (Option<Generation>, Selector);

#[derive(Clone)]
pub(crate) struct Responses<K> {
    pub(crate) keyspace: Keyspace<K, StoredResponse>,
    first: Arc<Stack<K>>,
    variants: Arc<Stack<Variant>>,
    counters: Arc<Counters>,
    clock: Arc<Clock>,
}

/// A look-up that has been polled once.
pub(crate) enum Lookup {
    Done(Outcome<StoredResponse>),
    Waiting(BoxFuture<'static, Outcome<StoredResponse>>),
}

/// What a look-up came to.
pub(crate) enum Found {
    Shared(Cached<StoredResponse>),
    /// The request led a load, and this is the origin's answer to it.
    Own(Response<ResponseBody>, Label),
    /// The request has to go to the origin by itself.
    Nothing,
}

impl<K: Key> Responses<K> {
    pub(crate) fn new(keyspace: &Keyspace<K, StoredResponse>, keyed: impl KeyedLayer<K>) -> Self {
        Self {
            keyspace: keyspace.clone(),
            first: Stack::new(keyspace, keyed),
            variants: variants(keyspace, DEFAULT_VARIANT_BYTES),
            counters: Arc::new(Counters::new(keyspace.name())),
            clock: Arc::default(),
        }
    }

    #[track_caller]
    pub(crate) fn set_variant_capacity(&mut self, bytes: u64) {
        assert!(bytes > 0, "variant_capacity must be at least 1 byte");
        self.variants = variants(&self.keyspace, bytes);
    }

    /// The answer, if it can be had from the key alone. This starts no load.
    #[inline]
    pub(crate) fn probe(&self, key: K) -> Option<Lookup> {
        self.first.probe(key).map(Lookup::Done)
    }

    /// Call it from a future that is being polled.
    #[inline]
    pub(crate) fn start(&self, exchange: Arc<Exchange<K>>) -> Lookup {
        self.first.start(exchange)
    }

    /// Sees a look-up through, to the variants if need be.
    pub(crate) async fn find<L: Load + Clone>(
        &self,
        exchange: &Exchange<K, L>,
        lookup: Lookup,
    ) -> Result<Found, Error> {
        let mut found = lookup.finish(exchange).await?;
        // A variant may vary on more than the first response did, and so have variants of its own.
        for _ in 0..2 {
            let Some(other) = found.for_another(&exchange.question) else { return Ok(found) };
            let key = (other.generation, other.selector.for_another(&exchange.question));
            let exchange = Exchange::new(key, exchange.question.clone(), exchange.loader.clone());
            found = self.variants.start(exchange.clone()).finish(&*exchange).await?;
        }
        Ok(if found.for_another(&exchange.question).is_some() { Found::Nothing } else { found })
    }

    /// The response for a request that `stored` answers.
    #[inline]
    pub(crate) fn reuse(&self, stored: &Cached<StoredResponse>) -> Response<ResponseBody> {
        let label = match Cached::source(stored) {
            _ if stored.is_stale() => Label::Stale,
            Source::Origin => Label::Collapsed,
            _ => Label::Hit,
        };
        self.counters.count(label);
        StoredResponse::reused(stored, label, &self.clock)
    }

    /// Marks and counts a response that came straight from the origin.
    pub(crate) fn pass(&self, mut response: Response<ResponseBody>, label: Label) -> Reply {
        self.counters.count(label);
        label.append_to(response.headers_mut());
        Ok(response)
    }

    pub(crate) fn stats(&self) -> ResponseStats {
        self.counters.snapshot()
    }
}

fn variants<K>(of: &Keyspace<K, StoredResponse>, bytes: u64) -> Arc<Stack<Variant>> {
    let keyspace = Keyspace::new(format!("{}.variants", of.name())).load_timeout(of.timeout());
    let weigh = |key: &Variant, stored: &StoredResponse| key.1.size() + stored.size();
    Stack::new(&keyspace, LocalHotCacheLayer::new(&keyspace, LONGEST_VARIANT_LIFE).capacity_by_weight(bytes, weigh))
}

impl Lookup {
    /// The response, if that is all there is to this look-up.
    #[inline]
    pub(crate) fn hit(&self, head: &Parts, scope: &[u8]) -> Option<&Cached<StoredResponse>> {
        let Self::Done(Ok(stored)) = self else { return None };
        // A value straight from the origin may be this request's own, with more in the mailbox.
        let is_hit = Cached::source(stored) != Source::Origin && is_usable(stored);
        (is_hit && stored.selector.selects(head, scope)).then_some(stored)
    }

    async fn finish<K, L>(self, exchange: &Exchange<K, L>) -> Result<Found, Error> {
        let mailbox = exchange.mailbox();
        let outcome = match self {
            Self::Done(outcome) => Some(outcome),
            Self::Waiting(outcome) => tokio::select! {
                biased;
                outcome = outcome.map(Some) => outcome,
                () = mailbox.urgent.notified() => None,
            },
        };
        let mail = mailbox.mail.lock().take();
        match (outcome, mail) {
            (Some(Ok(stored)), Some(Mail { is_failure: true, .. }))
                if is_usable(&stored) && stored.answers(&exchange.question) =>
            {
                Ok(Found::Shared(stored))
            }
            (_, Some(mail)) => Ok(Found::Own(mail.response, mail.label)),
            (Some(Ok(stored)), None) if is_usable(&stored) => Ok(Found::Shared(stored)),
            (Some(Err(error)), None) if error.downcast_ref::<FailureResponse>().is_none() => Err(error),
            _ => Ok(Found::Nothing),
        }
    }
}

impl Found {
    /// The response that was found, if it answers only other requests with this key.
    fn for_another(&self, question: &Question) -> Option<&StoredResponse> {
        match self {
            Self::Shared(stored) if !stored.answers(question) => Some(stored),
            _ => None,
        }
    }
}

/// Whether a request that did not load `stored` may have it. Redis applies its own stale windows
/// and not the response's, so they are checked here.
#[inline]
fn is_usable(stored: &Cached<StoredResponse>) -> bool {
    stored.generation.is_some()
        && if stored.is_stale() {
            stored.terms.allows_stale(StoredResponse::age(stored))
        } else {
            stored.terms.is_reusable()
        }
}
