//! Malformed input is refused.

use std::collections::{HashMap, VecDeque};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_fast::ErrorKind::Invalid;
use serde_fast::{Error, from_slice, is_primitive, to_vec};

use crate::model::{Pair, Runs, Value};
use crate::round_trip::values;
use crate::support::{allocated_by, assert_refused, convert, seeded};

/// Whatever is accepted must be a value that survives another round trip.
fn assert_refused_or_valid(bytes: &[u8]) {
    if let Ok(value) = from_slice::<Value>(bytes) {
        let again = to_vec(&value).unwrap();
        assert_eq!(to_vec(&from_slice::<Value>(&again).unwrap()).unwrap(), again);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn arbitrary_bytes_after_a_valid_tag(value in values(), noise in vec(0..3u8, 0..200), raw: Vec<u8>) {
        assert_refused_or_valid(&raw);
        assert_refused_or_valid(&[&to_vec(&value).unwrap()[..4], &noise].concat());
    }

    #[test]
    fn damaged_values(value in values(), damage in vec(any::<(Index, u8)>(), 1..4)) {
        let mut bytes = to_vec(&value).unwrap();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        assert_refused_or_valid(&bytes);
    }

    #[test]
    fn a_string_passes_only_if_std_takes_it(text in ".{0,40}", cut: Index, damage: Option<(Index, u8)>) {
        let mut bytes = text.into_bytes();
        bytes.truncate(cut.index(2 * bytes.len() + 1));
        if let Some((at, byte)) = damage.filter(|_| !bytes.is_empty()) {
            *at.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(convert::<String>(&bytes).ok(), String::from_utf8(bytes).ok());
    }

    #[test]
    fn truncated_values(value in values(), cut: Index) {
        let bytes = to_vec(&value).unwrap();
        prop_assert!(from_slice::<Value>(&bytes[..cut.index(bytes.len())]).is_err());
    }
}

#[test]
fn invalid_values() {
    assert_refused(convert::<bool>(&2u8), Invalid, "bool");
    assert_refused(convert::<[bool; 2]>(&[1u8, 2]), Invalid, "bool");
    assert_refused(convert::<Vec<bool>>(&vec![0u8, 1, 2]), Invalid, "bool");
    assert_refused(convert::<char>(&0xd800u32), Invalid, "char");
    assert_refused(convert::<Vec<char>>(&vec![65u32, 0x11_0000]), Invalid, "char");
    assert_refused(convert::<String>(&vec![b'a', 0xff]), Invalid, "UTF-8");
    assert_refused(convert::<Option<u8>>(&[2u8, 0]), Invalid, "option");
    assert_refused(convert::<Value>(&99u32), Invalid, "variant of `Value`");
    assert_refused(convert::<Runs>(&u32::MAX), Invalid, "header");
    assert_refused(convert::<Pair>(&0u16), Invalid, "header");
    assert_refused(convert::<std::num::NonZeroU8>(&0u8), Invalid, "nonzero");
    assert_refused(convert::<u8>(&1u16), Invalid, "follow");
    assert_refused(convert::<u16>(&1u8), Invalid, "ends");
}

#[test]
fn forged_lengths_allocate_little() {
    for len in [1 << 30, 1 << 40, 1 << 61, 1 << 63, u64::MAX] {
        let forged = (len, [0u8; 32]);
        let ((), allocated) = allocated_by(|| {
            assert_refused(convert::<String>(&forged), Invalid, "length");
            assert_refused(convert::<Vec<u64>>(&forged), Invalid, "length");
            assert_refused(convert::<VecDeque<u8>>(&forged), Invalid, "length");
            assert_refused(convert::<Vec<String>>(&forged), Invalid, "length");
            assert_refused(convert::<HashMap<u8, u8>>(&forged), Invalid, "length");
        });
        assert!(allocated < 8192, "{allocated}");
    }
}

#[test]
fn errors_are_small() {
    assert_eq!(size_of::<Result<(), Error>>(), size_of::<usize>());
    let message = Error::new(Invalid, format_args!("x{}", "é".repeat(9999))).to_string();
    assert!(message.len() < 1100 && message.ends_with("é..."));
}

#[test]
fn only_numbers_are_primitive() {
    assert!(is_primitive::<u8>() && is_primitive::<isize>() && is_primitive::<f64>());
    assert!(!is_primitive::<bool>() && !is_primitive::<char>() && !is_primitive::<&u8>());
    assert!(!is_primitive::<[u8]>() && !is_primitive::<std::num::NonZeroU8>());
}
