//! Takes the one message out of a unary call's body.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

/// A flag for compression and a 32-bit length come before each message.
pub(super) const PREFIX_SIZE: usize = 5;

/// The encoded message of a body that is exactly one. A compressed one is inflated, up to `limit`
/// bytes, so that it has the same key as a plain one and the same invalidation reaches it.
pub(super) fn only_message<'a>(framed: &'a [u8], encoding: &[u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    let ([flag, length @ ..], message) = framed.split_first_chunk::<PREFIX_SIZE>()?;
    match (flag, encoding) {
        _ if u32::from_be_bytes(*length) as usize != message.len() => None,
        (0, _) => Some(message.into()),
        (1, b"gzip") => inflated(MultiGzDecoder::new(message), limit),
        (1, b"deflate") => inflated(ZlibDecoder::new(message), limit),
        _ => None,
    }
}

fn inflated(decoder: impl Read, limit: usize) -> Option<Cow<'static, [u8]>> {
    let mut message = Vec::new();
    decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut message).ok()?;
    (message.len() <= limit).then_some(message.into())
}
