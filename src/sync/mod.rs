//! Locks, atomics and tasks. Under `--cfg levee_shuttle` they are shuttle's, which then decides
//! the order of threads at each use of one. `scripts/explore` builds that.

#[cfg(not(all(test, levee_shuttle)))]
mod read_mostly;

#[cfg(not(all(test, levee_shuttle)))]
pub(crate) use {self::read_mostly::ReadMostly, parking_lot::Mutex, std::sync::atomic, tokio::spawn};

#[cfg(all(test, levee_shuttle))]
pub(crate) use self::interleavings::primitives::{Mutex, ReadMostly, atomic, spawn};

#[cfg(all(test, levee_shuttle))]
#[path = "../../tests/interleavings/mod.rs"]
mod interleavings;
