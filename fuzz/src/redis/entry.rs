use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::format::{Codec, Content, HEADER_LEN, Header, MessagePack, Packer};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Value {
    Nothing,
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Table(BTreeMap<String, Value>),
    Row { id: u64, price: Option<i32> },
}

/// Takes `data` first as a stored entry, and then as a value to store.
pub fn entry(data: &[u8]) {
    let packer = Packer::<Value> { codec: Arc::new(MessagePack), schema: 0, compress_above: 32, max_size: 1 << 16 };
    if let Some(header) = Header::parse(data) {
        let bytes = &data[HEADER_LEN..];
        assert_eq!(Header::parse(&header.before(bytes)), Some(header));
        let digest = xxh3_64(bytes);
        assert!(packer.unpack(&header.content, bytes).is_none() || header.content.digest == digest);
        // With the digest mended, the bytes reach the decompressor and the codec.
        if let Some(value) = packer.unpack(&Content { digest, ..header.content }, bytes) {
            survives_storage(&packer, &value);
        }
    }
    survives_storage(&packer, &Value::Bytes(data.to_vec()));
}

/// It comes back as it was, and not at all if the entry is cut short.
fn survives_storage(packer: &Packer<Value>, value: &Value) {
    let encoded = MessagePack.encode(value).expect("every such value comes back the same");
    if encoded.len() > packer.max_size {
        return;
    }
    let payload = packer.pack(encoded);
    let entry = Header { content: payload.content, ..Header::default() }.before(&payload.bytes);
    let read = |entry: &[u8]| packer.unpack(&Header::parse(entry)?.content, &entry[HEADER_LEN..]);
    assert_eq!(read(&entry).as_ref(), Some(value));
    assert_eq!(read(&entry[..entry.len() - 1]), None);
    assert_eq!(read(&entry[..entry.len() / 2]), None);
}
