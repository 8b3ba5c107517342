//! CBOR, for types that need a self-describing format.

use std::path::PathBuf;

use sandgate_core::os::threads;
use sandgate_core::protocol::CallFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_fast::{Error, Sink};

use crate::values::Receiver;

/// serde's own form of a path is text, which not every path is.
#[inline]
pub fn applies<T>(flags: CallFlags) -> bool {
    flags.contains(CallFlags::CBOR) && typeid::of::<T>() != typeid::of::<PathBuf>()
}

/// Writes `value`, with its length in front.
#[inline(never)]
pub fn put<T: Serialize>(value: &T, sink: &mut impl Sink, max_depth: usize) -> Result<(), Error> {
    let length_at = sink.position();
    sink.write(&0usize.to_ne_bytes())?;
    serde_fast::cbor::encode(value, sink, max_depth)?;
    let length = sink.position() - length_at - size_of::<usize>();
    sink.patch(length_at, &length.to_ne_bytes());
    Ok(())
}

#[inline(never)]
pub fn take<T: DeserializeOwned>(receiver: &mut Receiver<'_>) -> Result<T, Error> {
    let Receiver { reader, budget, .. } = receiver;
    let length = reader.word()?;
    reader.with_copy(length, |_, bytes| serde_fast::cbor::decode(bytes, budget, threads::cpu_time))
}
