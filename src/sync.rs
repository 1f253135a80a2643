//! Synchronisation that the core and the layers share.

pub(crate) use parking_lot::Mutex;
