//! The breaker state machine.
