//! Under every codec, a value with any of serde's attributes arrives as it was sent, or the call
//! fails and names the cause. Only a field that the type asks to skip may come back as its default.

mod samples;

use std::cell::Cell;
use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sandgate::Format;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codecs::Cbor;
use crate::harness::*;

/// What a value is made from. Zero is the default, and what `skip_serializing_if` skips.
type Seed = [u8; 3];

trait Sample: Serialize + DeserializeOwned + Debug + PartialEq + 'static {
    fn of(seed: Seed) -> Self;
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Needs {
    /// Every codec must carry it.
    Nothing,
    /// A codec that writes names must carry it. Another may refuse.
    Names,
    /// Any codec may refuse.
    Luck,
}

/// A way to the guest and back. It also returns what the guest saw, since two errors could cancel out.
trait Route {
    const CARRIES: Needs;
    /// How the format itself words a cause.
    const OWN_WORDS: &[&str] = &[];
    fn echo<T: Sample>(&self, value: T) -> Result<(T, String), Fault>;
}

fn show<T: Debug>(value: T) -> (T, String) {
    let seen = format!("{value:?}");
    (value, seen)
}

impl Route for &'static Sandbox {
    const CARRIES: Needs = Needs::Nothing;
    fn echo<T: Sample>(&self, value: T) -> Result<(T, String), Fault> {
        self.call(show, value)
    }
}

/// `kept` masks the parts of the seed that the type does not skip. Returns what went wrong.
fn check<T: Sample, R: Route>(route: &R, needs: Needs, kept: Seed) -> Option<String> {
    let failure = for_many_seeds(&|seed| {
        let expected = T::of([0, 1, 2].map(|at| seed[at] * kept[at]));
        match route.echo(T::of(seed)) {
            Ok(arrived) => prop_assert_eq!(arrived, show(expected)),
            Err(fault) => {
                let text = fault.to_string();
                prop_assert!(needs > R::CARRIES && names_a_cause(&text, R::OWN_WORDS), "{text}");
            }
        }
        Ok(())
    });
    failure.map(|error| format!("{}: {error}", std::any::type_name::<T>()))
}

/// Not generic, or the runner would be compiled again for every type and codec.
fn for_many_seeds(property: &dyn Fn(Seed) -> Result<(), TestCaseError>) -> Option<String> {
    let config = Config {
        cases: scaled(12).max(4) as u32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let part = || prop_oneof![1 => Just(0u8), 3 => 1u8..];
    let outcome = TestRunner::new(config).run(&[part(), part(), part()], property);
    outcome.err().map(|error| error.to_string())
}

fn names_a_cause(text: &str, own_words: &[&str]) -> bool {
    let causes = ["skip", "flatten", "tagged", "cannot be serialized"];
    causes.iter().chain(own_words).any(|cause| text.contains(cause))
}

fn assert_nothing_changes(route: impl Route) {
    let failures = samples::failures(&route);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A user's codec that writes no names, and does not say so.
#[cfg(feature = "bincode")]
struct Positional;

#[cfg(feature = "bincode")]
impl sandgate::Codec for Positional {
    fn encode<T: Serialize>(
        value: &T,
        mut out: impl std::io::Write,
    ) -> Result<(), sandgate::CodecError> {
        bincode::serde::encode_into_std_write(value, &mut out, bincode::config::legacy())?;
        Ok(())
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, sandgate::CodecError> {
        Ok(bincode::serde::decode_from_slice(
            bytes,
            bincode::config::legacy().with_limit::<4096>(),
        )?
        .0)
    }
}

#[cfg(feature = "cbor")]
struct BuiltInCbor(&'static Sandbox);

#[cfg(feature = "cbor")]
impl Route for BuiltInCbor {
    const CARRIES: Needs = Needs::Names;
    const OWN_WORDS: &[&str] = &["missing field", "unknown variant", "expected newtype variant"];
    fn echo<T: Sample>(&self, value: T) -> Result<(T, String), Fault> {
        self.0.echo(value)
    }
}

thread_local!(static CHOSEN: Cell<Option<&'static Sandbox>> = const { Cell::new(None) });

/// Declares a route with a codec. Its sandbox is chosen at run time, so both backends share its code.
macro_rules! through {
    ($name:ident, $codec:ty, $carries:ident, $words:expr) => {
        struct $name(&'static Sandbox);
        impl Route for $name {
            const CARRIES: Needs = Needs::$carries;
            const OWN_WORDS: &[&str] = &$words;
            fn echo<T: Sample>(&self, value: T) -> Result<(T, String), Fault> {
                #[sandboxed(in = *CHOSEN.get().unwrap(), codec = $codec)]
                fn echo<T: Sample>(value: T) -> Result<(T, String), Fault> {
                    Ok(show(value))
                }
                CHOSEN.set(Some(self.0));
                echo(value)
            }
        }
    };
}

through!(ThroughCbor, Cbor, Names, ["missing field", "invalid length", "unknown variant"]);
#[cfg(feature = "bincode")]
through!(ThroughPositional, Positional, Nothing, ["NotSupported", "MustHaveLength"]);

both_backends!(
    #[test]
    fn fast_changes_nothing() {
        sandboxes!(SB.codec(Format::Fast));
        assert_nothing_changes(&SB);
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn bincode_changes_nothing() {
        sandboxes!(SB.codec(Format::Bincode));
        assert_nothing_changes(&SB);
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn bincode_carries_names_that_differ_only_in_style() {
        #[derive(Serialize, serde::Deserialize, Debug, PartialEq)]
        #[serde(rename_all(serialize = "snake_case"), rename_all_fields(serialize = "camelCase"))]
        enum Styled {
            FirstOne,
            SecondOne { some_field: u8 },
        }
        sandboxes!(SB.codec(Format::Bincode));
        let sent = || [Styled::FirstOne, Styled::SecondOne { some_field: 1 }];
        assert_eq!(SB.call(|same| same, sent()).unwrap(), sent());
    }

    #[test]
    #[cfg(feature = "cbor")]
    fn cbor_changes_nothing() {
        sandboxes!(SB.codec(Format::Cbor));
        let failures = samples::failures(&BuiltInCbor(&SB));
        // It refuses these, because a value would be lost or moved in other types that look the same.
        let is_in_doubt = |failure: &&String| {
            let refused = ["named::not_read::", "named::crossed", "unnamed::last_not_written::"];
            refused.iter().any(|sample| failure.contains(sample)) && failure.contains("skip")
        };
        let (in_doubt, others): (Vec<_>, Vec<_>) = failures.iter().partition(is_in_doubt);
        // The emulated suite has only the samples of enums.
        let expected = if cfg!(emulated) { 0 } else { 8 };
        assert!(others.is_empty() && in_doubt.len() == expected, "{failures:#?}");
    }

    #[test]
    fn a_users_self_describing_codec_changes_nothing() {
        sandboxes!(SB);
        assert_nothing_changes(ThroughCbor(&SB));
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn a_users_positional_codec_changes_nothing() {
        sandboxes!(SB);
        assert_nothing_changes(ThroughPositional(&SB));
    }
);
