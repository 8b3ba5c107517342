//! References inside an `Option`, a tuple or a sequence.

use super::prelude::*;
use crate::harness::*;

both_backends!(
    static SB: Sandbox = Sandbox::named("references").backend(BACKEND);

    twins! { (in = super::SB)
        pub fn optional(
            text: Option<&str>, numbers: Option<&[u32]>, point: Option<&Point>,
            path: Option<&Path>, name: Option<&CStr>, twice: Option<Option<&[String]>>,
        ) -> String {
            format!("{text:?} {numbers:?} {point:?} {path:?} {name:?} {twice:?}")
        }

        #[allow(clippy::type_complexity)]
        pub fn tuples((id, name): (i64, &str), deep: Option<(&[u8], (String, Option<&str>))>) -> String {
            format!("{id} {name} {deep:?}")
        }

        pub fn lists(words: &[&str], chunks: &[&[u8]], owned: Vec<&str>, pair: [&CStr; 2]) -> String {
            format!("{words:?} {chunks:?} {owned:?} {pair:?}")
        }

        pub fn more_lists(points: Option<&[&Point]>, paths: &[&Path; 1]) -> String {
            format!("{points:?} {paths:?}")
        }

        pub fn longest<'a>(first: Option<&'a str>, second: &'a str) -> String {
            first.filter(|first| first.len() > second.len()).unwrap_or(second).to_owned()
        }

        pub fn cows(text: Cow<'_, str>, bytes: Option<Cow<'_, [u8]>>) -> Cow<'static, str> {
            bytes.map_or(Cow::Borrowed("none"), |bytes| format!("{text} {bytes:?}").into())
        }

        pub fn fill(first: Option<&mut [u8]>, (point, last): (Option<&mut Point>, &mut [u16]), fails: bool) {
            first.into_iter().for_each(|bytes| bytes.fill(7));
            point.into_iter().for_each(|point| point.x += 1);
            last.reverse();
            assert!(!fails);
        }
    }

    #[test]
    fn a_body_sees_what_it_would_outside() {
        in_turn!(SB);
        let (point, strings) = (Point { x: 1, y: -2 }, ["s".to_owned()]);
        assert_same!(
            optional(None, None, None, None, None, None),
            optional(Some(""), Some(&[]), None, Some(not_utf8()), None, Some(None)),
            optional(Some("é"), Some(&[1, 2]), Some(&point), None, Some(c"c"), Some(Some(&strings))),
            tuples((-1, "one"), None),
            tuples((2, ""), Some((b"ab", ("owned".into(), Some("lent"))))),
            lists(&[], &[], vec![], [c"", c""]),
            lists(&["a", "", "bc"], &[b"x", &[9; 2000]], vec!["v"], [c"1", c"2"]),
            more_lists(None, &[not_utf8()]),
            more_lists(Some(&[&point, &point]), &[Path::new("")]),
            longest(Some("three"), "two"),
            cows("lent".into(), Some(b"ab"[..].into())),
            cows(String::from("owned").into(), None),
        );
    }

    #[test]
    fn what_is_lent_mutably_is_written_back_unless_the_call_faults() {
        in_turn!(SB);
        let (mut bytes, mut point, mut last) = ([0; 3], Point { x: 1, y: 1 }, [1, 2]);
        let failing = || boxed::fill(Some(&mut bytes), (Some(&mut point), &mut last), true);
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(failing)).is_err());
        assert_eq!((bytes, point.x, last), ([0; 3], 1, [1, 2]));

        for fill in [plain::fill, boxed::fill] {
            let (mut bytes, mut point, mut last) = (bytes, point.clone(), last);
            fill(None, (Some(&mut point), &mut last), false);
            assert_eq!((bytes, point.x, last), ([0; 3], 2, [2, 1]));
            fill(Some(&mut bytes), (None, &mut last), false);
            assert_eq!((bytes, point.x, last), ([7; 3], 2, [1, 2]));
        }
    }

    #[test]
    fn the_items_of_a_list_count_towards_the_message_limit() {
        sandboxes!(SMALL.max_message(1 << 16));
        #[sandboxed(in = SMALL)]
        fn total(chunks: &[&[u8]]) -> Result<usize, Fault> {
            Ok(chunks.iter().map(|chunk| chunk.len()).sum())
        }
        let chunk = [0; 1 << 12];
        assert_eq!(total(&[&chunk[..]; 8]).unwrap(), 1 << 15);
        assert_eq!(kind_of(total(&[&chunk[..]; 17])), FaultKind::TooLarge);
    }
);
