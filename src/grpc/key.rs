//! The default key of a call: its method, its message and the declared metadata.

use http::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A call's method, message and declared metadata: the default key of [`GrpcCacheLayer`](super::GrpcCacheLayer).
///
/// It holds the message and the metadata only as a SHA-256 digest, so it is short and no token reaches Redis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct GrpcKey(String);

impl GrpcKey {
    /// The key of a call to `method`, such as `/shop.Shop/GetItem`, with this encoded `message` and
    /// none of the declared metadata. To invalidate across metadata, use a
    /// [typed key](super::GrpcCacheLayer::with_key).
    pub fn new(method: &str, message: &[u8]) -> Self {
        Self::with_metadata(method, message, None)
    }

    pub(super) fn with_metadata(method: &str, message: &[u8], metadata: Option<&MetadataDigest>) -> Self {
        let mut hasher = Sha256::new();
        absorb(&mut hasher, message);
        hasher.update(metadata.map_or(&[][..], |digest| digest));
        let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
        let digits = <[u8; 32]>::from(hasher.finalize()).map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        let key = [method, "/", str::from_utf8(digits.as_flattened()).expect("hex digits")].concat();
        Self(key)
    }
}

pub(super) type MetadataDigest = [u8; 32];

/// `None` if the call has none of `names`.
pub(super) fn digest_metadata(headers: &HeaderMap, names: &[HeaderName]) -> Option<MetadataDigest> {
    let mut hasher = None;
    for name in names {
        for value in headers.get_all(name) {
            let hasher = hasher.get_or_insert_with(Sha256::new);
            absorb(hasher, name.as_ref());
            absorb(hasher, value.as_bytes());
        }
    }
    hasher.map(|hasher| hasher.finalize().into())
}

/// With its length first, so that no two lists of parts run together alike.
fn absorb(hasher: &mut Sha256, part: &[u8]) {
    hasher.update((part.len() as u64).to_be_bytes());
    hasher.update(part);
}
