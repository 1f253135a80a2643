//! Merges misses into one query.
