//! The HTTP adapter: over real sockets, and in-process wherever time is paused.

mod bodies;
mod errors;
mod freshness;
mod guards;
mod invalidation;
mod keys;
#[cfg(all(feature = "redis", unix))]
mod redis;
mod rfc_9111;
mod sharing;
mod site;
