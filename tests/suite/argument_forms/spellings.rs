//! Rarer ways to write the same forms. Each must compile without a warning, and run.

use super::prelude::*;
use crate::harness::*;

both_backends!(
    static SB: Sandbox = Sandbox::named("spellings").backend(BACKEND);

    twins! { (in = super::SB)
        pub fn views<'a, P: AsRef<Path> + 'a>(
            path: P, text: &(impl AsRef<str> + ?Sized), pair: [impl AsRef<[u8]>; 2],
            lent: Option<&impl AsRef<str>>, (_, last): (u8, impl AsRef<CStr> + Copy + Send),
        ) -> String {
            let lent = lent.map(|it| it.as_ref());
            format!("{:?} {} {:?} {lent:?} {:?}", path.as_ref(), text.as_ref(), pair[1].as_ref(), last.as_ref())
        }

        pub fn conversions<'a>(
            lasting: impl Into<Cow<'static, str>>, lent: impl Into<Cow<'a, str>>,
            names: Vec<impl Into<String>>, key: impl Into<[u8; 40]>,
        ) -> Cow<'static, str> {
            let names: String = names.into_iter().map(|name| name.into()).collect();
            format!("{}{}{names}{}", lasting.into(), lent.into(), key.into()[39]).into()
        }

        #[allow(clippy::ptr_arg)]
        pub fn lists(words: &Vec<&str>, mut queries: Vec<Query<'_>>, lent: &[&Query<'_>], one: (&str,)) -> String {
            queries.reverse();
            format!("{words:?} {queries:?} {lent:?} {one:?}")
        }

        pub fn digest<R>(from: &mut R, mut log: impl Write + Send) -> io::Result<[u8; 48]>
        where
            R: Read + ?Sized,
        {
            let mut digest = [0; 48];
            from.read_exact(&mut digest)?;
            std::thread::scope(|scope| scope.spawn(|| log.write_all(b"read")).join().unwrap())?;
            Ok(digest)
        }
    }

    #[test]
    fn a_body_sees_what_it_would_outside() {
        in_turn!(SB);
        assert_same!(
            views("p", "t", ["a", "b"], Some(&"l"), (0, c"c")),
            conversions("a", String::from("b"), vec!['c', 'd'], [5; 40]),
            lists(&vec!["w"], vec![query("a"), query("b")], &[&query("c")], ("one",)),
        );
    }

    #[test]
    fn a_long_array_may_be_the_ok_of_an_io_result() {
        in_turn!(SB);
        let (mut from, mut log) = (&[7; 60][..], Vec::new());
        let expected = plain::digest(&mut { from }, io::sink()).unwrap();
        assert_eq!(boxed::digest(&mut from as &mut dyn Read, &mut log).unwrap(), expected);
        assert_eq!((from.len(), &*log), (12, &b"read"[..]));
        let error = boxed::digest(&mut from, &mut log).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn a_macro_may_supply_the_types() {
        macro_rules! show {
            ($($name:ident: $type:ty),*) => {
                #[sandboxed(in = SB)]
                fn show($($name: $type),*) -> String {
                    format!("{:?}", ($($name,)*))
                }
            };
        }
        show!(text: Option<&str>, words: &[&str], key: &[u8; 33], pair: (u8, Query<'_>));
        in_turn!(SB);
        let arguments = (Some("t"), &["w"][..], &[1; 33], (2, query("q")));
        let expected = format!("{arguments:?}");
        assert_eq!(show(arguments.0, arguments.1, arguments.2, arguments.3), expected);
    }
);
