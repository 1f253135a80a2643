//! The HTTP adapter: over real sockets, and in-process wherever time is paused.

mod bodies;
mod errors;
mod freshness;
mod invalidation;
mod keys;
mod rfc_9111;
mod sharing;
mod site;
