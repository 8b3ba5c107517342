#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

// The layers, lowest first.
mod error;
mod wire;
#[doc(hidden)]
pub mod os_str;
mod copy;
mod pieces;
mod stack;
mod nesting;
mod losses;
mod primitive;
mod source;
mod sink;
mod budget;
mod aliases;
mod recognize;
mod ser;
mod de;
pub mod guard;
#[cfg(feature = "cbor")]
#[doc(hidden)]
pub mod cbor;

use serde::{Serialize, de::DeserializeOwned};

pub use budget::{Budget, MAX_EMPTY_ELEMENTS};
#[doc(hidden)]
pub use copy::{copy, copy_tunable};
pub use de::decode;
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use losses::Sharing;
pub use nesting::{MAX_DEPTH, MAX_STACK};
#[doc(hidden)]
pub use primitive::is_primitive;
#[doc(hidden)]
pub use recognize::is_visitor_of;
pub use ser::encode;
#[doc(hidden)]
pub use ser::encode_to_depth;
pub use sink::Sink;
#[doc(hidden)]
pub use source::MIN_ROW;
pub use source::{MIN_RUN, Run, Source};

/// Encodes `value` into a new vector.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    encode(value, &mut bytes)?;
    Ok(bytes)
}

/// Decodes a value that takes up all of `bytes`.
///
/// The value may occupy 64 MiB plus 64 times the input. [`decode`] takes any other [`Budget`].
#[inline]
pub fn from_slice<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, Error> {
    let mut budget = Budget::for_input(bytes.len());
    let value = decode(&mut bytes, &mut budget)?;
    let rest = "bytes follow the value, or its type reads another form than it writes";
    if bytes.is_empty() { Ok(value) } else { Err(Error::invalid(rest)) }
}
