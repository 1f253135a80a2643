//! Readable Redis keys, no two alike: `items:42`, `stock:berlin:7`.
//!
//! The parts of a tuple or a struct are joined by `:`. Every byte that means something here is
//! percent-encoded inside a string, so the text of a key of a given type can be read in one way only.

use std::fmt::{self, Display};
use std::io::Write;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::ser::{self, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::untagged::has_untagged_part;
use super::{Codec, MessagePack};
use crate::call::caught;

/// A longer key is served and not stored.
pub(in crate::redis) const MAX_KEY_LEN: usize = 8 * 1024;

/// The names that belong to one keyspace.
pub(in crate::redis) struct Namespace {
    start: Vec<u8>,
    /// Whether the text alone may not tell two keys apart.
    untagged: bool,
    /// Its hash tag puts the streams of all keyspaces in one slot, so that one `XREAD` follows them.
    pub(in crate::redis) stream: Bytes,
}

impl Namespace {
    /// `prefix` is empty or ends in `:`.
    pub(in crate::redis) fn new<K: DeserializeOwned>(prefix: &str, keyspace: &str) -> Self {
        let mut name = Text(Vec::new());
        name.escaped(keyspace.as_bytes());
        let (prefix, name) = (prefix.as_bytes(), &name.0[..]);
        Self {
            start: [prefix, name, b":"].concat(),
            untagged: has_untagged_part::<K>(),
            stream: [prefix, b"{levee}:", name].concat().into(),
        }
    }

    /// `None` if the key's `Serialize` fails, or writes it just like another key.
    pub(in crate::redis) fn key<K: Serialize + DeserializeOwned + Eq>(&self, key: &K) -> Option<Bytes> {
        let mut text = Text(Vec::with_capacity(self.start.len() + 40));
        text.0.extend_from_slice(&self.start);
        caught(|| key.serialize(&mut text)).ok()?.ok()?;
        if self.untagged {
            text.display(format_args!("#{:016x}", caught(|| fingerprint(key)).ok()??)).ok()?;
        }
        Some(text.0.into())
    }

    /// The pattern for `SCAN` that matches these keys and no others.
    pub(in crate::redis) fn pattern(&self) -> Vec<u8> {
        self.start.iter().flat_map(|&byte| [b'\\', byte]).chain(*b"*").collect()
    }
}

/// MessagePack keeps the types and the field names that the text leaves out.
fn fingerprint<K: Serialize + DeserializeOwned + Eq>(key: &K) -> Option<u64> {
    let packed = MessagePack.encode(key).ok()?;
    let unpacked: K = MessagePack.decode(&packed).ok()?;
    (unpacked == *key).then(|| xxh3_64(&packed))
}

struct Text(Vec<u8>);

type Written = Result<(), fmt::Error>;

impl Text {
    fn escaped(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if byte <= b' ' || b"%:,[]{}~\x7f".contains(&byte) {
                self.percent(byte);
            } else {
                self.0.push(byte);
            }
        }
    }

    fn percent(&mut self, byte: u8) {
        let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
        self.0.extend([b'%', digit(byte >> 4), digit(byte & 15)]);
    }

    fn display(&mut self, value: impl Display) -> Written {
        write!(self.0, "{value}").map_err(|_| fmt::Error)
    }

    fn fields(&mut self, variant: Option<&str>) -> Result<Fields<'_>, fmt::Error> {
        self.escaped(variant.unwrap_or_default().as_bytes());
        Ok(Fields { text: self, first: variant.is_none() })
    }

    fn list(&mut self) -> Result<List<'_>, fmt::Error> {
        self.0.push(b'[');
        Ok(List(self))
    }
}

macro_rules! displayed {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(self, value: $type) -> Written {
            self.display(value)
        })*
    };
}

impl<'a> ser::Serializer for &'a mut Text {
    type Ok = ();
    type Error = fmt::Error;
    type SerializeSeq = List<'a>;
    type SerializeMap = List<'a>;
    type SerializeTuple = Fields<'a>;
    type SerializeTupleStruct = Fields<'a>;
    type SerializeTupleVariant = Fields<'a>;
    type SerializeStruct = Fields<'a>;
    type SerializeStructVariant = Fields<'a>;

    displayed!(serialize_bool: bool, serialize_f32: f32, serialize_f64: f64);
    displayed!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    displayed!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Written {
        self.escaped(value.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        value.iter().for_each(|&byte| if byte.is_ascii() { self.escaped(&[byte]) } else { self.percent(byte) });
        Ok(())
    }

    fn serialize_none(self) -> Written {
        self.display('~')
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.0.push(b'+');
        value.serialize(self)
    }

    fn serialize_unit(self) -> Written {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Written {
        self.fields(Some(variant))?.field(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<List<'a>, fmt::Error> {
        self.list()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<List<'a>, fmt::Error> {
        self.list()
    }

    fn serialize_tuple(self, _: usize) -> Result<Fields<'a>, fmt::Error> {
        self.fields(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Fields<'a>, fmt::Error> {
        self.fields(None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Fields<'a>, fmt::Error> {
        self.fields(None)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Fields<'a>, fmt::Error> {
        self.fields(Some(variant))
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Fields<'a>, fmt::Error> {
        self.fields(Some(variant))
    }
}

/// Parts whose number the type fixes.
struct Fields<'a> {
    text: &'a mut Text,
    first: bool,
}

impl Fields<'_> {
    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        if !std::mem::take(&mut self.first) {
            self.text.0.push(b':');
        }
        value.serialize(&mut *self.text)
    }
}

macro_rules! fields {
    ($($trait:ident :: $method:ident ($($name:ty)?) $($skip:ident)?),*) => {
        $(impl ser::$trait for Fields<'_> {
            type Ok = ();
            type Error = fmt::Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Written {
                self.field(value)
            }

            $(fn $skip(&mut self, _: &str) -> Written {
                self.field(&None::<()>)
            })?

            fn end(self) -> Written {
                Ok(())
            }
        })*
    };
}

fields!(
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(&str) skip_field,
    SerializeStructVariant::serialize_field(&str) skip_field
);

/// Any number of parts. Each ends in a comma, which tells `[]` from a list of one empty string.
struct List<'a>(&'a mut Text);

impl List<'_> {
    fn part<T: Serialize + ?Sized>(&mut self, value: &T, end: char) -> Written {
        value.serialize(&mut *self.0)?;
        self.0.display(end)
    }
}

impl ser::SerializeSeq for List<'_> {
    type Ok = ();
    type Error = fmt::Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.part(value, ',')
    }

    fn end(self) -> Written {
        self.0.display(']')
    }
}

impl ser::SerializeMap for List<'_> {
    type Ok = ();
    type Error = fmt::Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        self.part(key, ':')
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.part(value, ',')
    }

    fn end(self) -> Written {
        self.0.display(']')
    }
}
