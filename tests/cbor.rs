//! `Format::Cbor` in real calls. serde-fast tests the format itself.
//!
//! It is not part of the suite, where linking `serde_json` would break type inference.

#[macro_use]
#[allow(unused, reason = "the suite uses the rest")]
#[path = "suite/harness/mod.rs"]
mod harness;

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use harness::*;
use sandgate::{Callback, Format, Handle, Shared};
use sandgate_core::guest::Guest;
use sandgate_core::protocol::ToHost;
use serde::{Deserialize, Serialize};
use serde_fast::Sink;
use serde_json::{Value, json};

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Default)]
struct Document {
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    shapes: Vec<Shape>,
    patch: Option<Option<()>>,
    #[serde(skip)]
    cache: u8,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(tag = "type")]
enum Shape {
    Point,
    Label { id: Id },
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(untagged)]
enum Id {
    Number(u64),
    Name(String),
}

fn document() -> Document {
    let labels = [Id::Number(7), Id::Name("7".into())].map(|id| Shape::Label { id });
    Document {
        shapes: [&[Shape::Point][..], &labels].concat(),
        patch: Some(None),
        rest: [("more".into(), json!([null, -0.0, {"a": u64::MAX}]))].into(),
        ..Document::default()
    }
}

/// Also returns what the guest saw, since two errors could cancel out.
fn show<T: std::fmt::Debug>(value: T) -> (T, String) {
    let seen = format!("{value:?}");
    (value, seen)
}

/// Replies with `levels` arrays round a zero.
fn forge_nest<T>(levels: u32) -> T {
    let cbor = [&[0x1a], &levels.to_be_bytes()[..], &vec![0x81; levels as usize], &[0]].concat();
    let guest = Guest::current().unwrap();
    let mut writer = guest.mailbox.writer(0);
    writer.word(cbor.len()).and_then(|()| writer.write(&cbor)).unwrap();
    guest.ask(ToHost::Reply { len: writer.payload().len });
    unreachable!("the host went on with a guest that has forged its reply")
}

both_backends!(
    #[test]
    fn it_carries_what_the_default_refuses_and_that_names_it() {
        sandboxes!(SB.codec(Format::Cbor), FAST.codec(Format::Fast));
        assert_eq!(SB.call(show, document()).unwrap(), show(document()));
        let edges = (Some(()), u128::MAX, i128::MIN, f64::NAN, -0.0f32, char::MAX, vec![255u8]);
        let (arrived, seen) = SB.call(show, edges.clone()).unwrap();
        assert_eq!([show(arrived).1, seen], [(); 2].map(|()| format!("{edges:?}")));

        for fault in
            [FAST.call(drop, document()).unwrap_err(), FAST.call(drop, json!(1)).unwrap_err()]
        {
            assert_eq!(fault.kind(), FaultKind::Encode);
            assert_mentions(fault, "`.codec(Format::Cbor)`, with the feature `cbor`");
        }
    }

    #[test]
    fn what_it_cannot_carry_gives_encode() {
        sandboxes!(SB.codec(Format::Cbor));
        let path = PathBuf::from(OsStr::from_bytes(b"\xff"));
        assert_eq!(SB.call(|same| same, path.clone()).unwrap(), path);
        let fault = SB.call(drop, vec![path]).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Encode);
        assert_mentions(fault, "UTF-8");

        #[derive(Serialize, Deserialize, Debug)]
        #[serde(untagged)]
        enum Wide {
            Exact(u128),
            Rounded(f64),
        }
        assert_eq!(kind_of(SB.call(drop, Wide::Exact(1))), FaultKind::Encode);
        assert_eq!(kind_of(SB.call(|()| Wide::Exact(1), ())), FaultKind::Encode);
    }

    #[test]
    fn it_goes_with_every_form_of_argument_and_result() {
        #[sandboxed(in = SB)]
        fn mix(
            document: &mut Document,
            (values, bytes): (Vec<Value>, Vec<u8>),
            file: &File,
            shared: &Shared,
            ask: Callback<'_, Value, Id>,
        ) -> io::Result<(Handle<Value>, Value, File)> {
            document.shapes.push(Shape::Label { id: ask.call(json!({ "len": shared.len() })) });
            document.title = Some(format!("{bytes:?}"));
            Ok((Handle::new(values[0].clone()), values[1].clone(), file.try_clone()?))
        }
        sandboxes!(SB.codec(Format::Cbor));
        let (mut changed, mut expected) = (document(), document());
        let (file, shared) = (File::open("/dev/null").unwrap(), Shared::new(&SB, 9).unwrap());
        let mut ask = |question: Value| Id::Name(question.to_string());
        let data = (vec![json!([1]), json!(null)], vec![1, 200]);
        let (handle, second, file) =
            mix(&mut changed, data, &file, &shared, Callback::new(&mut ask)).unwrap();
        expected.shapes.push(Shape::Label { id: Id::Name(r#"{"len":9}"#.into()) });
        expected.title = Some("[1, 200]".into());
        assert_eq!((changed, second), (expected, json!(null)));
        assert_eq!(io::read_to_string(file).unwrap(), "");
        let both = handle.call(|held, more: Value| json!([held, more]), json!({}));
        assert_eq!(both.unwrap(), json!([[1], {}]));
    }

    #[test]
    fn arguments_may_borrow() {
        #[derive(Serialize, Deserialize, Debug)]
        struct Query<'a> {
            bytes: &'a [u8],
            #[serde(borrow, flatten)]
            terms: BTreeMap<&'a str, Term<'a>>,
        }
        #[derive(Serialize, Deserialize, Debug)]
        #[serde(untagged)]
        enum Term<'a> {
            Word(&'a str),
            Other(Value),
        }
        #[sandboxed(in = SB)]
        fn describe(query: &Query<'_>, limit: Option<&Value>, key: [u8; 40]) -> String {
            format!("{query:?} {limit:?} {key:?}")
        }
        sandboxes!(SB.codec(Format::Cbor));
        let terms = [("a", Term::Word("é")), ("b", Term::Other(json!([1])))].into();
        let (query, limit, key) = (Query { bytes: &[1, 200], terms }, Some(&Value::Null), [9; 40]);
        assert_eq!(describe(&query, limit, key), format!("{query:?} {limit:?} {key:?}"));
    }

    #[test]
    fn errors_keep_their_chains_and_faults() {
        #[derive(Debug)]
        struct Context(io::Error);
        impl std::fmt::Display for Context {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("on page 3")
            }
        }
        impl Error for Context {
            fn source(&self) -> Option<&(dyn Error + 'static)> {
                Some(&self.0)
            }
        }
        #[sandboxed(in = OUTER)]
        fn fail(is_nested: bool) -> Result<Value, Box<dyn Error + Send + Sync>> {
            if is_nested {
                panics()?;
            }
            Err(Context(io::Error::from_raw_os_error(libc::ENOENT)).into())
        }
        #[sandboxed(in = INNER)]
        fn panics() -> Result<(), Fault> {
            panic!("inside")
        }
        sandboxes!(INNER, OUTER.codec(Format::Cbor).allow_calls(&[&INNER]));
        let error = fail(false).unwrap_err();
        let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!((&*error.to_string(), source.raw_os_error()), ("on page 3", Some(libc::ENOENT)));
        let fault = fail(true).unwrap_err().downcast::<Fault>().unwrap();
        assert_eq!(fault.kind(), FaultKind::Panic);
        assert_mentions(fault, "inside");
    }

    #[test]
    fn setups_snapshots_and_spares_use_it() {
        static KEPT: [OnceLock<Value>; 2] = [const { OnceLock::new() }; 2];
        sandboxes!(SB.codec(Format::Cbor).spares(1));
        let keep = |value| KEPT[0].set(value).map(|()| document());
        assert_eq!(SB.snapshot(keep, json!([1])).unwrap(), Ok(document()));
        assert_eq!(SB.snapshot(Err::<(), _>, document()).unwrap(), Err(document()));
        SB.setup(|value| KEPT[1].set(value).unwrap(), json!({})).unwrap();
        for _ in 0..2 {
            assert_eq!(
                SB.call(|()| json!([KEPT[0].get(), KEPT[1].get()]), ()).unwrap(),
                json!([[1], {}])
            );
            crash(&SB);
        }
    }

    #[test]
    fn the_variable_chooses_it_also_for_nested_calls() {
        alone!("SANDGATE_CODEC" = "cbor");
        #[sandboxed(in = INNER)]
        fn wrap(value: Value) -> Value {
            json!([value])
        }
        sandboxes!(INNER, OUTER.allow_calls(&[&INNER]), FAST.codec(Format::Fast));
        assert_eq!(OUTER.call(wrap, json!(null)).unwrap(), json!([null]));
        assert_mentions(OUTER.report(), "codec: cbor");
        assert_eq!(kind_of(FAST.call(drop, json!(null))), FaultKind::Encode);
    }

    #[test]
    fn a_deep_buffered_value_may_have_a_large_type() {
        #[derive(Serialize, Deserialize)]
        #[serde(tag = "type")]
        #[expect(clippy::large_enum_variant)]
        enum Heavy {
            End,
            Link { payload: Option<[[[u64; 32]; 32]; 2]>, next: Box<Heavy> },
        }
        sandboxes!(SB.codec(Format::Cbor).memory_limit(256 << 20));
        let link = |next, _| Box::new(Heavy::Link { payload: None, next });
        let echo = SB.call(|same| same, (0..120).fold(Box::new(Heavy::End), link)).unwrap();
        let links = std::iter::successors(Some(&echo), |heavy| match &***heavy {
            Heavy::Link { next, .. } => Some(next),
            Heavy::End => None,
        });
        assert_eq!(links.count(), 121);
    }

    #[test]
    fn it_keeps_the_limits() {
        #[derive(Serialize, Deserialize, Debug)]
        #[serde(untagged)]
        enum Twice {
            One(Vec<Twice>),
            Other(Vec<Twice>),
        }
        sandboxes!(SB.codec(Format::Cbor).max_message(1 << 20).max_depth(300));
        let nest = |levels: usize| (0..levels).fold(json!(0), |inner, _| Value::Array(vec![inner]));
        assert_eq!(SB.call(|same| same, nest(300)).unwrap(), nest(300));
        for (result, words) in [
            (SB.call(drop, nest(301)), "max_depth"),
            (SB.call(forge_nest::<Value>, 100_000).map(drop), "max_depth"),
            (SB.call(drop, json!("a".repeat(2 << 20))), "max_message"),
            (SB.call(|()| json!(vec![0; 100_000]), ()).map(drop), "size limit"),
            (SB.call(forge_nest::<Twice>, 100).map(drop), "takes too long"),
        ] {
            let fault = result.expect_err(words);
            assert_eq!(fault.kind(), FaultKind::TooLarge, "{fault}");
            assert_mentions(fault, words);
        }
        assert_works(&SB);
    }
);
