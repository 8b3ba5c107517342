use sandgate::sandboxed;
use serde::{Deserialize, Serialize};

struct Opaque;

struct OpaqueView<'a>(&'a str);

#[derive(Deserialize, Serialize)]
struct Query<'a>(&'a str);

#[sandboxed]
fn optional(_count: u8, _value: Option<&Opaque>) {}

#[sandboxed]
fn listed(_count: u8, _values: &[&Opaque]) {}

#[sandboxed]
fn borrowing(_count: u8, _value: &OpaqueView<'_>) {}

#[sandboxed]
fn by_trait<T: std::error::Error>(_count: u8, _value: T) {}

#[sandboxed]
fn written_back(_query: &mut Query<'_>) {}

#[sandboxed]
fn returned(text: &str) -> Query<'_> {
    Query(text)
}

#[sandboxed]
fn hidden_lifetime(_query: Query) {}

fn main() {}
