//! Types whose `Deserialize` borrows.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sandgate::{Callback, Format};
use serde::{Deserialize, Serialize};

use super::prelude::*;
use crate::codecs::Cbor;
use crate::harness::*;

fn show(
    query: Query<'_>,
    lent: &Query<'_>,
    many: &[Query<'_>],
    maybe: Option<&Query<'_>>,
) -> String {
    format!("{query:?} {lent:?} {many:?} {maybe:?}")
}

both_backends!(
    static SB: Sandbox = Sandbox::named("borrowing").backend(BACKEND);

    twins! { (in = super::SB)
        pub fn pairs(rows: &[(&str, &[u8])], map: BTreeMap<&str, Vec<&str>>, lent: &Option<&Path>) -> String {
            format!("{rows:?} {map:?} {lent:?}")
        }

        pub fn first_word<'a>(query: &Query<'a>, other: Query<'a>) -> Option<String> {
            query.text.max(other.text).split(' ').next().map(str::to_owned)
        }
    }

    #[test]
    fn a_body_sees_what_it_would_outside() {
        in_turn!(SB);
        assert_same!(
            pairs(&[], BTreeMap::new(), &None),
            pairs(&[("a", b"1"), ("", b"")], [("k", vec!["v", "w"])].into(), &Some(not_utf8())),
            first_word(&query("a b"), query("c d")),
        );
    }

    #[test]
    fn every_codec_lends() {
        #[sandboxed(in = sandbox)]
        fn configured(sandbox: &Sandbox, a: Query<'_>, b: &Query<'_>, c: &[Query<'_>], d: Option<&Query<'_>>) -> String {
            show(a, b, c, d)
        }
        #[sandboxed(in = sandbox, codec = Cbor)]
        fn custom(sandbox: &Sandbox, a: Query<'_>, b: &Query<'_>, c: &[Query<'_>], d: Option<&Query<'_>>) -> String {
            show(a, b, c, d)
        }
        const fn with(format: Format) -> Sandbox {
            Sandbox::named("codec").backend(BACKEND).codec(format)
        }
        static FAST: Sandbox = with(Format::Fast);
        #[cfg(feature = "bincode")]
        static BINCODE: Sandbox = with(Format::Bincode);
        #[cfg(feature = "cbor")]
        static CBOR: Sandbox = with(Format::Cbor);
        static CODECS: &[&Sandbox] = &[&FAST, #[cfg(feature = "bincode")] &BINCODE, #[cfg(feature = "cbor")] &CBOR];
        let long = "long ".repeat(5000);
        let (a, b, c) = (query("é"), query(&long), [Query::default(), query("c")]);
        let expected = show(a.clone(), &b, &c, Some(&a));
        for &sandbox in CODECS {
            lease!(*sandbox);
            assert_eq!(configured(sandbox, a.clone(), &b, &c, Some(&a)), expected);
            assert_eq!(custom(sandbox, a.clone(), &b, &c, Some(&a)), expected);
        }
    }

    #[cfg(feature = "cbor")]
    #[test]
    fn what_serde_puts_aside_can_borrow_too() {
        #[derive(Debug, Deserialize, Serialize)]
        #[serde(untagged)]
        enum Key<'a> {
            Number(u32),
            Name(&'a str),
        }
        #[derive(Debug, Deserialize, Serialize)]
        struct Record<'a> {
            key: Key<'a>,
            title: &'a str,
            #[serde(flatten)]
            rest: BTreeMap<&'a str, &'a str>,
        }
        sandboxes!(CBOR.codec(Format::Cbor));
        #[sandboxed(in = CBOR)]
        fn show(record: &Record<'_>) -> String {
            format!("{record:?}")
        }
        let record = Record { key: Key::Name("n"), title: "t", rest: [("k", "v")].into() };
        assert_eq!(show(&record), format!("{record:?}"));
    }

    #[test]
    fn a_destructor_can_read_what_its_value_borrows_after_the_reply_is_written() {
        static WAS_INTACT: AtomicBool = AtomicBool::new(false);
        #[derive(Deserialize, Serialize)]
        struct Checked<'a>(&'a str);
        impl Drop for Checked<'_> {
            fn drop(&mut self) {
                let _reuse = std::hint::black_box(vec![b'x'; self.0.len()]);
                WAS_INTACT.store(self.0 == "intact", Relaxed);
            }
        }
        #[sandboxed(in = SB)]
        fn overwrite(_checked: &Checked<'_>) -> String {
            "x".repeat(100)
        }
        in_turn!(SB);
        overwrite(&Checked("intact"));
        assert!(SB.call(|()| WAS_INTACT.load(Relaxed), ()).unwrap());
    }

    #[test]
    fn a_lifetime_need_not_mean_that_a_type_borrows() {
        #[derive(Deserialize, Serialize)]
        struct Owning<'a>(Cow<'a, str>, PathBuf, Vec<u8>);
        type Visit<'a> = Callback<'a, String, usize>;
        type Descriptor<'a> = BorrowedFd<'a>;

        #[sandboxed(in = SB)]
        fn echo<'a>(value: Owning<'a>, visit: Visit<'_>, file: Descriptor<'_>) -> Owning<'a> {
            assert_eq!(visit.call(value.0.to_string()), 4);
            file.try_clone_to_owned().unwrap();
            value
        }
        in_turn!(SB);
        let (value, file) = (Owning("text".into(), not_utf8().into(), vec![3; 1 << 17]), std::fs::File::open("/dev/null").unwrap());
        let back = echo(value, Callback::new(&mut |text| text.len()), file.as_fd());
        assert_eq!((&*back.0, &*back.1, back.2), ("text", not_utf8(), vec![3; 1 << 17]));
    }
);
