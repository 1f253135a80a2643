//! What is stored in Redis, and under which names. `docs/stored-format.md` is its specification.

mod codec;
mod header;
mod key;
mod payload;
mod replay;
mod tokens;
mod untagged;

pub use self::codec::{Codec, MessagePack};
pub(super) use self::header::{Claim, Content, HEADER_LEN, Header, Kind, OWNER_LEN};
pub(super) use self::key::{MAX_KEY_LEN, Name, Namespace};
pub(super) use self::payload::{Packer, Payload};
