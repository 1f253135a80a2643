//! Refuses keys that cannot exist.
