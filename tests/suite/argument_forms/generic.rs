//! Generic arguments whose type stays on the host.

use std::io::Cursor;
use std::rc::Rc;

use super::prelude::*;
use crate::harness::*;

/// It has none of serde's traits.
struct Local(Rc<str>);

impl AsRef<str> for Local {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<Local> for String {
    fn from(local: Local) -> Self {
        local.0.to_uppercase()
    }
}

both_backends!(
    static SB: Sandbox = Sandbox::named("generic").backend(BACKEND);

    twins! { (in = super::SB)
        pub fn views(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>, text: &impl AsRef<str>, os: Option<impl AsRef<OsStr>>) -> String {
            // These are inferred only if the bound is all that is known.
            let (path, bytes) = (path.as_ref(), bytes.as_ref());
            format!("{:?} {} {} {:?}", path.parent(), bytes.len(), text.as_ref(), os.map(|os| os.as_ref().len()))
        }

        pub fn named<P: AsRef<Path> + Debug, T>(from: P, to: P, text: &T) -> (Vec<PathBuf>, usize)
        where
            T: AsRef<str> + ?Sized,
        {
            ([from, to].iter().map(|path| path.as_ref().join("x")).collect(), text.as_ref().len())
        }

        pub fn joined<S: AsRef<str>>(words: &[S], more: Vec<impl AsRef<Path>>) -> String {
            let words: Vec<_> = words.iter().map(|word| word.as_ref()).collect();
            format!("{} {:?}", words.join("-"), more.last().map(|path| path.as_ref()))
        }

        pub fn converted<'a, N: Into<u64> + Clone>(
            name: impl Into<String>, number: N, note: impl Into<Option<&'a str>>,
            path: Option<impl Into<PathBuf>>, label: impl ToString,
        ) -> String {
            let (name, twice) = (name.into(), number.clone().into() + number.into());
            format!("{} {twice} {:?} {:?} {}", name.trim(), note.into(), path.map(|it| it.into()), label.to_string())
        }

        pub fn tail<R: Read + Seek>(mut from: R, to: &mut impl Write, log: Option<impl Write>) -> u64 {
            from.seek(io::SeekFrom::End(-3)).unwrap();
            log.into_iter().for_each(|mut log| log.write_all(b"log").unwrap());
            io::copy(&mut from.by_ref().take(2), to).unwrap()
        }
    }

    #[test]
    fn a_body_sees_what_it_would_outside() {
        in_turn!(SB);
        assert_same!(
            views("/a/b", "text", &Local("local".into()), None::<&str>),
            views(not_utf8().join("c"), vec![0; 5000], &"", Some(not_utf8())),
            named("a", "b", "unsized"),
            named(PathBuf::new(), not_utf8().into(), &Local("sized".into())),
            joined(&["a", "b"], vec![not_utf8()]),
            joined(&[Local("c".into())], Vec::<String>::new()),
            converted(" a ", 2u8, "note", Some("p"), 1.5),
            converted(Local("b".into()), u32::MAX, None, None::<PathBuf>, 'c'),
        );
    }

    #[test]
    fn a_generic_stream_is_the_callers_own() {
        in_turn!(SB);
        let (mut inside, mut outside) = <[(Vec<u8>, Vec<u8>); 2]>::default().into();
        assert_eq!(boxed::tail(Cursor::new("abcdef"), &mut inside.0, Some(&mut inside.1)), 2);
        assert_eq!(plain::tail(Cursor::new("abcdef"), &mut outside.0, Some(&mut outside.1)), 2);
        assert_eq!(inside, outside);
        assert_same!(tail(Cursor::new("abc"), &mut io::sink(), None::<Vec<u8>>));
    }

    #[test]
    fn a_parameter_with_serdes_traits_crosses_as_itself() {
        in_turn!(SB);
        #[sandboxed(in = SB)]
        fn size<T>(value: T) -> usize
        where
            T: AsRef<[u8]> + serde::Serialize + serde::de::DeserializeOwned,
        {
            size_of_val::<T>(&value)
        }
        assert_eq!(size([1u8; 3]), 3);
    }

    #[test]
    fn a_trait_of_the_users_own_may_have_a_standard_name() {
        in_turn!(SB);
        mod own {
            pub trait Hash: serde::Serialize + serde::de::DeserializeOwned {}
            pub trait Write: Hash {}
            impl Hash for u16 {}
            impl Write for u16 {}
        }
        use own::Hash;

        #[sandboxed(in = SB)]
        fn sizes<H: Hash, W: own::Write>(_: H, _: W) -> usize {
            size_of::<H>() + size_of::<W>()
        }
        assert_eq!(sizes(1, 2), 4);
    }
);
