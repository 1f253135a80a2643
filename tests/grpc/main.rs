//! The gRPC adapter, between a real tonic server and a real tonic client.

mod caching;
mod guards;
mod requests;
mod server;
