//! Reads a value back from its own tokens, and notes whether its type had to guess at them.

use serde::de::value::{Error, SeqDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Visitor};

use super::tokens::{Group, Tape, Token};

/// Gives `None` if `T` refuses the tokens, and whether it read any by their look, as an `untagged` enum does.
pub(super) fn replay<T: DeserializeOwned>(mut tape: Tape) -> (Option<T>, bool) {
    // As in most formats, a newtype may be written as itself and read as its content.
    tape.retain(|(token, _)| !matches!(token, Token::Type(_) | Token::Skipped));
    tape.reverse();
    let mut replay = Replay { tape, guessed: false };
    (T::deserialize(&mut replay).ok(), replay.guessed)
}

struct Replay {
    /// The next token is the last.
    tape: Tape,
    guessed: bool,
}

impl Replay {
    fn is_at(&self, token: Token) -> bool {
        self.tape.last().is_some_and(|(next, _)| *next == token)
    }

    fn take(&mut self, token: Token) -> Option<Vec<u8>> {
        self.tape.pop_if(|(next, _)| *next == token).map(|(_, bytes)| bytes)
    }

    fn visit<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Error> {
        let (token, bytes) = self.tape.pop().ok_or_else(misread)?;
        match token {
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value, _) => visitor.visit_u64(value),
            Token::Signed(value, _) => visitor.visit_i64(value),
            Token::U128(value) => visitor.visit_u128(value),
            Token::I128(value) => visitor.visit_i128(value),
            Token::F32(bits) => visitor.visit_f32(f32::from_bits(bits)),
            Token::F64(bits) => visitor.visit_f64(f64::from_bits(bits)),
            Token::Str => visitor.visit_string(String::from_utf8(bytes).map_err(Error::custom)?),
            Token::Bytes => visitor.visit_byte_buf(bytes),
            Token::Field(name) => visitor.visit_str(name),
            Token::Unit | Token::None => visitor.visit_unit(),
            Token::Some => self.visit(visitor),
            Token::Open(Group::Tuple | Group::List) => self.group(|parts| visitor.visit_seq(parts)),
            Token::Open(Group::Struct | Group::Map) => self.group(|parts| visitor.visit_map(parts)),
            Token::Open(Group::Variant) => self.group(|parts| visitor.visit_enum(parts)),
            Token::Type(_) | Token::Skipped | Token::Close => Err(misread()),
        }
    }

    fn group<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let value = read(self)?;
        self.take(Token::Close).map(|_| value).ok_or_else(misread)
    }
}

fn misread() -> Error {
    Error::custom("not what was written")
}

macro_rules! as_written {
    ($($method:ident $(($($argument:ty),*))?)*) => {
        $(fn $method<V: Visitor<'de>>(self, $($(_: $argument,)*)? visitor: V) -> Result<V::Value, Error> {
            self.visit(visitor)
        })*
    };
}

impl<'de> Deserializer<'de> for &mut Replay {
    type Error = Error;

    as_written! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_bool
        deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_unit deserialize_unit_struct(&str) deserialize_identifier deserialize_ignored_any
        deserialize_tuple_struct(&str, usize) deserialize_map deserialize_struct(&str, &[&str])
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.guessed = true;
        self.visit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.take(Token::None).is_some() {
            return visitor.visit_none();
        }
        self.take(Token::Some);
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.take(Token::Bytes) {
            Some(bytes) => visitor.visit_seq(SeqDeserializer::new(bytes.into_iter())),
            None => self.visit(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        if self.is_at(Token::Str) { visitor.visit_enum(self) } else { self.visit(visitor) }
    }
}

impl<'de> de::SeqAccess<'de> for Replay {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        (!self.is_at(Token::Close)).then(|| seed.deserialize(self)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Replay {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Replay {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Replay {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }
}
