//! Fills the caches ahead of traffic.
