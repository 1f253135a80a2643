//! Where a server is, and how to log in to it.

use std::fmt;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

use crate::redis::StoreError;

/// Errors leave the URL out, as it may hold a password.
pub(in crate::redis) fn server(url: &str) -> Result<ConnectionInfo, StoreError> {
    const FORM: &str = "the form is redis://[user:password@]host[:port][/database], rediss://… or unix:///path, \
        with any of @ : / ? # % in the password percent-encoded";
    let invalid = |cause: &dyn fmt::Display| StoreError::new(format_args!("invalid Redis URL: {cause}; {FORM}"));
    let server = url.trim().into_connection_info().map_err(|error| invalid(&error))?;
    if matches!(server.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
        return Err(StoreError::new(
            "#insecure is not supported: give the server's certificate authority to tls_roots",
        ));
    }
    let login = server.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
    Ok(server.set_redis_settings(login))
}

pub(in crate::redis) fn servers(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<ConnectionInfo>, StoreError> {
    let servers = urls.into_iter().map(|url| server(url.as_ref())).collect::<Result<Vec<_>, _>>()?;
    if servers.is_empty() { Err(StoreError::new("at least one Redis URL is needed")) } else { Ok(servers) }
}

/// `server`'s login and TLS mode, at another address.
pub(super) fn moved(server: &ConnectionInfo, host: String, port: u16) -> ConnectionInfo {
    server.clone().set_addr(match server.addr() {
        ConnectionAddr::TcpTls { .. } => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        _ => ConnectionAddr::Tcp(host, port),
    })
}

/// The host, or nothing for a Unix socket.
pub(super) fn host_of(address: &ConnectionAddr) -> &str {
    match address {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
        _ => "",
    }
}
