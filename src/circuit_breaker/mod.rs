//! Stops calling a failing origin.
