//! The codecs that are compared, alone and inside sandgate's adapters.

use std::io::Write;
use std::time::Duration;

use abomonation::Abomonation;
use rkyv::rancor;
use sandgate::__private::{Configured, Loopback};
use sandgate::{Codec, CodecError, Format};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_fast::{Budget, MAX_DEPTH};

pub const NAMES: [&str; 7] =
    ["fast", "bincode", "abomonation", "cbor", "postcard", "bitcode", "rkyv"];

/// The rivals of `fast` that go through serde.
pub const SERDE_RIVALS: [&str; 3] = ["bincode", "postcard", "bitcode"];

/// A value that every codec can carry.
pub trait Payload:
    Serialize + DeserializeOwned + Abomonation + Rkyv + Clone + PartialEq + 'static
{
}
impl<T> Payload for T where
    T: Serialize + DeserializeOwned + Abomonation + Rkyv + Clone + PartialEq + 'static
{
}

pub struct Postcard;

impl Codec for Postcard {
    fn encode<T: Serialize>(value: &T, out: impl Write) -> Result<(), CodecError> {
        Ok(postcard::to_io(value, out).map(drop)?)
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
        Ok(postcard::from_bytes(bytes)?)
    }
}

/// bitcode through serde. Its own derive is quicker, but is no [`Codec`].
pub struct Bitcode;

impl Codec for Bitcode {
    fn encode<T: Serialize>(value: &T, mut out: impl Write) -> Result<(), CodecError> {
        Ok(out.write_all(&bitcode::serialize(value)?)?)
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
        Ok(bitcode::deserialize(bytes)?)
    }
}

/// rkyv with validation. It does not use serde, so its messages cross as bytes.
pub trait Rkyv: Sized {
    fn archive(&self, buffer: Vec<u8>) -> Vec<u8>;
    fn unarchive(bytes: &[u8]) -> Self;
}

impl<T> Rkyv for T
where
    T: for<'a> rkyv::Serialize<
            rkyv::api::high::HighSerializer<
                Vec<u8>,
                rkyv::ser::allocator::ArenaHandle<'a>,
                rancor::Failure,
            >,
        >,
    T::Archived: for<'a> rkyv::bytecheck::CheckBytes<rkyv::api::high::HighValidator<'a, rancor::Failure>>
        + rkyv::Deserialize<T, rkyv::api::high::HighDeserializer<rancor::Failure>>,
{
    fn archive(&self, buffer: Vec<u8>) -> Vec<u8> {
        rkyv::api::high::to_bytes_in(self, buffer).expect("rkyv encodes the payload")
    }

    fn unarchive(bytes: &[u8]) -> Self {
        rkyv::from_bytes(bytes).expect("rkyv decodes what it encoded")
    }
}

/// For each of `NAMES`: encodes into the empty buffer, and decodes into an owned value.
pub fn alone<T: Payload>() -> [fn(&T, &mut Vec<u8>) -> T; 7] {
    [
        |value, buffer| {
            serde_fast::encode(value, buffer).expect("serde-fast encodes the payload");
            serde_fast::from_slice(buffer).expect("serde-fast decodes what it encoded")
        },
        |value, buffer| {
            // The configuration that sandgate's bincode codec uses.
            let config = bincode::config::standard();
            bincode::serde::encode_into_std_write(value, buffer, config)
                .expect("bincode encodes the payload");
            let decoded = bincode::serde::decode_from_slice(buffer, config);
            decoded.expect("bincode decodes what it encoded").0
        },
        // SAFETY: the bytes are decoded as the type that wrote them, and stay in this process. `malloc`
        // aligns the buffer, and no payload puts an odd number of bytes before a wider value.
        |value, buffer| unsafe {
            abomonation::encode(value, buffer).expect("a vector takes any bytes");
            abomonation::decode::<T>(buffer).expect("abomonation decodes what it encoded").0.clone()
        },
        // Its limits are part of it, so only the mailbox is left out.
        |value, buffer| {
            serde_fast::cbor::encode(value, buffer, MAX_DEPTH).expect("CBOR encodes the payload");
            serde_fast::cbor::decode(buffer, &mut Budget::new(64 << 20), Duration::default)
                .expect("CBOR decodes what it encoded")
        },
        |value, buffer| {
            Postcard::encode(value, &mut *buffer).expect("postcard encodes the payload");
            Postcard::decode(buffer).expect("postcard decodes what it encoded")
        },
        // It takes no buffer.
        |value, _| {
            let bytes = bitcode::serialize(value).expect("bitcode encodes the payload");
            Bitcode::decode(&bytes).expect("bitcode decodes what it encoded")
        },
        |value, buffer| {
            *buffer = value.archive(std::mem::take(buffer));
            T::unarchive(buffer)
        },
    ]
}

/// For each of `NAMES` but the last: the same through a mailbox, with all that sandgate adds.
pub fn adapted<T: Payload>() -> [impl Fn(&T) -> T; 6] {
    let passes: [fn(&Loopback, &T) -> _; 6] = [
        Loopback::pass::<Configured, T>,
        Loopback::pass::<Configured, T>,
        Loopback::pass::<sandgate::Abomonation, T>,
        Loopback::pass::<Configured, T>,
        Loopback::pass::<Postcard, T>,
        Loopback::pass::<Bitcode, T>,
    ];
    std::array::from_fn(|index| {
        let format = match NAMES[index] {
            "bincode" => Format::Bincode,
            "cbor" => Format::Cbor,
            _ => Format::Fast,
        };
        let pass = passes[index];
        let mailbox = Loopback::new(64 << 20, format).expect("there is room for a mailbox");
        move |value: &T| pass(&mailbox, value).expect("the adapter carries the payload")
    })
}
