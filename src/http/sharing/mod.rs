//! Shares responses through a keyed stack. The HTTP and gRPC adapters are both built on it.
//!
//! The user's stack holds one response for each key. A request that this response does not select
//! looks among the variants, which a local cache of ours holds under that response's generation.
//! So whatever ends the first response, on any instance, ends all its variants too.

mod capture;
mod exchange;
mod found;
mod label;
mod leader;
pub(crate) mod reading;
mod reuse;
mod selector;
mod stack;
mod stats;
mod stored;
mod terms;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use http::Response;

pub use self::exchange::{Forward, Keyed};
pub(crate) use self::exchange::{Load, Question};
pub(crate) use self::found::Found;
pub(crate) use self::label::Label;
pub(crate) use self::leader::Leader;
pub(crate) use self::reuse::Reuse;
pub(crate) use self::selector::Scope;
use self::selector::Selector;
pub use self::stack::KeyedLayer;
use self::stack::Stack;
use self::stats::Counters;
pub use self::stats::ResponseStats;
use self::stored::Generation;
pub use self::stored::StoredResponse;
pub(crate) use self::terms::Terms;
use super::ResponseBody;
use super::fields::Credentials;
use super::origin::Reply;
use crate::cached::Outcome;
use crate::clock::Clock;
use crate::{Error, Key, Keyspace, LocalHotCacheLayer};

const DEFAULT_VARIANT_BYTES: u64 = 32 << 20;
const LONGEST_VARIANT_LIFE: Duration = Duration::from_secs(60 * 60);

type Variant = (Option<Generation>, Selector);

/// The state and the settings that both adapters have.
#[derive(Clone)]
pub(crate) struct Responses<K> {
    pub(crate) keyspace: Keyspace<K, StoredResponse>,
    pub(crate) credentials: Credentials,
    pub(crate) max_size: usize,
    /// How long a body of unstated length may take before it counts as a stream.
    pub(crate) stream_wait: Duration,
    first: Arc<Stack<K>>,
    variants: Arc<Stack<Variant>>,
    counters: Arc<Counters>,
    clock: Arc<Clock>,
}

impl<K: Key> Responses<K> {
    pub(crate) fn new(keyspace: &Keyspace<K, StoredResponse>, keyed: impl KeyedLayer<K>) -> Self {
        Self {
            keyspace: keyspace.clone(),
            credentials: Credentials::default(),
            max_size: 1 << 20,
            stream_wait: Duration::from_secs(1),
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

    /// What a local cache on top of the stack has for `key`. This starts no load.
    #[inline]
    pub(crate) fn probe(&self, key: K) -> Option<Outcome<StoredResponse>> {
        self.first.probe(key)
    }

    /// Sees a look-up through, to the variants if need be. `probed` is what [`probe`](Self::probe) gave.
    pub(crate) async fn find(
        &self,
        key: K,
        request: Arc<dyn Load>,
        probed: Option<Outcome<StoredResponse>>,
    ) -> Result<Found, Error> {
        let question = request.question();
        let mut found = match probed {
            Some(outcome) => Found::new(question, outcome, None)?,
            None => self.first.find(key, &request).await?,
        };
        // A variant may vary on more than the first response did, and so have variants of its own.
        for _ in 0..2 {
            let Some(other) = found.for_another(question) else { return Ok(found) };
            found = self.variants.find((other.generation, other.selector.for_another(question)), &request).await?;
        }
        Ok(if found.for_another(question).is_some() { Found::Nothing } else { found })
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
