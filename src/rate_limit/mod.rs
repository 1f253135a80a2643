//! Caps the calls to the origin.
