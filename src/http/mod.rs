//! The layers on HTTP routes.
