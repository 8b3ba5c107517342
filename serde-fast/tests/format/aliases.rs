//! The work of matching fields with a struct's aliases is bounded for each budget.
#![cfg(not(miri))]

use serde::{Deserialize, Serialize};
use serde_fast::ErrorKind::TooLarge;
use serde_fast::{from_slice, to_vec};

use crate::outline::{read, write};
use crate::support::{assert_refused, assert_round_trip};

/// Too many of its names could be the aliases for a search to try them all.
#[derive(Serialize, Deserialize, Debug, PartialEq, Default, Clone)]
struct Aliased {
    #[serde(alias = "a2")]
    a: u8,
    #[serde(alias = "b2")]
    b: u8,
    #[serde(alias = "c2")]
    c: u8,
    #[serde(alias = "d2")]
    d: u8,
    #[serde(alias = "e2")]
    e: u8,
    #[serde(alias = "f2")]
    f: u8,
    g: u8,
    h: u8,
    i: u8,
    j: u8,
    k: u8,
    l: u8,
    m: u8,
    n: u8,
    o: u8,
    p: u8,
    q: u8,
    r: u8,
    s: u8,
    t: u8,
}

const COUNT: usize = 200;

/// Gives each of the `COUNT` records at the end of `bytes` another hash of names, at `offset`.
fn vary_hashes(bytes: &mut [u8], record: usize, offset: usize) {
    for (hash, record) in (0u16..).zip(bytes.rchunks_exact_mut(record).take(COUNT)) {
        record[offset..][..2].copy_from_slice(&hash.to_ne_bytes());
    }
}

#[test]
fn a_new_header_for_each_element_is_refused() {
    let mut bytes = to_vec(&vec![Aliased::default(); COUNT]).unwrap();
    vary_hashes(&mut bytes, 24, 2);
    assert_refused(from_slice::<Vec<Aliased>>(&bytes), TooLarge, "aliases");
}

#[test]
fn a_new_mark_for_each_element_is_refused() {
    let (bytes, honest) = write(&vec![Aliased::default(); COUNT]);
    // An honest writer leaves repeats out. A mark is a position, an owner and a fingerprint.
    let mut outline = honest[..12].to_vec();
    for position in (1u32..).step_by(20).take(COUNT) {
        outline.extend(position.to_ne_bytes().iter().chain(&honest[16..24]));
    }
    assert!(read::<Vec<Aliased>>((bytes.clone(), outline.clone())).is_ok());
    vary_hashes(&mut outline, 12, 10);
    assert_refused(read::<Vec<Aliased>>((bytes, outline)), TooLarge, "aliases");
}

#[test]
fn honest_elements_are_searched_once() {
    let value = vec![Aliased::default(); COUNT];
    assert_eq!(read::<Vec<Aliased>>(write(&value)).unwrap(), value);
    assert_round_trip(value);
}

/// As two honest types do, if their hashes share a place in the cache.
#[test]
fn so_are_two_headers_that_take_turns() {
    let mut bytes = to_vec(&vec![Aliased::default(); COUNT]).unwrap();
    for (hash, record) in [0u16, 1 << 15].iter().cycle().zip(bytes.rchunks_exact_mut(24)) {
        record[2..4].copy_from_slice(&hash.to_ne_bytes());
    }
    assert_eq!(from_slice::<Vec<Aliased>>(&bytes).unwrap().len(), COUNT);
}
