//! The guard, around a positional format (bincode) and a self-describing one (JSON).

use std::collections::BTreeMap;

use bincode::config::standard;
use proptest::prelude::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_fast::ErrorKind::{Invalid, TooLarge, Unsupported};
use serde_fast::guard::{Limited, check_positional, positional, with_budget};
use serde_fast::{Budget, Error};

use crate::limits::{Chain, on_small_stack};
use crate::model::Value;
use crate::round_trip::values;
use crate::support::{allocated_by, assert_refused, seeded};
use crate::unsupported::{Flat, Sparse, Untagged};

fn guarded<T, E: std::fmt::Display>(
    max_bytes: usize,
    decode: impl FnOnce() -> Result<Limited<T>, E>,
) -> Result<T, Error> {
    match with_budget(&mut Budget::new(max_bytes), decode) {
        (_, Some(refusal)) => Err(refusal),
        (result, None) => result.map(|value| value.0).map_err(|error| Error::new(Invalid, error)),
    }
}

fn from_bincode<T: DeserializeOwned>(max_bytes: usize, bytes: &[u8]) -> Result<T, Error> {
    guarded(max_bytes, || {
        positional();
        bincode::serde::decode_from_slice(bytes, standard()).map(|(value, _)| value)
    })
}

fn to_bincode(value: impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, standard()).unwrap()
}

fn from_json<T: DeserializeOwned>(max_bytes: usize, text: &str) -> Result<T, Error> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    guarded(max_bytes, || Limited::deserialize(&mut deserializer))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn values_pass_unchanged(value in values()) {
        check_positional(&value).unwrap();
        // Bincode cannot write a path that is not UTF-8.
        if let Ok(bytes) = bincode::serde::encode_to_vec(&value, standard()) {
            prop_assert_eq!(from_bincode::<Value>(1 << 20, &bytes).unwrap(), value);
        }
    }
}

#[test]
fn elements_payloads_and_boxes_are_charged() {
    type Mixed = (Vec<String>, BTreeMap<u8, u32>, Box<Option<[u64; 31]>>);
    let cost = (size_of::<String>() + 3) + 5 + 256;
    let text = r#"[["abc"], {"1": 2}, null]"#;
    let bytes = to_bincode(from_json::<Mixed>(cost, text).unwrap());
    assert!(from_bincode::<Mixed>(cost, &bytes).is_ok());
    assert_refused(from_json::<Mixed>(cost - 1, text), TooLarge, "size limit");
    assert_refused(from_bincode::<Mixed>(cost - 1, &bytes), TooLarge, "size limit");
}

#[test]
fn long_collections_cost_the_same_whether_or_not_they_state_their_length() {
    fn check<T: Serialize + DeserializeOwned>(value: T, cost: usize) {
        let (bytes, text) = (to_bincode(&value), serde_json::to_string(&value).unwrap());
        assert!(from_bincode::<T>(cost, &bytes).is_ok() && from_json::<T>(cost, &text).is_ok());
        assert_refused(from_bincode::<T>(cost - 1, &bytes).map(drop), TooLarge, "size limit");
        assert_refused(from_json::<T>(cost - 1, &text).map(drop), TooLarge, "size limit");
    }
    let len = if cfg!(miri) { 20 } else { 70_000 };
    check(vec![1u32; len], 4 * len);
    check(vec![(1u32, 2u32); len], 8 * len);
    check(vec![(); len], len);
    check(vec![vec![1u8; 3]; len], (size_of::<Vec<u8>>() + 3) * len);
}

#[test]
fn forged_lengths_allocate_little() {
    let claim = to_bincode(100_000_000u64);
    assert_refused(from_bincode::<Vec<()>>(usize::MAX, &claim), TooLarge, "empty elements");
    let (result, allocated) = allocated_by(|| from_bincode::<Vec<u64>>(1000, &claim));
    assert_refused(result, TooLarge, "size limit");
    assert!(allocated < 10_000, "{allocated}");
    let (result, allocated) = allocated_by(|| from_bincode::<Vec<u64>>(usize::MAX, &claim));
    assert_refused(result, Invalid, "UnexpectedEnd");
    assert!(allocated < 1 << 20, "{allocated}");
}

#[test]
#[cfg_attr(miri, ignore = "Miri has no stack to measure")]
fn deep_input_fits_a_small_stack() {
    let ones = vec![1; 100_000];
    on_small_stack(|| {
        assert_refused(from_bincode::<Chain<u8>>(usize::MAX, &ones), TooLarge, "nested");
        let fat = from_bincode::<Chain<[[u64; 32]; 32]>>(usize::MAX, &ones).map(drop);
        assert_refused(fat, TooLarge, "nested");
        assert_refused(
            from_json::<serde_json::Value>(1 << 20, &"[".repeat(9999)),
            TooLarge,
            "nested",
        );
    });
}

#[test]
fn only_a_positional_format_blames_the_type() {
    assert_refused(from_bincode::<Untagged>(99, &[1]), Unsupported, "untagged");
    assert_refused(from_bincode::<Flat<Sparse>>(99, &[1, 0]), Unsupported, "flatten");
    assert_refused(from_bincode::<Value>(99, &[99]), Invalid, "variant");
    assert_refused(from_json::<Untagged>(99, "?"), Invalid, "expected value");
    assert_eq!(from_json::<Flat<Sparse>>(999, r#"{"id": 4}"#).unwrap().inner.id, 4);
}

#[test]
fn scopes_nest_and_spend_the_budget() {
    let mut outer = Budget::new(10);
    let (result, refusal) = with_budget(&mut outer, || {
        assert_refused(from_json::<String>(1, r#""ab""#), TooLarge, "size limit");
        serde_json::from_str::<Limited<String>>(r#""abc""#)
    });
    assert!(result.is_ok() && refusal.is_none());
    assert_eq!(outer, Budget::new(7));
}

#[test]
fn there_is_a_budget_outside_any_scope() {
    let claim = to_bincode(1u64 << 40);
    let result = bincode::serde::decode_from_slice::<Limited<Vec<u8>>, _>(&claim, standard());
    assert!(result.unwrap_err().to_string().contains("size limit"));
}

#[test]
fn the_dry_run_refuses() {
    assert_refused(check_positional(&Sparse::default()), Unsupported, "skip_serializing_if");
    assert_refused(check_positional(&Flat::<BTreeMap<u8, u8>>::default()), Unsupported, "flatten");
    assert_refused(check_positional(&Chain::<u8>::of_length(1000)), TooLarge, "nested");
}
