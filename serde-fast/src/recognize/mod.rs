//! Recognises the types that get special treatment, on stable Rust, by comparing type ids.
//!
//! An optimised build folds every comparison. The long lists sit in functions that are not generic,
//! so that each user type instantiates only a call.
#![allow(unsafe_code, reason = "casts a value to the type that its id has shown it to be")]

mod erased;
mod vectors;
mod arrays;
mod rows;
mod paths;

use std::any::TypeId;
use std::fmt;

use serde::de::{self, Deserialize, Visitor};

pub(crate) use self::arrays::{NumberArray, array_bytes, slice_of_arrays};
pub(crate) use self::paths::{IsPathBuf, as_path};
pub(crate) use self::rows::{Rows, slice_of_rows};
pub(crate) use self::vectors::{ReadVec, read_if_vec, slice_elements};

/// Whether `visitor` is the id of the private visitor that `T` hands to a deserializer.
#[inline]
pub fn is_visitor_of<'de, T: Deserialize<'de>>(visitor: TypeId) -> bool {
    matches!(T::deserialize(Probe), Err(Probed(Some((id, _)))) if id == visitor)
}

/// Whether `T` is the private type in which serde puts a value aside, to read it later.
#[cfg(feature = "cbor")]
#[inline]
pub(crate) fn is_serdes_buffer<T>() -> bool {
    use serde::Deserialize;

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Buffered {
        Unit,
    }
    matches!(Buffered::deserialize(Probe), Err(Probed(Some((_, id)))) if id == typeid::of::<T>())
}

/// A deserializer that fails at once, with the ids of the visitor that it was given and of its value.
struct Probe;

#[derive(Debug)]
struct Probed(Option<(TypeId, TypeId)>);

impl<'de> de::Deserializer<'de> for Probe {
    type Error = Probed;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Probed> {
        Err(Probed(Some((typeid::of::<V>(), typeid::of::<V::Value>()))))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl de::Error for Probed {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(None)
    }
}

impl fmt::Display for Probed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl std::error::Error for Probed {}
