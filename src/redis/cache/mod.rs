//! The read-through cache in Redis.

mod entry;
mod layer;
mod lease;
mod load;
mod service;
mod tier;
mod visit;

pub use self::layer::{RedisCacheLayer, RedisCacheStats};
pub use self::service::RedisCache;
