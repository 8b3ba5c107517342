//! Every codec carries what it says it does, refuses the rest, and keeps the limits.
//!
//! `serde_json::Value` is in the example of `Codec`: linking that crate here would break type
//! inference in the other modules. `ciborium::Value` needs the same of a format.

use std::collections::BTreeMap;
use std::thread;

use ciborium::{Value, cbor};
use sandgate::{Codec, CodecError, Format};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::harness::*;
use crate::probes::*;

pub struct Cbor;

impl Codec for Cbor {
    fn encode<T: Serialize>(value: &T, out: impl std::io::Write) -> Result<(), CodecError> {
        Ok(ciborium::into_writer(value, out)?)
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
        Ok(ciborium::from_reader(bytes)?)
    }
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(untagged)]
enum Untagged {
    Number(u32),
    Text(String),
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Default)]
struct Flattened {
    id: u32,
    #[serde(flatten)]
    rest: BTreeMap<String, u32>,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Default)]
struct Skipping {
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<u8>,
    second: u8,
}

/// `n` levels are `n` ones and a zero in fast and bincode.
#[derive(Serialize, Deserialize, Debug)]
struct Chain(Option<Box<Chain>>);

/// `n` levels are `n` times `0x81` and one `0x80` in CBOR.
#[derive(Serialize, Deserialize, Debug)]
#[serde(transparent)]
struct Nest(Vec<Nest>);

/// A value as any codec but fast sends it.
fn framed(bytes: &[u8]) -> Vec<u8> {
    counted(bytes.len(), bytes)
}

fn repeated(byte: u8, count: usize, last: u8) -> Vec<u8> {
    [vec![byte; count], vec![last]].concat()
}

/// `reply` makes the guest send that many levels.
#[track_caller]
fn assert_depth_is_bounded(reply: fn(usize) -> Result<(), Fault>) {
    let on_small_stack = |depth| {
        let thread = thread::Builder::new().stack_size(256 << 10).spawn(move || reply(depth));
        thread.unwrap().join().unwrap()
    };
    assert_eq!(kind_of(on_small_stack(100_000)), FaultKind::TooLarge);
    on_small_stack(20).unwrap();
}

#[track_caller]
fn assert_needs_another_codec(sandbox: &'static Sandbox) {
    let rest = BTreeMap::from([("a".into(), 1)]);
    for (feature, result) in [
        ("untagged", sandbox.call(drop, Untagged::Number(1))),
        ("untagged", sandbox.call(|()| Untagged::Number(1), ()).map(drop)),
        ("flatten", sandbox.call(drop, Flattened { id: 1, rest })),
        ("flatten", sandbox.call(|()| Flattened::default(), ()).map(drop)),
        ("serde_json::Value", sandbox.call(drop, cbor!([1]).unwrap())),
        ("serde_json::Value", sandbox.call(|()| cbor!({"a" => 1}).unwrap(), ()).map(drop)),
        ("skip_serializing_if", sandbox.call(drop, Skipping::default())),
    ] {
        let fault = result.expect_err(feature);
        assert_eq!(fault.kind(), FaultKind::Encode, "{fault}");
        assert_mentions(&fault, feature);
        assert_mentions(&fault, "self-describing");
    }
}

/// Whether the sandbox reads a reply as bincode, in which a small `u64` takes one byte.
#[cfg(feature = "bincode")]
fn speaks_bincode(sandbox: &'static Sandbox) -> bool {
    let answer = sandbox.call(forge::<u64>, framed(&[7]));
    sandbox.reset();
    answer.is_ok_and(|number| number == 7)
}

both_backends!(
    #[test]
    fn fast_names_what_it_cannot_carry_and_the_remedy() {
        sandboxes!(SB.codec(Format::Fast));
        assert_needs_another_codec(&SB);
    }

    #[test]
    fn fast_bounds_the_depth() {
        sandboxes!(SB.codec(Format::Fast));
        assert_depth_is_bounded(|depth| SB.call(forge::<Chain>, repeated(1, depth, 0)).map(drop));
    }

    #[test]
    fn a_users_codec_carries_what_needs_self_description() {
        #[sandboxed(in = SB, codec = Cbor)]
        fn gather(untagged: &[Untagged], flat: &mut Flattened, value: Value) -> (Value, Untagged) {
            flat.rest.insert("count".into(), untagged.len() as u32);
            (Value::Array(vec![value, sandgate::in_guest().into()]), untagged[1].clone())
        }
        sandboxes!(SB);
        let untagged = [Untagged::Number(1), Untagged::Text("two".into())];
        let mut flat = Flattened::default();
        let (value, second) = gather(&untagged, &mut flat, cbor!([1.5, null]).unwrap());
        assert_eq!(value, cbor!([[1.5, null], true]).unwrap());
        assert_eq!((&second, flat.rest["count"]), (&untagged[1], 2));
    }

    #[test]
    fn a_users_codec_keeps_the_limits() {
        #[sandboxed(in = SB, codec = Cbor)]
        fn nest(cbor: &[u8]) -> Result<Nest, Fault> {
            // A map of one entry, whose key is "Ok".
            forge(framed(&[b"\xa1\x62Ok", cbor].concat()))
        }
        #[sandboxed(in = SB, codec = Cbor)]
        fn nones(count: usize) -> Result<Vec<Option<[u64; 32]>>, Fault> {
            Ok(vec![None; count])
        }
        sandboxes!(SB.max_message(1 << 20));
        assert_eq!(kind_of(nones(10_000).map(drop)), FaultKind::TooLarge);
        assert_eq!(kind_of(nest(&[0xff])), FaultKind::BadReply);
        assert_depth_is_bounded(|depth| nest(&repeated(0x81, depth, 0x80)).map(drop));
    }

    #[test]
    fn an_unknown_codec_is_unavailable() {
        alone!("SANDGATE_CODEC" = "json");
        sandboxes!(SB);
        let fault = SB.warm_up().unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Unavailable);
        assert_mentions(fault, "fast, bincode or cbor");
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn bincode_is_chosen_by_setting_or_by_variable() {
        needs_backend!();
        let Some(expected) = child_case() else {
            let bincode = ["bincode", "BINCODE", " Bincode\n"].map(|value| (value, "true"));
            let fast = ["fast", "\tFAST ", "", " "].map(|value| (value, "false"));
            for (value, expected) in bincode.into_iter().chain(fast) {
                Child::this_test()
                    .env("SANDGATE_CODEC", value)
                    .case(expected)
                    .run()
                    .assert_passed();
            }
            return;
        };
        sandboxes!(OPEN, FAST.codec(Format::Fast), BINCODE.codec(Format::Bincode));
        assert_eq!(speaks_bincode(&OPEN).to_string(), expected);
        assert!(speaks_bincode(&BINCODE) && !speaks_bincode(&FAST));
        assert_works(&OPEN);
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn bincode_carries_every_form_of_argument() {
        use std::os::unix::ffi::OsStrExt;
        use std::path::PathBuf;
        #[sandboxed(in = SB)]
        fn mix(names: &[String], rows: &mut Vec<Vec<u8>>, path: PathBuf) -> PathBuf {
            rows.extend(names.iter().map(|name| name.repeat(1 << 16).into_bytes()));
            path
        }
        sandboxes!(SB.codec(Format::Bincode));
        let (mut rows, path) = (vec![vec![1]], PathBuf::from(std::ffi::OsStr::from_bytes(b"\xff")));
        assert_eq!(mix(&["a".into()], &mut rows, path.clone()), path);
        assert!(rows == [vec![1], vec![b'a'; 1 << 16]]);
        // Inside another value a path is text, and one that is not is refused.
        assert_eq!(kind_of(SB.call(drop, vec![path])), FaultKind::Encode);
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn bincode_names_what_it_cannot_carry_and_the_remedy() {
        sandboxes!(SB.codec(Format::Bincode));
        assert_needs_another_codec(&SB);
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn bincode_bounds_the_depth() {
        sandboxes!(SB.codec(Format::Bincode));
        assert_depth_is_bounded(|depth| {
            SB.call(forge::<Chain>, framed(&repeated(1, depth, 0))).map(drop)
        });
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn a_forged_bincode_length_is_refused_without_being_allocated() {
        alone!();
        sandboxes!(SB.codec(Format::Bincode));
        /// 253 announces a 64-bit length.
        fn claim<T>((len, padding): (u64, usize)) -> T {
            forge(framed(&[&[253], &len.to_le_bytes()[..], &vec![0; padding]].concat()))
        }
        assert_eq!(kind_of(SB.call(forge::<bool>, framed(&[2]))), FaultKind::BadReply);
        assert_works(&SB);
        let before = peak_address_space();
        for forged in [(u64::MAX, 0), (1 << 40, 0), (900 << 20, 0), (900 << 20, 1 << 20)] {
            assert_eq!(kind_of(SB.call(claim::<String>, forged)), FaultKind::BadReply);
            assert_eq!(kind_of(SB.call(claim::<std::ffi::CString>, forged)), FaultKind::BadReply);
            assert_eq!(kind_of(SB.call(claim::<Vec<u64>>, forged)), FaultKind::TooLarge);
        }
        assert!(peak_address_space() - before < 128 << 20);
    }

    #[test]
    #[cfg(feature = "abomonation")]
    fn abomonation_works_with_debug_assertions_too() {
        #[sandboxed(in = SB, unsafe(codec = sandgate::Abomonation))]
        fn describe(odd: u8, numbers: Vec<u64>, log: &mut Vec<String>) -> (Vec<u64>, String) {
            log.push(format!("{odd}"));
            (numbers.iter().map(|number| number + 1).collect(), "odd".into())
        }
        sandboxes!(SB);
        let mut log = vec!["a".to_owned()];
        assert_eq!(describe(1, vec![1, 2], &mut log), (vec![2, 3], "odd".into()));
        assert_eq!(log, ["a", "1"]);

        #[sandboxed(in = SB, unsafe(codec = sandgate::Abomonation))]
        fn nothing((): ()) {}
        nothing(());
    }

    #[test]
    #[cfg(all(feature = "abomonation", debug_assertions))]
    fn a_reply_that_abomonation_would_misalign_ends_the_guest_and_not_the_host() {
        #[sandboxed(in = SB, unsafe(codec = sandgate::Abomonation))]
        fn pair(text: &str) -> Result<(String, Vec<u32>), Fault> {
            Ok((text.into(), vec![7]))
        }
        sandboxes!(SB);
        assert_mentions(pair("odd").unwrap_err(), "aligned");
        assert_eq!(pair("even").unwrap(), ("even".into(), vec![7]));
    }
);

#[test]
#[cfg(feature = "abomonation")]
fn hostile_code_refuses_abomonation() {
    const BACKEND: Backend = Backend::Process;
    #[sandboxed(in = SB, unsafe(codec = sandgate::Abomonation))]
    fn one() -> Result<u8, Fault> {
        Ok(1)
    }
    sandboxes!(SB.threat(sandgate::Threat::HostileCode));
    let fault = one().unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Unavailable);
    assert_mentions(fault, "validates nothing");
}
