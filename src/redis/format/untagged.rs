//! Finds out whether a type is read back by the look of its data, as an `untagged` enum is.
//!
//! Such a type writes no variant names, so two of its keys may have one text: `5` and `"5"`. It gives
//! itself away by calling `deserialize_any` on a deserializer that makes up whatever else is asked for.

use std::cell::Cell;
use std::iter::{once, repeat_n};

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, IntoDeserializer, VariantAccess, Visitor,
};

use crate::call::caught;

/// How many ways through nested enums are tried.
const PATHS: usize = 1024;
/// Ends the descent into a recursive type.
const MAX_DEPTH: usize = 16;

pub(super) fn has_untagged_part<K: DeserializeOwned>() -> bool {
    let found = &Cell::new(false);
    (0..PATHS).any(|path| {
        drop(caught(|| K::deserialize(Probe { found, path, depth: 0 })));
        found.get()
    })
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    found: &'a Cell<bool>,
    /// Each enum on the way takes one digit of it as its variant.
    path: usize,
    depth: usize,
}

impl Probe<'_> {
    fn deeper(self) -> Result<Self, Error> {
        (self.depth < MAX_DEPTH)
            .then_some(Self { depth: self.depth + 1, ..self })
            .ok_or_else(|| Error::custom("too deep"))
    }
}

macro_rules! answers {
    ($($($method:ident)+ ($($argument:tt: $type:ty),*) => |$probe:pat_param, $visitor:ident| $answer:expr;)*) => {
        $(answers!(@each [$($method)+] ($($argument: $type),*) $probe, $visitor, $answer);)*
    };
    (@each [$($method:ident)+] $arguments:tt $probe:pat_param, $visitor:ident, $answer:expr) => {
        $(answers!(@one $method $arguments $probe, $visitor, $answer);)+
    };
    (@one $method:ident ($($argument:tt: $type:ty),*) $probe:pat_param, $visitor:ident, $answer:expr) => {
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* $visitor: V) -> Result<V::Value, Error> {
            let $probe = self;
            $answer
        }
    };
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        self.found.set(true);
        Err(Error::custom("untagged"))
    }

    answers! {
        deserialize_bool() => |_, visitor| visitor.visit_bool(true);
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128() => |_, visitor| visitor.visit_u64(1);
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128() => |_, visitor| visitor.visit_i64(1);
        deserialize_f32 deserialize_f64() => |_, visitor| visitor.visit_f64(1.0);
        deserialize_char deserialize_str deserialize_string deserialize_identifier() => |_, visitor| visitor.visit_str("1");
        deserialize_bytes deserialize_byte_buf() => |_, visitor| visitor.visit_bytes(&[1; 16]);
        deserialize_unit deserialize_ignored_any() => |_, visitor| visitor.visit_unit();
        deserialize_unit_struct(_: &str) => |_, visitor| visitor.visit_unit();
        deserialize_option() => |probe, visitor| visitor.visit_some(probe.deeper()?);
        deserialize_newtype_struct(_: &str) => |probe, visitor| visitor.visit_newtype_struct(probe.deeper()?);
        deserialize_seq() => |probe, visitor| probe.deserialize_tuple(1, visitor);
        deserialize_tuple(len: usize) => |probe, visitor| visitor.visit_seq(SeqDeserializer::new(repeat_n(probe.deeper()?, len)));
        deserialize_tuple_struct(_: &str, len: usize) => |probe, visitor| probe.deserialize_tuple(len, visitor);
        deserialize_struct(_: &str, fields: &[&str]) => |probe, visitor| probe.deserialize_tuple(fields.len(), visitor);
        deserialize_map() => |probe, visitor| visitor.visit_map(MapDeserializer::new(once((probe.deeper()?, probe.deeper()?))));
        deserialize_enum(_: &str, names: &[&str]) => |probe, visitor| visitor.visit_enum(Variants(probe.deeper()?, names.len().max(1)));
    }

    /// UUIDs and addresses then accept made-up data, so the fields after them are reached.
    fn is_human_readable(&self) -> bool {
        false
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Variants<'a>(Probe<'a>, usize);

impl<'de, 'a> EnumAccess<'de> for Variants<'a> {
    type Error = Error;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Probe<'a>), Error> {
        let Self(probe, count) = self;
        let variant = seed.deserialize(IntoDeserializer::<Error>::into_deserializer(probe.path % count))?;
        Ok((variant, Probe { path: probe.path / count, ..probe }))
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    answers! {
        tuple_variant(len: usize) => |probe, visitor| probe.deserialize_tuple(len, visitor);
        struct_variant(fields: &[&str]) => |probe, visitor| probe.deserialize_tuple(fields.len(), visitor);
    }
}
