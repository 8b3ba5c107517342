//! CBOR, for types that need a self-describing format. It has the limits of the crate's own.
//!
//! `cbor4ii` writes and parses the items. Serde's data model is mapped to them here, because the
//! usual mappings lose values: `Some(None)` becomes `None`, and `()` either that or `[]`.
//!
//! | Serde | CBOR |
//! |---|---|
//! | `None` | `null` |
//! | `()`, a unit struct | `undefined` |
//! | `Some(value)` | the value, under `SOME` if that is one of those two or has this tag itself |
//! | a slice of `u8` | a byte string under `BYTE_ARRAY` |
//! | `u128`, `i128` | a bignum, however small |
//! | a struct | a map by its field names |
//! | a variant | its name, or a map from that to its data |
//!
//! A message is two items: how deep the value's arrays, maps and tags go, and the value.
//!
//! Types take their human-readable form. That is the only one which serde asks for when it reads
//! from its buffer, as it does for `flatten` and for untagged and internally tagged enums. No wrapper
//! sees that reading, so its stack is provided in `replay`, its copies are paid for in `de`, and
//! its time is bounded in `retries`.

mod replay;
mod retries;
mod item;
mod ser;
mod de;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::de::Decoder;
use crate::guard::{self, Limited};
use crate::nesting::Nesting;
use crate::{Budget, Error, Sink};

/// The tags of RFC 8949 for bignums, and that of RFC 8746 for an array of `u8`.
const POSITIVE_BIGNUM: u64 = 2;
const NEGATIVE_BIGNUM: u64 = 3;
const BYTE_ARRAY: u64 = 64;
/// A tag of our own. Messages never leave the program, so it need not be registered.
const SOME: u64 = 6;

/// Appends `value`, which may have `max_depth` levels.
pub fn encode<T: Serialize + ?Sized>(
    value: &T,
    sink: &mut impl Sink,
    max_depth: usize,
) -> Result<(), Error> {
    ser::write_message(value, sink, Nesting::outermost(max_depth))
}

/// Decodes a value that takes up all of `bytes`. `clock` gives this thread's processor time.
pub fn decode<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    budget: &mut Budget,
    clock: fn() -> Duration,
) -> Result<T, Error> {
    let mut decoder = Decoder::open(bytes)?;
    let (levels, nesting) = (decoder.levels(), Nesting::outermost(budget.max_depth()));
    let levels = levels.min(budget.max_depth());
    let mut outcome = None;
    replay::with_room::<T>(levels, nesting, &mut |nesting, room| {
        decoder.room = room;
        let run = || retries::bound(clock, || Limited::deserialize(&mut decoder));
        outcome = Some(match guard::with_nesting(budget, nesting, run) {
            (_, Some(refusal)) => Err(refusal),
            (result, None) => result.and_then(|Limited(value)| decoder.end().map(|()| value)),
        });
    })?;
    outcome.expect("the value has been read")
}
