//! The same forms in modules, `extern` blocks, proxies and `async fn`s.

use std::ffi::{c_char, c_int};

use super::prelude::*;
use crate::harness::*;

both_backends!(
    static SB: Sandbox = Sandbox::named("interfaces").backend(BACKEND);

    #[sandboxed(in = SB)]
    #[deny(deprecated)]
    mod module {
        use super::*;

        pub use hidden::unmarked;

        pub fn marked(path: impl AsRef<Path>, words: Option<&[&str]>) -> (bool, String) {
            (sandgate::in_guest(), format!("{} {words:?}", path.as_ref().display()))
        }

        mod hidden {
            use super::*;

            pub fn unmarked<P: AsRef<Path>>(
                path: P,
                name: impl Into<String>,
                query: Option<&Query<'_>>,
            ) -> [bool; 40] {
                let is_right = path.as_ref().ends_with(name.into()) && query.is_some();
                [sandgate::in_guest() && is_right; 40]
            }
        }
    }

    #[test]
    fn a_module_sandboxes_them() {
        in_turn!(SB);
        assert_eq!(module::marked("a", Some(&["b"])), (true, "a Some([\"b\"])".into()));
        assert_eq!(module::unmarked("a/b", "b", Some(&query("q"))), [true; 40]);
    }

    #[test]
    fn none_is_a_null_pointer_for_c() {
        #[sandboxed(in = SB)]
        unsafe extern "C" {
            fn time(out: Option<&mut i64>) -> i64;
            fn mblen(text: Option<&CStr>, len: usize) -> c_int;
            fn mbstowcs(out: Option<&mut [i32]>, text: &CStr, len: usize) -> usize;
            fn mbtowc(out: Option<&mut i32>, text: Option<&[c_char]>, len: usize) -> c_int;
        }
        in_turn!(SB);
        let (mut now, mut wide, mut one) = (0, [0; 2], 0);
        // SAFETY: each takes null there, and no length exceeds its buffer.
        unsafe {
            assert_eq!(time(Some(&mut now)), now);
            assert!(time(None) >= now);
            assert_eq!((mblen(Some(c"a"), 1), mblen(None, 1)), (1, 0));
            assert_eq!((mbstowcs(None, c"abc", 0), mbstowcs(Some(&mut wide), c"abc", 2)), (3, 2));
            assert_eq!((mbtowc(Some(&mut one), Some(&[65]), 1), mbtowc(None, None, 1)), (1, 0));
        }
        assert_eq!((wide, one), ([97, 98], 65));
    }

    #[test]
    fn a_proxys_methods_take_them() {
        struct Log(String);

        #[sandboxed(in = SB)]
        impl Log {
            fn open<P: AsRef<Path>>(path: P, other: P) -> Self {
                Self(path.as_ref().join(other).display().to_string())
            }

            fn add(&mut self, row: (i64, &str), query: &Query<'_>, end: impl Into<char>) -> String {
                self.0 += &format!(" {row:?} {}{}", query.text, end.into());
                self.0.clone()
            }
        }
        in_turn!(SB);
        let expected = Log::open("a", "b").add((1, "r"), &query("q"), b'!');
        assert_eq!(LogProxy::open("a", "b").add((1, "r"), &query("q"), b'!'), expected);
    }

    #[cfg(feature = "async")]
    #[test]
    fn an_async_function_takes_them_and_its_future_is_send() {
        use sandgate::Handle;

        #[sandboxed(in = SB)]
        async fn describe(
            path: impl AsRef<Path>,
            (words, query): (&[&str], Option<Query<'_>>),
            handle: Option<&Handle<u8>>,
            out: Option<&mut [u8; 40]>,
        ) -> (String, [u8; 33], Vec<Handle<u8>>) {
            out.into_iter().for_each(|out| out.fill(1));
            let text = format!("{:?} {words:?} {:?}", path.as_ref(), query.map(|it| it.text));
            (text, [handle.map_or(0, |it| it.with(|it| *it)); 33], vec![Handle::new(4)])
        }
        in_turn!(SB);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let task = runtime.spawn(async {
            let (text, mut out) = (String::from("q"), [0; 40]);
            let first = describe("p", (&["w"], Some(query(&text))), None, Some(&mut out)).await;
            assert_eq!((&*first.0, first.1, out), (r#""p" ["w"] Some("q")"#, [0; 33], [1; 40]));
            describe(&text, (&[], None), first.2.first(), None).await.1
        });
        assert_eq!(runtime.block_on(task).unwrap(), [4; 33]);
    }
);
