//! Strict readers for tables, lists and single values.
//!
//! Each check runs inside a visitor, while the parser still knows the line. No reader recurses, so
//! unexpected nesting is a type error at once.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use super::schema;
use crate::Error;
use crate::text::{quoted, unknown};

/// Reads a struct from a table only (serde would accept a list too). For an unknown key it suggests
/// the nearest known one.
pub(crate) fn table<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Table(|_: &T| Ok(()), PhantomData).deserialize(deserializer)
}

/// Reads a string, number or boolean through the parser that flags use.
pub(crate) fn scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: fn(&str) -> Result<T, Error>,
) -> Result<T, D::Error> {
    Scalar(parse).deserialize(deserializer)
}

/// Reads a string, number or boolean, and passes it to a parser as text.
#[derive(Clone, Copy)]
pub(super) struct Scalar<F>(pub F);

impl<'de, T, E: Display, F: FnOnce(&str) -> Result<T, E>> Visitor<'de> for Scalar<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<X: de::Error>(self, text: &str) -> Result<T, X> {
        (self.0)(text).map_err(X::custom)
    }

    fn visit_bool<X: de::Error>(self, value: bool) -> Result<T, X> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<X: de::Error>(self, value: i64) -> Result<T, X> {
        self.visit_i128(value.into())
    }

    fn visit_u64<X: de::Error>(self, value: u64) -> Result<T, X> {
        self.visit_i128(value.into())
    }

    fn visit_i128<X: de::Error>(self, value: i128) -> Result<T, X> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<X: de::Error>(self, value: f64) -> Result<T, X> {
        self.visit_str(&value.to_string())
    }
}

/// Like [`Scalar`], but rejects a decimal fraction, whose spelling would not be preserved.
#[derive(Clone, Copy)]
pub(super) struct Verbatim<F>(pub F);

impl<'de, T, E: Display, F: FnOnce(&str) -> Result<T, E>> Visitor<'de> for Verbatim<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<X: de::Error>(self, text: &str) -> Result<T, X> {
        Scalar(self.0).visit_str(text)
    }

    fn visit_bool<X: de::Error>(self, value: bool) -> Result<T, X> {
        Scalar(self.0).visit_bool(value)
    }

    fn visit_i64<X: de::Error>(self, value: i64) -> Result<T, X> {
        Scalar(self.0).visit_i64(value)
    }

    fn visit_u64<X: de::Error>(self, value: u64) -> Result<T, X> {
        Scalar(self.0).visit_u64(value)
    }
}

/// Reads a string and passes it to a parser. A number is rejected, since 1.10 would become "1.1".
#[derive(Clone, Copy)]
pub(super) struct Text<F>(pub F);

impl<'de, T, E: Display, F: FnOnce(&str) -> Result<T, E>> Visitor<'de> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<X: de::Error>(self, text: &str) -> Result<T, X> {
        (self.0)(text).map_err(X::custom)
    }
}

/// A value that JSON may give as `null`.
pub(super) struct Optional<S>(pub S);

impl<'de, S: DeserializeSeed<'de>> Visitor<'de> for Optional<S> {
    type Value = Option<S::Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or null")
    }

    fn visit_none<X: de::Error>(self) -> Result<Self::Value, X> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        self.0.deserialize(deserializer).map(Some)
    }
}

pub(super) struct List<S>(pub S);

impl<'de, S: DeserializeSeed<'de> + Copy> Visitor<'de> for List<S> {
    type Value = Vec<S::Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list in [square brackets]")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.0).transpose()).collect()
    }
}

/// A table whose keys the user chooses: a parser for keys, and a reader for values.
pub(super) struct Map<K, V>(pub fn(&str) -> Result<K, Error>, pub V);

impl<'de, K: Ord, V: DeserializeSeed<'de> + Copy> Visitor<'de> for Map<K, V> {
    type Value = BTreeMap<K, V::Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of names and values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut map = BTreeMap::new();
        while let Some(key) = entries.next_key_seed(Text(|text: &str| match (self.0)(text)? {
            key if map.contains_key(&key) => Err(given_twice(text)),
            key => Ok(key),
        }))? {
            map.insert(key, entries.next_value_seed(self.1)?);
        }
        Ok(map)
    }
}

fn given_twice(key: &str) -> Error {
    Error::new(format!("{} is given twice; keep one", quoted(key)))
}

/// Reads a struct with its derived `Deserialize`, and then checks it as a whole.
#[derive(Clone, Copy)]
pub(super) struct Table<F, P>(pub F, pub P);

impl<'de, T, F> Visitor<'de> for Table<F, PhantomData<T>>
where
    T: Deserialize<'de>,
    F: FnOnce(&T) -> Result<(), Error>,
{
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of keys and values")
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<T, A::Error> {
        let value = T::deserialize(KnownKeys { entries, keys: &[], unknown_key })?;
        (self.0)(&value).map_err(de::Error::custom)?;
        Ok(value)
    }
}

/// Makes a visitor usable wherever serde takes a seed.
macro_rules! seed {
    ($method:ident: $($visitor:ident<$($parameter:ident),+>),+) => {$(
        impl<'de, $($parameter),+> DeserializeSeed<'de> for $visitor<$($parameter),+>
        where
            Self: Visitor<'de>,
        {
            type Value = <Self as Visitor<'de>>::Value;

            fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Self::Value, D::Error> {
                source.$method(self)
            }
        }
    )+};
}

seed!(deserialize_any: Scalar<F>, Verbatim<F>, Text<F>, List<S>, Map<K, V>, Table<F, P>);
seed!(deserialize_option: Optional<S>);

/// Wraps a table to reject unknown keys. It learns the valid keys from the derived `Deserialize`.
pub(super) struct KnownKeys<A> {
    pub entries: A,
    pub keys: &'static [&'static str],
    /// Builds the message for an unknown key.
    pub unknown_key: fn(&str, &[&str]) -> String,
}

impl<'de, A: MapAccess<'de>> Deserializer<'de> for KnownKeys<A> {
    type Error = A::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_map(self.entries)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        visitor.visit_map(Self { keys, ..self })
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for KnownKeys<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Self { keys, unknown_key, .. } = *self;
        let known = Text(|key: &str| {
            keys.iter().find(|known| **known == key).ok_or_else(|| unknown_key(key, keys))
        });
        let key = self.entries.next_key_seed(known)?;
        key.map(|key| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.entries.next_value_seed(seed)
    }
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    match schema::tables_with_key(key) {
        places if places.is_empty() => unknown("key", key, known),
        places => format!("unknown key {}; it belongs {}", quoted(key), places.join(" or ")),
    }
}
