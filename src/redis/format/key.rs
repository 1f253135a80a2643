//! Readable Redis keys: `items:42`, `stock:berlin:7`.
//!
//! The parts of a tuple or a struct are joined by `:`. Every byte that means something here is
//! percent-encoded inside a string, so a type that knows what comes next can read a text in one way
//! only. The keys of any other type are told apart by a fingerprint.

use std::fmt::Display;
use std::io::Write;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::replay::replay;
use super::tokens::{Group, Tape, Token, record};
use super::untagged::has_untagged_part;
use super::{Codec, MessagePack};
use crate::call::caught;

/// A longer key is served and not stored.
pub(in crate::redis) const MAX_KEY_LEN: usize = 8 * 1024;

/// Where a key's entry is.
pub(in crate::redis) struct Name {
    pub(in crate::redis) text: Bytes,
    /// Tells its entry from that of another key with this text. It is 0 if there can be none.
    pub(in crate::redis) mark: u32,
}

/// The names that belong to one keyspace.
pub(in crate::redis) struct Namespace {
    start: Vec<u8>,
    /// Whether every key ends in a fingerprint.
    untagged: bool,
    /// Its hash tag puts the streams of all keyspaces in one slot, so that one `XREAD` follows them.
    pub(in crate::redis) stream: Bytes,
}

impl Namespace {
    /// `prefix` is empty or ends in `:`.
    pub(in crate::redis) fn new<K: DeserializeOwned>(prefix: &str, keyspace: &str) -> Self {
        let mut name = Text(Vec::new());
        name.escaped(keyspace.as_bytes(), false);
        let (prefix, name) = (prefix.as_bytes(), &name.0[..]);
        Self {
            start: [prefix, name, b":"].concat(),
            untagged: has_untagged_part::<K>(),
            stream: [prefix, b"{levee}:", name].concat().into(),
        }
    }

    /// `None` if the key's `Serialize` fails, or writes it just like another key.
    pub(in crate::redis) fn name<K: Serialize + DeserializeOwned + Eq>(&self, key: &K) -> Option<Name> {
        let name = || {
            let tape = record(key)?;
            let mut text = self.text(&tape)?;
            let mark = if self.untagged {
                text.display(format_args!("#{:016x}", fingerprint(key)?))?;
                0
            } else {
                self.mark(key, tape, &text)?
            };
            Some(Name { text: text.0.into(), mark })
        };
        caught(name).ok()?
    }

    fn text(&self, mut tape: &[(Token, Vec<u8>)]) -> Option<Text> {
        let mut text = Text(Vec::with_capacity(self.start.len() + 40));
        text.0.extend_from_slice(&self.start);
        text.value(&mut tape).map(|()| text)
    }

    /// Reading the key back finds what made-up data cannot: a skipped field, or an untagged part behind a date.
    fn mark<K: Serialize + DeserializeOwned + Eq>(&self, key: &K, tape: Tape, text: &Text) -> Option<u32> {
        match replay::<K>(tape) {
            (Some(read), false) if read == *key => Some(0),
            (Some(read), _) if read != *key && self.text(&record(&read)?)?.0 == text.0 => None,
            _ => Some(xxh3_64(&MessagePack::write(key).ok()?) as u32),
        }
    }

    /// The pattern for `SCAN` that matches these keys and no others.
    pub(in crate::redis) fn pattern(&self) -> Vec<u8> {
        self.start.iter().flat_map(|&byte| [b'\\', byte]).chain(*b"*").collect()
    }
}

/// Tells `5` from `"5"`: MessagePack keeps the types and the field names that the text leaves out.
fn fingerprint<K: Serialize + DeserializeOwned + Eq>(key: &K) -> Option<u64> {
    let packed = MessagePack::write(key).ok()?;
    let unpacked: K = MessagePack.decode(&packed).ok()?;
    (unpacked == *key).then(|| xxh3_64(&packed))
}

struct Text(Vec<u8>);

impl Text {
    /// Writes the value that `tape` starts with, and moves past it.
    fn value(&mut self, tape: &mut &[(Token, Vec<u8>)]) -> Option<()> {
        let (token, bytes) = tape.split_off_first()?;
        match *token {
            Token::Bool(value) => self.display(value)?,
            Token::Unsigned(value, _) => self.display(value)?,
            Token::Signed(value, _) => self.display(value)?,
            Token::U128(value) => self.display(value)?,
            Token::I128(value) => self.display(value)?,
            Token::F32(bits) => self.display(f32::from_bits(bits))?,
            Token::F64(bits) => self.display(f64::from_bits(bits))?,
            Token::Str | Token::Bytes => self.escaped(bytes, *token == Token::Bytes),
            Token::Unit | Token::Close => {}
            Token::None | Token::Skipped => self.0.push(b'~'),
            Token::Some => {
                self.0.push(b'+');
                self.value(tape)?;
            }
            Token::Type(_) | Token::Field(_) => self.value(tape)?,
            Token::Open(group) => self.group(group, tape)?,
        }
        Some(())
    }

    fn group(&mut self, group: Group, tape: &mut &[(Token, Vec<u8>)]) -> Option<()> {
        // Where the type does not fix the number of parts, each has an end, which tells `[]` from `[""]`.
        let mut ends = match group {
            Group::List => b",".as_slice(),
            Group::Map => b":,",
            Group::Tuple | Group::Struct | Group::Variant => b"",
        }
        .iter()
        .cycle();
        let bracketed = matches!(group, Group::List | Group::Map);
        self.0.extend(bracketed.then_some(b'['));
        while tape.first()?.0 != Token::Close {
            self.value(tape)?;
            let is_last = tape.first()?.0 == Token::Close;
            self.0.extend(ends.next().or((!is_last).then_some(&b':')));
        }
        self.0.extend(bracketed.then_some(b']'));
        tape.split_off_first().map(drop)
    }

    fn escaped(&mut self, bytes: &[u8], ascii_only: bool) {
        let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
        for &byte in bytes {
            if byte <= b' ' || b"%:,[]{}~\x7f".contains(&byte) || (ascii_only && !byte.is_ascii()) {
                self.0.extend([b'%', digit(byte >> 4), digit(byte & 15)]);
            } else {
                self.0.push(byte);
            }
        }
    }

    fn display(&mut self, value: impl Display) -> Option<()> {
        write!(self.0, "{value}").ok()
    }
}
