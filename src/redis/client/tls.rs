//! TLS settings, turned into a rustls configuration on first use.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use crate::redis::StoreError;

#[derive(Default)]
pub(in crate::redis) struct Tls {
    /// `None` is the system's.
    roots: Option<RootCertStore>,
    identity: Option<Arc<CertifiedKey>>,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub(in crate::redis) fn with_roots(&self, pem: &[u8]) -> Result<Self, StoreError> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates("tls_roots", pem)? {
            roots.add(certificate).map_err(|error| StoreError::new(format_args!("tls_roots: {error}")))?;
        }
        Ok(Self { roots: Some(roots), identity: self.identity.clone(), connector: OnceCell::new() })
    }

    pub(in crate::redis) fn with_identity(&self, chain: &[u8], key: &[u8]) -> Result<Self, StoreError> {
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| StoreError::new("tls_identity takes a private key in PEM, without a passphrase"))?;
        let identity = CertifiedKey::from_der(certificates("tls_identity", chain)?, key, &provider())
            .map_err(|error| StoreError::new(format_args!("tls_identity: {error}")))?;
        Ok(Self { roots: self.roots.clone(), identity: Some(Arc::new(identity)), connector: OnceCell::new() })
    }

    pub(super) async fn connector(&self) -> Result<&TlsConnector, StoreError> {
        self.connector.get_or_try_init(|| self.configure()).await
    }

    async fn configure(&self) -> Result<TlsConnector, StoreError> {
        let roots = match &self.roots {
            Some(roots) => roots.clone(),
            None => tokio::task::spawn_blocking(system_roots).await.map_err(StoreError::new)?,
        };
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.map_err(StoreError::new)?.with_root_certificates(roots);
        let config = match self.identity.clone() {
            Some(identity) => config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => config.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }
}

/// The application's provider if it has installed one.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds everywhere")]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

fn certificates(setting: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    let certificates = certificates.filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| StoreError::new(format_args!("{setting} takes one or more certificates in PEM")))
}
