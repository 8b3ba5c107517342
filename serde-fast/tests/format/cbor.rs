//! CBOR: what it carries exactly, what it refuses, and its limits.
#![cfg(feature = "cbor")]

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fmt::Debug;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_fast::ErrorKind::{Invalid, TooLarge, Unsupported};
use serde_fast::{Budget, Error, MAX_DEPTH, cbor};
use serde_json::{Value, json};

use crate::model;
use crate::support::{allocated_by, assert_refused, seeded};

fn encode(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    cbor::encode(value, &mut bytes, MAX_DEPTH).map(|()| bytes)
}

fn decode_within<'de, T: Deserialize<'de>>(
    mut budget: Budget,
    bytes: &'de [u8],
) -> Result<T, Error> {
    cbor::decode(bytes, &mut budget, || Duration::ZERO)
}

fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    decode_within(Budget::new(1 << 30), bytes)
}

fn convert<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, Error> {
    decode(&encode(value)?)
}

/// A message of these pieces, which says that it has so many `levels`.
fn message(levels: u32, pieces: &[&[u8]]) -> Vec<u8> {
    [&[0x1a][..], &levels.to_be_bytes(), &pieces.concat()].concat()
}

macro_rules! types {
    ($($item:item)*) => {$(
        #[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
        $item
    )*};
}

types! {
    struct Field<T> { field: T }
    struct Flat<T> { #[serde(flatten)] rest: T }
    #[serde(tag = "type")]
    enum Internal<T> { Other, Only { field: T } }
    #[serde(tag = "t", content = "c")]
    enum Adjacent<T> { Other, Only(T) }
    #[serde(untagged)]
    enum Untagged<T> { Other { other: u8 }, Only { field: T } }
    /// Each of its levels reads the buffer of the one above, and fills one of its own.
    #[serde(untagged)]
    enum Nest { List(Vec<Nest>), Leaf(u8) }
}

/// Also by way of serde's buffer, where a type sees only what the format calls each item.
#[track_caller]
fn assert_exact<T: Serialize + DeserializeOwned + Clone + Debug + PartialEq>(value: T) {
    let field = || value.clone();
    let all = (
        field(),
        Flat { rest: Field { field: field() } },
        Internal::Only { field: field() },
        Adjacent::Only(field()),
        Untagged::Only { field: field() },
    );
    let bytes = encode(&all).unwrap();
    assert_eq!(all, decode(&bytes).unwrap());
}

#[test]
fn options_and_units_stay_apart() {
    assert_exact(vec![None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
    assert_exact(vec![None, Some(None), Some(Some(0u8))]);
    assert_exact((Some(model::Marker), Some(Vec::<u8>::new()), Some(Box::new([None::<u8>]))));
    assert_exact(vec![None, Some(Value::Null), Some(json!([])), Some(json!({}))]);
}

#[test]
fn text_bytes_and_dynamic_values_stay_what_they_are() {
    assert_exact(('\0', char::MAX, "é".to_owned(), CString::new([0xff]).unwrap(), vec![0u8, 255]));
    assert_exact((OsString::from(OsStr::from_bytes(b"\xff")), Path::new("/é").to_owned()));
    assert_exact(json!({"a": [null, 1, -1, 1.0, u64::MAX, i64::MIN, "", true], "b": {}}));
    assert_exact(BTreeMap::from([((1u8, 'a'), Ok(())), ((2, 'b'), Err(-1i8))]));
    // It has two forms, and serde's buffer knows only one.
    assert_exact("[fe80::1%7]:80".parse::<SocketAddr>().unwrap());
    let all = model::samples();
    assert_eq!(convert::<Vec<model::Value>>(&all).unwrap(), all);
}

#[test]
fn text_and_bytes_can_be_borrowed() {
    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    struct Query<'a>(&'a str, &'a [u8], #[serde(borrow)] Cow<'a, str>);
    let query = Query("text", &[1, 200], "more".into());
    let bytes = encode(&query).unwrap();
    let decoded = decode::<Query>(&bytes).unwrap();
    assert!(decoded == query && matches!(decoded.2, Cow::Borrowed(_)));
}

#[test]
fn the_edges_of_numbers_cross() {
    let wide = (0u128, u128::MAX, 0i128, -1i128, i128::MIN, i128::MAX, -1i128 << 64);
    assert_eq!(wide, convert(&wide).unwrap());
    assert_exact((u64::MAX, i64::MIN, i64::MAX, i8::MIN, u8::MAX));
    for bits in [1 << 31, 0x7f80_0001, 0xffc0_1234, 1] {
        assert_eq!(convert::<f32>(&f32::from_bits(bits)).unwrap().to_bits(), bits);
    }
    for bits in [1 << 63, 0x7ff0_0000_0000_0001, u64::MAX, 1] {
        let sent = Untagged::Only { field: f64::from_bits(bits) };
        let Untagged::<f64>::Only { field } = convert(&sent).unwrap() else { panic!() };
        assert_eq!(field.to_bits(), bits);
    }
}

#[test]
fn what_would_arrive_changed_is_refused() {
    #[track_caller]
    fn assert_unsupported<T: Serialize + DeserializeOwned>(value: T, words: &str) {
        assert_refused(convert::<T>(&value), Unsupported, words);
    }
    types! {
        #[serde(rename_all(serialize = "camelCase"))]
        struct Renamed { first_name: Option<u8> }
        struct Sparse(#[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>, #[serde(default)] u8);
    }
    assert_unsupported(Flat { rest: Some(Field { field: 1u128 }) }, "128-bit");
    assert_unsupported(Untagged::Only { field: -1i128 }, "128-bit");
    assert_unsupported(Renamed { first_name: Some(1) }, "`firstName` of `Renamed`");
    assert_unsupported(Sparse(None, 1), "skip_serializing_if");
    assert_unsupported(vec![Path::new(OsStr::from_bytes(b"\xff")).to_owned()], "UTF-8");
}

#[test]
fn a_type_may_carry_on_only_after_an_error_in_a_single_item() {
    #[derive(Debug, PartialEq)]
    struct Lenient(Option<Vec<u32>>);
    impl<'de> Deserialize<'de> for Lenient {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Ok(Self(Vec::deserialize(deserializer).ok()))
        }
    }
    assert_eq!(convert::<(Lenient, u8)>(&("text", 7)).unwrap(), (Lenient(None), 7));
    assert_refused(convert::<(Lenient, u8)>(&(("text", 1), 7)), Unsupported, "carried on");
}

#[test]
fn malformed_messages_are_refused_without_an_allocation_of_their_size() {
    let huge = &(1u64 << 40).to_be_bytes()[..];
    for (pieces, words) in [
        (&[&[0x9b][..], huge][..], "length"),
        (&[&[0xbb], huge], "length"),
        (&[&[0x7b], huge], "length"),
        (&[&[0xd8, 64, 0x5b], huge], "length"),
        (&[&[0x61, 0xff]], "UTF-8"),
        (&[&[0x9f, 1]], "ends inside"),
        (&[&[0xc1, 1]], "unknown tag"),
        (&[&[0xff]], "malformed"),
        (&[&[1, 1]], "bytes follow"),
        (&[&[0x81, 0x81, 1]], "deeper than it says"),
    ] {
        let bytes = message(1, pieces);
        let (result, allocated) = allocated_by(|| decode::<Value>(&bytes));
        assert_refused(result, Invalid, words);
        assert!(allocated < 4096, "{words}: {allocated}");
    }
    assert_refused(convert::<(u8, u8)>(&(1, 2, 3)), Invalid, "longer than its type");
}

#[test]
fn the_budget_covers_elements_and_the_copies_of_serdes_buffer() {
    let nones = encode(&vec![None::<u8>; 10_000]).unwrap();
    let budget = Budget::new(1 << 20);
    assert_refused(decode_within::<Vec<Option<[u64; 32]>>>(budget, &nones), TooLarge, "size limit");

    let nested = |levels: u32| {
        message(levels + 1, &[&vec![0x81; levels as usize], &[0x99, 0x20, 0], &[0; 0x2000]])
    };
    decode_within::<Nest>(budget, &nested(2)).unwrap();
    decode_within::<Value>(budget, &nested(200)).unwrap();
    let deep = nested(200);
    let (result, allocated) = allocated_by(|| decode_within::<Nest>(budget, &deep).map(drop));
    assert_refused(result, TooLarge, "size limit");
    assert!(allocated < 4 << 20, "{allocated}");
}

#[test]
fn every_way_to_nest_is_bounded_and_fits_a_small_stack() {
    fn check<T: DeserializeOwned>(head: &[u8], max_depth: usize) {
        let read = |levels: usize| {
            let bytes = message(levels as u32, &[&head.repeat(levels), &[0]]);
            // Its destructor recurses without a guard.
            decode_within::<T>(Budget::new(1 << 30).with_max_depth(max_depth), &bytes)
                .map(std::mem::forget)
        };
        (1..=10).chain([max_depth]).for_each(|levels| read(levels).unwrap());
        assert_refused(read(max_depth + 1), TooLarge, "max_depth");
        assert_refused(read(100_000), TooLarge, "max_depth");
    }
    let all = || {
        check::<Value>(&[0x81], MAX_DEPTH);
        check::<Value>(&[0xa1, 0x60], MAX_DEPTH);
        check::<IgnoredAny>(&[0xc6], MAX_DEPTH);
        check::<Nest>(&[0x81], MAX_DEPTH);
        check::<Nest>(&[0x81], 1500);
    };
    thread::Builder::new().stack_size(256 << 10).spawn(all).unwrap().join().unwrap();
}

/// So many times 4 KiB.
type Pages<const N: usize> = [[[u64; 32]; 16]; N];

/// The payload takes its room on the stack even where it is absent.
#[derive(Deserialize)]
#[serde(tag = "type")]
#[expect(dead_code)]
enum Heavy<Payload> {
    End,
    Link { payload: Option<Payload>, next: Box<Heavy<Payload>> },
}

fn heavy(levels: usize) -> Value {
    let link = |next, _| Value::from_iter([("type", json!("Link")), ("next", next)]);
    (1..levels).fold(json!({"type": "End"}), link)
}

fn convert_on_a_small_stack<T: DeserializeOwned>(value: &Value) -> Result<(), Error> {
    let bytes = encode(value)?;
    let read = move || decode::<T>(&bytes).map(drop);
    thread::Builder::new().stack_size(256 << 10).spawn(read).unwrap().join().unwrap()
}

#[test]
fn a_deep_buffered_value_may_have_large_types() {
    for levels in [120, MAX_DEPTH] {
        convert_on_a_small_stack::<Heavy<Pages<1>>>(&heavy(levels)).unwrap();
        // The box hides the size from the decoder.
        convert_on_a_small_stack::<Box<Heavy<Pages<4>>>>(&heavy(levels)).unwrap();
    }
}

#[test]
fn a_shallow_buffered_value_may_have_large_types() {
    #[derive(Deserialize)]
    #[serde(untagged)]
    #[expect(dead_code, clippy::large_enum_variant)]
    enum Flat {
        Full(Pages<8>),
        Empty(u8),
    }
    convert_on_a_small_stack::<Box<Flat>>(&json!(0)).unwrap();
    for levels in 1..=10 {
        convert_on_a_small_stack::<Box<Heavy<Pages<4>>>>(&heavy(levels)).unwrap();
    }
}

#[test]
fn a_huge_buffered_type_gets_its_stack_or_is_refused() {
    type Huge = Heavy<Pages<32>>;
    let bytes = encode(&heavy(120)).unwrap();
    let read = move || decode::<Huge>(&bytes).map(drop);
    thread::Builder::new().stack_size(8 << 20).spawn(read).unwrap().join().unwrap().unwrap();

    // An element's size shows only when the stack has been chosen.
    convert_on_a_small_stack::<Vec<Huge>>(&json!([heavy(1)])).unwrap();
    let result = convert_on_a_small_stack::<Vec<Huge>>(&json!([heavy(120)]));
    assert_refused(result, TooLarge, "stack use");
}

#[test]
fn a_stack_too_large_to_map_fails_only_buffered_values() {
    let budget = Budget::new(1 << 20).with_max_depth(usize::MAX);
    let nested = |levels| message(u32::MAX, &[&vec![0x81; levels], &[0]]);
    decode_within::<Value>(budget, &nested(200)).unwrap();
    decode_within::<Nest>(budget, &nested(2)).unwrap();
    // Only a kernel that overcommits without limit grants the 16 TiB.
    if let result @ Err(_) = decode_within::<Nest>(budget, &nested(200)) {
        assert_refused(result, TooLarge, "stack use");
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
#[expect(dead_code)]
enum Twice {
    One(Vec<Twice>),
    Other(Vec<Twice>),
    Text(String),
}

/// Decodes by a clock that moves 10 ms at each reading, and returns the time that has passed too.
fn decode_by_ticks<T: DeserializeOwned>(value: &Value) -> (Result<T, Error>, Duration) {
    thread_local!(static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) });
    let tick = || NOW.replace(NOW.get() + Duration::from_millis(10));
    let result = cbor::decode(&encode(value).unwrap(), &mut Budget::new(1 << 30), tick);
    (result, NOW.take())
}

/// No variant of `Twice` fits it.
fn misfit(levels: usize) -> Value {
    (0..levels).fold(json!(0), |inner, _| Value::Array(vec![inner]))
}

#[test]
fn retries_that_double_with_each_level_are_stopped() {
    assert_refused(decode_by_ticks::<Twice>(&misfit(100)).0, TooLarge, "takes too long");
    assert_refused(decode_by_ticks::<Twice>(&misfit(7)).0, Invalid, "did not match any variant");
}

#[test]
fn padding_buys_little_time_for_retries() {
    #[track_caller]
    fn assert_stopped_within<T: DeserializeOwned>(millis: u128, padding: Value) {
        let (result, spent) = decode_by_ticks::<T>(&json!([padding, misfit(60)]));
        assert_refused(result, TooLarge, "takes too long");
        assert!(spent.as_millis() <= millis, "{spent:?}");
    }
    let (text, items) = (json!("a".repeat(100_000)), json!(vec![""; 50_000]));
    assert_stopped_within::<(String, Twice)>(1100, text.clone());
    assert_stopped_within::<Twice>(1100, text);
    assert_stopped_within::<(Vec<String>, Twice)>(1100, items.clone());
    assert_stopped_within::<(Buffered, Twice)>(2100, items);

    #[derive(Deserialize)]
    #[serde(untagged)]
    #[expect(dead_code)]
    enum Buffered {
        Texts(Vec<String>),
    }
}

#[test]
fn the_time_for_retries_is_shared_by_a_whole_message() {
    #[derive(Deserialize)]
    #[serde(untagged)]
    #[expect(dead_code)]
    enum Lenient {
        Fits(Twice),
        Other(IgnoredAny),
    }
    let read = |count| decode_by_ticks::<Vec<Lenient>>(&json!(vec![misfit(7); count])).0;
    read(1).map(drop).unwrap();
    assert_refused(read(200), TooLarge, "takes too long");
}

#[test]
fn a_few_retries_for_each_element_are_not_timed() {
    let (result, spent) = decode_by_ticks::<Vec<Twice>>(&json!(vec![""; 10_000]));
    assert_eq!((result.unwrap().len(), spent), (10_000, Duration::ZERO));
}

/// The documentation gives this example of what the budget cannot see.
#[test]
fn what_is_built_from_the_buffer_is_bounded_only_by_its_items() {
    type Wide = Untagged<Vec<Option<Pages<1>>>>;
    let read = |count| {
        let bytes = encode(&Field { field: vec![None::<u8>; count] }).unwrap();
        decode_within::<Wide>(Budget::new(32 << 10), &bytes)
    };
    let Ok(Untagged::Only { field }) = read(1000) else { panic!() };
    assert!(size_of_val(&field[..]) > 4_000_000);
    assert_refused(read(1025), TooLarge, "size limit");
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,4}".prop_map(Value::from),
    ];
    leaf.prop_recursive(12, 32, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((".{0,2}", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_dynamic_value_crosses_and_no_prefix_of_it_does(value in any_json(), cut: prop::sample::Index) {
        assert_exact(Some(value.clone()));
        let bytes = encode(&value).unwrap();
        prop_assert_eq!(decode::<Value>(&bytes[..cut.index(bytes.len())]).unwrap_err().kind(), Invalid);
    }
}
