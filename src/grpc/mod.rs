//! The layers on gRPC services.
