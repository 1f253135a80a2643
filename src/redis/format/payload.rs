//! The bytes after the header: a value, encoded and perhaps compressed.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Codec, Content, Kind};
use crate::call::caught;

pub(in crate::redis) struct Packer<V> {
    pub(in crate::redis) codec: Arc<dyn Codec<V>>,
    pub(in crate::redis) schema: u32,
    pub(in crate::redis) compress_above: usize,
    pub(in crate::redis) max_size: usize,
}

pub(in crate::redis) struct Payload {
    pub(in crate::redis) bytes: Vec<u8>,
    /// Its times are still to be set.
    pub(in crate::redis) content: Content,
}

impl<V: 'static> Packer<V> {
    /// Fails with the reason. It leaves out the codec's message, which may quote the value.
    pub(in crate::redis) fn encode(&self, value: &V) -> Result<Vec<u8>, &'static str> {
        match caught(|| self.codec.encode(value)) {
            Ok(Ok(encoded)) if encoded.len() <= self.max_size => Ok(encoded),
            Ok(Ok(_)) => Err("the value is larger than max_value_size"),
            _ => Err("the codec cannot encode the value so that it comes back the same"),
        }
    }

    pub(in crate::redis) fn pack(&self, encoded: Vec<u8>) -> Payload {
        let size = encoded.len();
        let compressed = (size > self.compress_above).then(|| lz4_flex::block::compress(&encoded));
        // Every reader pays for decompression, so it has to save something.
        match compressed.filter(|compressed| compressed.len() < size - size / 8) {
            Some(compressed) => self.payload(Kind::Lz4Value, size, compressed),
            None => self.payload(Kind::Value, size, encoded),
        }
    }

    pub(in crate::redis) fn absence(&self) -> Payload {
        self.payload(Kind::Absence, 0, Vec::new())
    }

    /// `None` if the bytes are damaged, too large or not a `V`.
    pub(in crate::redis) fn unpack(&self, content: &Content, bytes: &[u8]) -> Option<V> {
        let size = content.size as usize;
        if size > self.max_size || xxh3_64(bytes) != content.digest {
            return None;
        }
        let decode = |encoded: &[u8]| caught(|| self.codec.decode(encoded)).ok()?.ok();
        match content.kind {
            Kind::Lz4Value => decode(&lz4_flex::block::decompress(bytes, size).ok()?),
            _ => decode(bytes),
        }
    }

    fn payload(&self, kind: Kind, size: usize, bytes: Vec<u8>) -> Payload {
        let (schema, size, digest) = (self.schema, size as u32, xxh3_64(&bytes));
        Payload { content: Content { kind, schema, size, digest, ..Content::default() }, bytes }
    }
}

impl<V> Clone for Packer<V> {
    fn clone(&self) -> Self {
        Self { codec: self.codec.clone(), ..*self }
    }
}
