use std::fmt;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::BoxError;

use super::tokens;

/// Turns values into the bytes that Redis stores, and back.
///
/// A value that does not encode is served and not stored. Bytes that do not decode are a miss.
///
/// ```
/// use tower::BoxError;
/// use tower_levee::redis::Codec;
///
/// struct Json;
///
/// impl<V: serde::Serialize + serde::de::DeserializeOwned> Codec<V> for Json {
///     fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
///         Ok(serde_json::to_vec(value)?)
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
///         Ok(serde_json::from_slice(bytes)?)
///     }
/// }
///
/// struct Protobuf;
///
/// impl<V: prost::Message + Default> Codec<V> for Protobuf {
///     fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
///         Ok(value.encode_to_vec())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
///         Ok(V::decode(bytes)?)
///     }
/// }
///
/// assert_eq!(Json.encode(&[1, 2]).unwrap(), b"[1,2]");
/// assert_eq!(Protobuf.encode(&7u32).unwrap(), [8, 7]);
/// ```
#[diagnostic::on_unimplemented(
    note = "the default codec needs `#[derive(Serialize, Deserialize)]` on `{V}`; `RedisCacheLayer::with_codec` takes another"
)]
pub trait Codec<V>: Send + Sync + 'static {
    /// The bytes of `value`, or an error if they would decode to another value.
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError>;

    /// The value of `bytes`, which an older or newer build may have written.
    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError>;
}

/// The default codec. It stores the names of fields and variants, so a changed type is never misread.
///
/// It reads each value back as it encodes it, and refuses one whose `Serialize` then writes anything else:
/// a `Some(None)`, which MessagePack cannot tell from `None`, or an `untagged` variant that an earlier one hides.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessagePack;

impl MessagePack {
    pub(super) fn write(value: &impl Serialize) -> Result<Vec<u8>, BoxError> {
        let mut bytes = Vec::with_capacity(128);
        // Inside `flatten` and tagged enums, serde reads UUIDs and addresses only in their human-readable form.
        value.serialize(&mut rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable())?;
        Ok(bytes)
    }
}

impl<V: Serialize + DeserializeOwned> Codec<V> for MessagePack {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        let bytes = Self::write(value)?;
        let read: V = self.decode(&bytes)?;
        if digest(&read)? == digest(value)? { Ok(bytes) } else { Err("it would come back as another value".into()) }
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Ok(V::deserialize(&mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable())?)
    }
}

/// Stands in for `Eq`, which values need not have. It ignores order, which a hash table does not keep.
fn digest(value: &impl Serialize) -> Result<u64, fmt::Error> {
    let (hasher, mut sum) = (FixedState::default(), 0u64);
    tokens::for_each(value, |token, bytes| sum = sum.wrapping_add(hasher.hash_one((token, bytes))))?;
    Ok(sum)
}
