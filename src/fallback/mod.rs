//! Answers a failure with a default.
