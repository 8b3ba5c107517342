//! bincode, as a [`Codec`] like any other.

use std::path::PathBuf;

use bincode::config::standard;
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use sandgate_core::protocol::CallFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_fast::{Error, guard};

use super::{Codec, CodecError, put_outlined};
use crate::values::Sender;

pub struct Bincode;

/// serde's own form of a path is text, which not every path is.
#[inline]
pub fn applies<T>(flags: CallFlags) -> bool {
    flags.contains(CallFlags::BINCODE) && typeid::of::<T>() != typeid::of::<PathBuf>()
}

#[inline(never)]
pub fn put<T: Serialize>(value: &T, sender: &mut Sender<'_>) -> Result<(), Error> {
    put_outlined::<Bincode, T>(value, true, sender)
}

/// bincode's own wrapper reaches a writer through a reference, and counts the bytes.
struct ByValue<W>(W);

impl<W: std::io::Write> Writer for ByValue<W> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.write_all(bytes).map_err(|inner| EncodeError::Io { inner, index: 0 })
    }
}

impl Codec for Bincode {
    fn encode<T: Serialize>(value: &T, out: impl std::io::Write) -> Result<(), CodecError> {
        Ok(bincode::serde::encode_into_writer(value, ByValue(out), standard())?)
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
        // This also keeps bincode from allocating a string by its stated length, which could abort.
        guard::positional();
        let (value, used) = bincode::serde::borrow_decode_from_slice(bytes, standard())?;
        if used == bytes.len() {
            Ok(value)
        } else {
            Err("the message goes on after its value".into())
        }
    }
}
