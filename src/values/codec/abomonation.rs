//! abomonation, which copies a value's memory as it is.

use std::ptr::NonNull;
use std::slice;

use sandgate_core::protocol::cursor::invalid;
use serde_fast::{Error, ErrorKind};

use super::{CodecFor, put_framed};
use crate::values::{Receiver, Sender};

/// The abomonation codec, for comparison: `#[sandboxed(unsafe(codec = sandgate::Abomonation))]`.
///
/// It validates nothing, so a corrupted guest can cause undefined behaviour in the host, and a
/// value's padding and addresses cross the boundary. The host reads a reply where it lies, so a
/// thread of the guest that writes there meanwhile does the same harm. [`Threat::HostileCode`](crate::Threat::HostileCode)
/// refuses it. It needs the feature `abomonation`.
///
/// Types must implement `abomonation::Abomonation` and `Clone`. abomonation does not align what a
/// value points to, so within one value put vectors of wider elements before those of narrower
/// ones. A debug build ends the call with a fault otherwise. No part may need an alignment above 16.
#[derive(Debug)]
pub struct Abomonation;

impl<T: abomonation::Abomonation + Clone> CodecFor<T> for Abomonation {
    fn write(value: &T, sender: &mut Sender<'_>) -> Result<(), Error> {
        const { assert!(align_of::<T>() <= ALIGN, "abomonation cannot align this type") };
        // The length comes next, and then the value.
        sender.writer.align(ALIGN)?;
        sender.writer.word(0)?;
        // SAFETY: whoever named this codec has accepted that padding is written out.
        put_framed(sender, |mut output| Ok(unsafe { abomonation::encode(value, &mut output) }?))?;
        // A debug build aborts on a misaligned vector. Let that happen here and not in the host.
        if cfg!(debug_assertions) && sandgate_core::guest::in_guest() {
            let length = abomonation::measure(value);
            let mut aligned = vec![0u128; length.div_ceil(ALIGN)];
            // SAFETY: the vector has room for `length` bytes, and `encode` makes them a `T`.
            unsafe {
                let start = aligned.as_mut_ptr().cast();
                abomonation::encode(value, &mut slice::from_raw_parts_mut(start, length))
                    .map_err(|error| Error::new(ErrorKind::Unsupported, error))?;
                decode::<T>(start, length)?;
            }
        }
        Ok(())
    }

    fn read(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        let reader = &mut receiver.reader;
        reader.align(ALIGN)?;
        reader.word()?;
        let length = reader.word()?;
        // SAFETY: `skip` vouches for the bytes, which are two words past an aligned address. Whoever
        // named this codec has vouched that they hold a `T`, and that the other side leaves them alone.
        unsafe { decode(reader.skip(length)?, length) }
    }
}

/// The value is read where it lies, so it must be aligned there.
const ALIGN: usize = 16;

/// # Safety
/// The `length` bytes at `start` are aligned, writable, used by nothing else, and encode a `T`.
unsafe fn decode<T: abomonation::Abomonation + Clone>(
    start: *mut u8,
    length: usize,
) -> Result<T, Error> {
    if size_of::<T>() == 0 {
        // abomonation would index an empty slice.
        // SAFETY: a value of no size has no bytes to read, and the other side had one.
        return Ok(unsafe { NonNull::<T>::dangling().as_ref() }.clone());
    }
    // SAFETY: the caller's promise is the precondition of both functions.
    unsafe { abomonation::decode::<T>(slice::from_raw_parts_mut(start, length)) }
        .map(|(value, _)| value.clone())
        .ok_or_else(|| invalid("abomonation cannot read the message"))
}
