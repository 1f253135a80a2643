//! The header of an entry. Times are milliseconds on Redis's clock.

use bytes::{Buf, BufMut, Bytes};

const MAGIC: [u8; 2] = *b"L\x01";
const TIME_LEN: usize = 6;
/// The magic and the token: the bytes that say whose lease this is.
pub(in crate::redis) const OWNER_LEN: usize = 10;
pub(in crate::redis) const HEADER_LEN: usize = 46;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::redis) struct Header {
    pub(in crate::redis) claim: Claim,
    pub(in crate::redis) content: Content,
}

/// Who may load the key, and when. It comes first, so that it can be rewritten alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::redis) struct Claim {
    /// The lease's token, or zero.
    pub(in crate::redis) token: u64,
    /// When the lease ends or, without one, when a refresh is next due.
    pub(in crate::redis) reload_at: u64,
    /// Whether the latest load failed.
    pub(in crate::redis) failing: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::redis) struct Content {
    pub(in crate::redis) kind: Kind,
    pub(in crate::redis) schema: u32,
    pub(in crate::redis) loaded_at: u64,
    pub(in crate::redis) fresh_until: u64,
    /// The size of the encoded value before compression.
    pub(in crate::redis) size: u32,
    /// XXH3-64 of the bytes after the header.
    pub(in crate::redis) digest: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::redis) enum Kind {
    /// Just a lease.
    #[default]
    Nothing = 0,
    Absence = 1,
    Value = 2,
    Lz4Value = 3,
}

impl Header {
    /// `None` unless `bytes` start with a header of this version.
    pub(in crate::redis) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.get(..HEADER_LEN)?.strip_prefix(&MAGIC)?;
        let claim = Claim { token: bytes.get_u64(), reload_at: bytes.get_uint(TIME_LEN), failing: bytes.get_u8() != 0 };
        let content = Content {
            kind: *[Kind::Nothing, Kind::Absence, Kind::Value, Kind::Lz4Value].get(usize::from(bytes.get_u8()))?,
            schema: bytes.get_u32(),
            loaded_at: bytes.get_uint(TIME_LEN),
            fresh_until: bytes.get_uint(TIME_LEN),
            size: bytes.get_u32(),
            digest: bytes.get_u64(),
        };
        Some(Self { claim, content })
    }

    /// The whole entry.
    pub(in crate::redis) fn before(&self, payload: &[u8]) -> Bytes {
        let Content { kind, schema, loaded_at, fresh_until, size, digest } = self.content;
        let mut bytes = Vec::with_capacity(HEADER_LEN + payload.len());
        self.claim.write(&mut bytes);
        bytes.put_u8(kind as u8);
        bytes.put_u32(schema);
        bytes.put_uint(loaded_at, TIME_LEN);
        bytes.put_uint(fresh_until, TIME_LEN);
        bytes.put_u32(size);
        bytes.put_u64(digest);
        bytes.put_slice(payload);
        bytes.into()
    }
}

impl Claim {
    /// The first bytes of an entry.
    pub(in crate::redis) fn bytes(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(OWNER_LEN + TIME_LEN + 1);
        self.write(&mut bytes);
        bytes.into()
    }

    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.put_slice(&MAGIC);
        bytes.put_u64(self.token);
        bytes.put_uint(self.reload_at, TIME_LEN);
        bytes.put_u8(self.failing.into());
    }
}
