//! Counters behind each layer's `stats()`, which the `metrics` feature also exports.

mod counter;
#[cfg(feature = "metrics")]
mod exported;
#[cfg(not(feature = "metrics"))]
mod unexported;

pub(crate) use self::counter::Counter;
#[cfg(feature = "metrics")]
pub(crate) use self::exported::{Gauge, Histogram};
#[cfg(not(feature = "metrics"))]
pub(crate) use self::unexported::{Gauge, Histogram};

/// What a metric is about. Never a key.
#[derive(Clone, Debug)]
pub(crate) struct Labels(Vec<(&'static str, String)>);

impl Labels {
    pub(crate) fn keyspace(name: &str) -> Self {
        Self(Vec::new()).with("keyspace", name)
    }

    pub(crate) fn tier(keyspace: &str, tier: &str) -> Self {
        Self::keyspace(keyspace).with("tier", tier)
    }

    /// For a layer that has no keyspace.
    pub(crate) fn layer(name: &str) -> Self {
        Self(Vec::new()).with("layer", name)
    }

    pub(crate) fn with(&self, label: &'static str, value: &str) -> Self {
        Self(self.0.iter().cloned().chain([(label, value.to_owned())]).collect())
    }
}
