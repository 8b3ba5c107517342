//! Decodes arbitrary bytes as CBOR, within the limits.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_fast::{Budget, Error, cbor};

use crate::model::{self, Value};

/// Low, so that short inputs reach it.
const MAX_DEPTH: usize = 24;

/// The length of a message's first item, which is its depth.
const HEADER: usize = 5;

/// Reads through serde's buffer in each way.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Buffered {
    Tagged(Tagged),
    Flag(bool),
    Number(i64),
    Float(f64),
    Text(String),
    List(Vec<Buffered>),
    Flat {
        #[serde(skip_serializing_if = "Option::is_none")]
        a: Option<Option<CString>>,
        #[serde(flatten)]
        rest: BTreeMap<Key, Buffered>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "t")]
enum Tagged {
    A,
    B { b: Option<Box<Buffered>> },
}

/// Any key but the tag's. With that one, a `Flat` would be written just as a `Tagged` is.
#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Key(String);

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text == "t" { Err("that is the tag's key") } else { Ok(Self(text)) }
    }
}

/// With this check, AddressSanitizer makes a shadow stack at each switch of stacks, and corosensei
/// never has it freed. Most inputs switch here, so memory would run out within seconds.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"detect_stack_use_after_return=0".as_ptr()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    cbor::encode(value, &mut bytes, 4 * MAX_DEPTH).unwrap();
    bytes
}

fn decode<T: DeserializeOwned>(bytes: &[u8], mut budget: Budget) -> Result<T, Error> {
    cbor::decode(bytes, &mut budget, sandgate_core::os::threads::cpu_time)
}

fn round_trip<T: Serialize + DeserializeOwned>(message: &[u8], budget: Budget) {
    let Ok(value) = decode::<T>(message, budget) else { return };
    let first = encode(&value);
    assert_eq!(encode(&decode::<T>(&first, Budget::new(1 << 24)).unwrap()), first);
}

pub fn check(bytes: &[u8]) {
    let budget = Budget::new(1 << 16).with_max_depth(MAX_DEPTH);
    // Once with the depth that the input states, and once with one that lets it reach the limit.
    let _ = decode::<IgnoredAny>(bytes, budget);
    let message = [&[0x18, u8::MAX], bytes].concat();
    round_trip::<Value>(&message, budget);
    round_trip::<Buffered>(&message, budget);
}

pub fn samples() -> impl Iterator<Item = Vec<u8>> {
    let flat = Buffered::Flat { a: Some(None), rest: BTreeMap::new() };
    let buffered = [Tagged::A, Tagged::B { b: Some(flat.into()) }].map(|sample| encode(&sample));
    let all = model::samples().into_iter().map(|sample| encode(&sample)).chain(buffered);
    all.map(|message| message[HEADER..].to_vec())
}
