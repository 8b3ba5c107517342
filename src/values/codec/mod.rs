//! Turns values into bytes and back.

#[cfg(feature = "abomonation")]
#[allow(unsafe_code)] // abomonation validates nothing
mod abomonation;
#[cfg(feature = "bincode")]
mod bincode;
#[cfg(feature = "cbor")]
mod cbor;

use std::marker::PhantomData;

use sandgate_core::protocol::CallFlags;
use sandgate_core::protocol::cursor::Appender;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_fast::guard::{self, Limited, Recorder};
use serde_fast::{Error, ErrorKind, Sink};

#[cfg(feature = "abomonation")]
pub use self::abomonation::Abomonation;
use crate::values::{Receiver, Sender};

/// Why a [`Codec`] could not encode or decode a value.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// A serde format for a function's arguments and result: `#[sandboxed(codec = MyCodec)]`.
///
/// For CBOR, prefer the built-in `Format::Cbor`: ciborium, as below, turns `Some(None)` into `None`.
///
/// It works the same on every backend. sandgate bounds what a message may decode to, in size and
/// in depth. If the format writes no names, sandgate matches variants by name itself, and refuses
/// fields that would be misread. Slices of numbers and `&str` among the arguments are passed as they are.
///
/// ```
/// use sandgate::{Codec, CodecError, sandboxed};
/// use serde::{Serialize, de::DeserializeOwned};
///
/// struct Cbor;
///
/// impl Codec for Cbor {
///     fn encode<T: Serialize>(value: &T, out: impl std::io::Write) -> Result<(), CodecError> {
///         Ok(ciborium::into_writer(value, out)?)
///     }
///
///     fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
///         Ok(ciborium::from_reader(bytes)?)
///     }
/// }
///
/// #[sandboxed(codec = Cbor)]
/// fn wrap(value: serde_json::Value) -> serde_json::Value {
///     serde_json::json!([value])
/// }
///
/// assert_eq!(wrap(1.into()).to_string(), "[1]");
///
/// // The default codec is not self-describing, and says so.
/// let fault = sandgate::default_sandbox!().call(drop, serde_json::json!([1])).unwrap_err();
/// assert_eq!(fault.kind(), sandgate::FaultKind::Encode);
/// assert!(fault.to_string().contains("self-describing"));
/// ```
pub trait Codec: 'static {
    /// Writes `value`. An error becomes a fault of kind `Encode`.
    fn encode<T: Serialize>(value: &T, out: impl std::io::Write) -> Result<(), CodecError>;

    /// Reads the value that `encode` wrote. An error becomes a fault of kind `BadReply`.
    ///
    /// `bytes` is the host's own copy, but its content is hostile. Do not allocate by a length in it
    /// without checking that.
    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError>;
}

/// A codec's ability to carry values of type `T`.
#[diagnostic::on_unimplemented(
    message = "`{T}` cannot cross a sandbox's boundary",
    note = "it must implement `Serialize` and `Deserialize`"
)]
pub trait CodecFor<T> {
    fn write(value: &T, sender: &mut Sender<'_>) -> Result<(), Error>;
    fn read(receiver: &mut Receiver<'_>) -> Result<T, Error>;
}

/// Names a function's codec.
pub trait CodecChoice {
    type Codec;
    const VALIDATES: bool;
}

/// The codec of the function's sandbox.
pub struct Configured;

impl CodecChoice for Configured {
    type Codec = Self;
    const VALIDATES: bool = true;
}

impl<T: Serialize + DeserializeOwned> CodecFor<T> for Configured {
    #[inline(always)]
    fn write(value: &T, sender: &mut Sender<'_>) -> Result<(), Error> {
        #[cfg(feature = "bincode")]
        if bincode::applies::<T>(sender.flags) {
            return super::cursors::on_a_copy(sender, |sender| bincode::put(value, sender));
        }
        let max_depth = sender.writer.max_depth();
        #[cfg(feature = "cbor")]
        if cbor::applies::<T>(sender.flags) {
            let put = |sender: &mut Sender<'_>| cbor::put(value, &mut sender.writer, max_depth);
            return super::cursors::on_a_copy(sender, put);
        }
        serde_fast::encode_to_depth(value, &mut sender.writer, max_depth)
    }

    #[inline(always)]
    fn read(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        #[cfg(feature = "bincode")]
        if bincode::applies::<T>(receiver.flags) {
            return super::cursors::on_a_copy(receiver, <bincode::Bincode as CodecFor<T>>::read);
        }
        #[cfg(feature = "cbor")]
        if cbor::applies::<T>(receiver.flags) {
            return super::cursors::on_a_copy(receiver, cbor::take);
        }
        serde_fast::decode(&mut receiver.reader, &mut receiver.budget)
    }
}

/// The codec of a call that is kept to be run again, in a sandbox with these `flags`. That is
/// serde-fast, except where its types may need more.
pub fn kept_codec(flags: CallFlags) -> CallFlags {
    flags & CallFlags::CBOR
}

/// The request for such a call, of the function at `offset`.
pub fn kept_request(
    offset: usize,
    args: &impl Serialize,
    flags: CallFlags,
    max_depth: usize,
) -> Result<Vec<u8>, Error> {
    let mut request = Vec::new();
    put_kept(&offset, &mut request, flags, max_depth)?;
    put_kept(args, &mut request, flags, max_depth).map(|()| request)
}

#[cfg_attr(not(feature = "cbor"), expect(unused_variables))]
fn put_kept<T: Serialize>(
    value: &T,
    request: &mut Vec<u8>,
    flags: CallFlags,
    max_depth: usize,
) -> Result<(), Error> {
    #[cfg(feature = "cbor")]
    if cbor::applies::<T>(flags) {
        return cbor::put(value, request, max_depth);
    }
    serde_fast::encode_to_depth(value, request, max_depth)
}

/// A codec that a function names.
pub struct Named<C, const VALIDATES: bool>(PhantomData<fn() -> C>);

impl<C, const VALIDATES: bool> CodecChoice for Named<C, VALIDATES> {
    type Codec = C;
    const VALIDATES: bool = VALIDATES;
}

/// What `codec = C` expands to.
pub fn checked<C: Codec>() -> Named<C, true> {
    Named(PhantomData)
}

/// What `unsafe(codec = C)` expands to.
///
/// # Safety
/// The guest's replies are trusted: one that is corrupt, or that changes while it is read, is
/// undefined behaviour in the host.
#[allow(unsafe_code)] // makes the user write `unsafe`
pub unsafe fn unchecked<C>() -> Named<C, false> {
    Named(PhantomData)
}

/// Lets a codec write straight into the message. It is passed by value, because a write through a
/// `&mut` to it would not be inlined.
struct Output<'a, 'b> {
    appender: Appender<'a, 'b>,
    failure: &'a mut Option<Error>,
}

impl std::io::Write for Output<'_, '_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.appender.write(bytes).map_err(|error| {
            *self.failure = Some(error);
            std::io::ErrorKind::StorageFull.into()
        })
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Writes what `encode` writes, with its length in front. Returns that length.
#[inline]
fn put_framed(
    sender: &mut Sender<'_>,
    encode: impl FnOnce(Output<'_, '_>) -> Result<(), CodecError>,
) -> Result<usize, Error> {
    let length_at = sender.writer.position();
    sender.writer.word(0)?;
    let mut failure = None;
    let encoded = encode(Output { appender: sender.writer.appender(), failure: &mut failure });
    failure.map_or(encoded.map_err(|error| Error::new(ErrorKind::Unsupported, error)), Err)?;
    let length = sender.writer.position() - length_at - size_of::<usize>();
    sender.writer.patch(length_at, &length.to_ne_bytes());
    Ok(length)
}

/// Set in the length of an encoding that is followed by its outline, with a length of its own.
const HAS_OUTLINE: usize = 1 << (usize::BITS - 1);

/// Writes `value` with `C`, and the outline by which the reader finds what `C` would misread.
fn put_outlined<C: Codec, T: Serialize>(
    value: &T,
    is_positional: bool,
    sender: &mut Sender<'_>,
) -> Result<(), Error> {
    let recorder = Recorder::new(sender.writer.max_depth(), is_positional);
    let length_at = sender.writer.position();
    let length = put_framed(sender, |output| C::encode(&recorder.watch(value), output));
    sender.writer.note_sharing(recorder.sharing());
    let (outline, length) = (recorder.finish()?, length?);
    if outline.is_empty() {
        return Ok(());
    }
    sender.writer.patch(length_at, &(length | HAS_OUTLINE).to_ne_bytes());
    sender.writer.word(outline.len())?;
    sender.writer.write(&outline)
}

impl<C: Codec, T: Serialize + DeserializeOwned> CodecFor<T> for C {
    #[inline(never)]
    fn write(value: &T, sender: &mut Sender<'_>) -> Result<(), Error> {
        put_outlined::<C, T>(value, false, sender)
    }

    #[inline(never)]
    fn read(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        let Receiver { reader, budget, .. } = receiver;
        let length = reader.word()?;
        reader.with_copy(length & !HAS_OUTLINE, |reader, bytes| {
            let outline = match length & HAS_OUTLINE {
                0 => Vec::new(),
                _ => reader.word().and_then(|length| reader.to_vec(length))?,
            };
            match guard::with_outline(budget, outline, || C::decode::<Limited<T>>(bytes)) {
                (_, Some(refusal)) => Err(refusal),
                (Ok(Limited(value)), None) => Ok(value),
                (Err(error), None) => Err(Error::new(ErrorKind::Invalid, error)),
            }
        })
    }
}
