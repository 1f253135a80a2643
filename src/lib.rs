#![doc = include_str!("../docs/crate.md")]

// The core, which knows no layer.
mod breaker;
mod cached;
mod call;
mod clock;
mod context;
mod error;
mod flight;
mod freshness;
mod keyspace;
mod levee;
mod lookup;
mod per_thread;
mod sync;
mod telemetry;

// The layers, which depend on the core and never on each other.
pub mod batch;
pub mod bloom_guard;
pub mod circuit_breaker;
pub mod fallback;
pub mod hot_keys;
pub mod local_cache;
pub mod rate_limit;
pub mod singleflight;
pub mod warm_up;

// Integrations.
#[cfg(feature = "tonic")]
pub mod grpc;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "test-util")]
pub mod testing;

/// The futures of the core types. Each layer's own is in its module.
pub mod future {
    pub use crate::flight::ResponseFuture;
    pub use crate::keyspace::{Invalidation, Write};
    pub use crate::levee::{Get, GetMany, GetOptional};
    pub use crate::lookup::LookupFuture;
}

pub use batch::BatchLayer;
pub use bloom_guard::BloomGuardLayer;
pub use cached::{Cached, Source};
pub use circuit_breaker::CircuitBreakerLayer;
pub use error::{Error, ErrorKind};
pub use fallback::FallbackLayer;
pub use hot_keys::HotKeysLayer;
pub use keyspace::{Key, Keyspace, Touched};
pub use levee::Levee;
pub use local_cache::LocalHotCacheLayer;
pub use lookup::{LookupFn, lookup_fn};
pub use rate_limit::OriginRateLimitLayer;
pub use singleflight::{SingleflightLayer, optional_cache};
pub use warm_up::WarmUp;

#[cfg(feature = "tonic")]
pub use crate::grpc::{GrpcCacheLayer, GrpcErrors};
#[cfg(feature = "http")]
pub use crate::http::{HttpCacheLayer, RespondLayer, ServerErrors, StoredResponse};
#[cfg(feature = "redis")]
pub use crate::redis::{RedisCacheLayer, RedisStore};

/// Compiles and runs the code in the manual.
#[cfg(all(doctest, feature = "axum", feature = "redis"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
}
