//! Finds the hottest keys.
