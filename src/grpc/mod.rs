//! The layers on tonic services.

mod status;
