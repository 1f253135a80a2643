//! What a `Serialize` writes, as a flat run of tokens that leaves nothing out.

use std::fmt;

use serde::ser::{self, Serialize};

#[derive(Clone, Copy, Hash, PartialEq)]
pub(super) enum Token {
    Bool(bool),
    /// With the size of its type.
    Unsigned(u64, usize),
    Signed(i64, usize),
    U128(u128),
    I128(i128),
    /// The bits of a float.
    F32(u32),
    F64(u64),
    /// These two come with their bytes.
    Str,
    Bytes,
    Unit,
    None,
    /// Before its content.
    Some,
    /// Before a value of a named type.
    Type(&'static str),
    /// Before a field's value.
    Field(&'static str),
    /// In place of a field.
    Skipped,
    Open(Group),
    Close,
}

#[derive(Clone, Copy, Hash, PartialEq)]
pub(super) enum Group {
    Tuple,
    Struct,
    /// Its name, then its fields. A unit variant is just its name, in no group.
    Variant,
    List,
    Map,
}

/// Tokens, each with its bytes.
pub(super) type Tape = Vec<(Token, Vec<u8>)>;

/// Gives `each` the tokens of `value`.
pub(super) fn for_each(value: &impl Serialize, each: impl FnMut(Token, &[u8])) -> fmt::Result {
    value.serialize(&mut Tokenizer { each })
}

/// `None` if the `Serialize` fails.
pub(super) fn record(value: &impl Serialize) -> Option<Tape> {
    let mut tape = Tape::new();
    for_each(value, |token, bytes| tape.push((token, bytes.to_vec()))).ok()?;
    Some(tape)
}

struct Tokenizer<F> {
    each: F,
}

type Opened<T> = Result<T, fmt::Error>;

impl<F: FnMut(Token, &[u8])> Tokenizer<F> {
    fn put(&mut self, token: Token) -> &mut Self {
        (self.each)(token, &[]);
        self
    }

    fn last(&mut self, token: Token, bytes: &[u8]) -> fmt::Result {
        (self.each)(token, bytes);
        Ok(())
    }

    fn variant(&mut self, name: &'static str, variant: &str) -> Opened<&mut Self> {
        self.put(Token::Type(name)).put(Token::Open(Group::Variant)).last(Token::Str, variant.as_bytes())?;
        Ok(self)
    }
}

macro_rules! scalars {
    ($value:ident: $($($method:ident($type:ty))+ => $token:expr;)*) => {
        $($(#[allow(clippy::useless_conversion, reason = "for the widest type")]
        fn $method(self, $value: $type) -> fmt::Result {
            self.last($token, &[])
        })+)*
    };
}

impl<F: FnMut(Token, &[u8])> ser::Serializer for &mut Tokenizer<F> {
    type Ok = ();
    type Error = fmt::Error;
    type SerializeSeq = Self;
    type SerializeMap = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! { value:
        serialize_bool(bool) => Token::Bool(value);
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
            => Token::Unsigned(value.into(), size_of_val(&value));
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
            => Token::Signed(value.into(), size_of_val(&value));
        serialize_u128(u128) => Token::U128(value);
        serialize_i128(i128) => Token::I128(value);
        serialize_f32(f32) => Token::F32(value.to_bits());
        serialize_f64(f64) => Token::F64(value.to_bits());
    }

    fn serialize_char(self, value: char) -> fmt::Result {
        self.put(Token::Type("char")).serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> fmt::Result {
        self.last(Token::Str, value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> fmt::Result {
        self.last(Token::Bytes, value)
    }

    fn serialize_none(self) -> fmt::Result {
        self.last(Token::None, &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> fmt::Result {
        value.serialize(self.put(Token::Some))
    }

    fn serialize_unit(self) -> fmt::Result {
        self.last(Token::Unit, &[])
    }

    fn serialize_unit_struct(self, name: &'static str) -> fmt::Result {
        self.put(Token::Type(name)).serialize_unit()
    }

    fn serialize_unit_variant(self, name: &'static str, _: u32, variant: &str) -> fmt::Result {
        self.put(Token::Type(name)).serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> fmt::Result {
        value.serialize(self.put(Token::Type(name)))
    }

    fn serialize_newtype_variant<T>(self, name: &'static str, _: u32, variant: &str, value: &T) -> fmt::Result
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.variant(name, variant)?)?;
        self.last(Token::Close, &[])
    }

    fn serialize_seq(self, _: Option<usize>) -> Opened<Self> {
        Ok(self.put(Token::Open(Group::List)))
    }

    fn serialize_map(self, _: Option<usize>) -> Opened<Self> {
        Ok(self.put(Token::Open(Group::Map)))
    }

    fn serialize_tuple(self, _: usize) -> Opened<Self> {
        Ok(self.put(Token::Open(Group::Tuple)))
    }

    fn serialize_tuple_struct(self, name: &'static str, len: usize) -> Opened<Self> {
        self.put(Token::Type(name)).serialize_tuple(len)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Opened<Self> {
        Ok(self.put(Token::Type(name)).put(Token::Open(Group::Struct)))
    }

    fn serialize_tuple_variant(self, name: &'static str, _: u32, variant: &str, _: usize) -> Opened<Self> {
        self.variant(name, variant)
    }

    fn serialize_struct_variant(self, name: &'static str, _: u32, variant: &str, _: usize) -> Opened<Self> {
        self.variant(name, variant)
    }
}

macro_rules! groups {
    ($($trait:ident: $($method:ident($($name:ident)?))+ $([$skip:ident])?;)*) => {
        $(impl<F: FnMut(Token, &[u8])> ser::$trait for &mut Tokenizer<F> {
            type Ok = ();
            type Error = fmt::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> fmt::Result {
                $(self.put(Token::Field($name));)?
                value.serialize(&mut **self)
            })+

            $(fn $skip(&mut self, _: &str) -> fmt::Result {
                self.last(Token::Skipped, &[])
            })?

            fn end(self) -> fmt::Result {
                self.last(Token::Close, &[])
            }
        })*
    };
}

groups! {
    SerializeSeq: serialize_element();
    SerializeMap: serialize_key() serialize_value();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStruct: serialize_field(name) [skip_field];
    SerializeStructVariant: serialize_field(name) [skip_field];
}
