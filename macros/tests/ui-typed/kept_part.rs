use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Mutex;

use sandgate::{Handle, sandboxed};
use serde::{Deserialize, Serialize};

static KEPT: Mutex<&'static str> = Mutex::new("");

/// Naming this type proves that `'a` is `'static`.
type Proof<'a> = PhantomData<&'static &'a ()>;

#[derive(Deserialize, Serialize)]
struct Query<'a>(&'a str);

#[sandboxed]
fn from_an_option<'a>(text: Option<&'a str>, _: Proof<'a>) {
    *KEPT.lock().unwrap() = text.unwrap();
}

#[sandboxed]
fn from_a_tuple<'a>(pair: (u8, &'a mut [u8; 64]), _: Proof<'a>) -> Handle<&'static [u8; 64]> {
    Handle::new(pair.1)
}

#[sandboxed]
fn from_a_list<'a>(words: &[&'a str], _: Proof<'a>) {
    *KEPT.lock().unwrap() = words[0];
}

#[sandboxed]
fn from_a_view<'a>(text: &'a impl AsRef<str>, _: Proof<'a>) {
    *KEPT.lock().unwrap() = text.as_ref();
}

#[sandboxed]
fn from_a_conversion<'a>(text: impl Into<&'a str>, _: Proof<'a>) {
    *KEPT.lock().unwrap() = text.into();
}

#[sandboxed]
fn from_a_struct<'a>(query: Query<'a>, _: Proof<'a>) {
    *KEPT.lock().unwrap() = query.0;
}

#[sandboxed]
fn from_a_struct_to_the_result<'a>(query: &Query<'a>) -> Cow<'a, str> {
    Cow::Borrowed(query.0)
}

#[sandboxed]
fn from_a_row_to_another_argument<'a>(rows: Vec<(u8, &'a str)>, out: &mut Cow<'a, str>) {
    *out = Cow::Borrowed(rows[0].1);
}

type Lasting<'a> = Query<'static>;

#[sandboxed]
fn through_an_alias(query: Lasting<'_>) {
    *KEPT.lock().unwrap() = query.0;
}

#[sandboxed]
fn a_stream<'a>(from: &'a mut impl std::io::Read, _: Proof<'a>) -> Handle<Box<dyn std::io::Read>> {
    Handle::new(Box::new(from))
}

fn main() {}
