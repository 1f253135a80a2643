//! The layers on tonic services.

mod fetch;
mod key;
mod layer;
mod service;
mod status;

pub use self::key::GrpcKey;
pub use self::layer::GrpcCacheLayer;
pub use self::service::GrpcCache;
