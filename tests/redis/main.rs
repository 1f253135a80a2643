//! The Redis tier, against real servers that each test starts on loopback.
//!
//! They need `redis-server` (7 or later), `redis-cli` and `openssl` on the `PATH`.

#![cfg(all(feature = "redis", unix))]

mod bloom;
mod cache;
mod deployments;
mod faults;
mod format;
mod invalidation;
mod keys;
mod lease;
mod support;
