//! Handles, files and callbacks inside an `Option`, a tuple or a `Vec`.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use sandgate::{Callback, Handle};

use super::prelude::*;
use crate::harness::*;

type Number = Handle<u32>;

fn read(handle: &Number) -> u32 {
    handle.with(|number| *number)
}

fn pipe_with(text: &str) -> File {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(text.as_bytes()).unwrap();
    OwnedFd::from(reader).into()
}

both_backends!(
    static SB: Sandbox = Sandbox::named("capabilities").backend(BACKEND).instances(2);

    #[sandboxed(in = SB)]
    fn numbers(count: u32) -> Result<Vec<Number>, Fault> {
        Ok((0..count).map(Handle::new).collect())
    }

    #[sandboxed(in = SB)]
    fn digits(
        lent: Option<&Handle<u32>>,
        (plain, always): (u32, &Handle<u32>),
        moved: Option<Handle<u32>>,
    ) -> Result<(Option<u32>, u32, Option<u32>), Fault> {
        Ok((lent.map(read), plain + read(always), moved.map(Handle::into_inner)))
    }

    #[test]
    fn each_optional_handle_may_be_missing() {
        in_turn!(SB);
        let [a, b, c, d] = numbers(4).unwrap().try_into().unwrap();
        assert_eq!(digits(None, (10, &b), None).unwrap(), (None, 11, None));
        assert_eq!(digits(Some(&a), (10, &b), None).unwrap(), (Some(0), 11, None));
        assert_eq!(digits(None, (10, &a), Some(c)).unwrap(), (None, 10, Some(2)));
        assert_eq!(digits(Some(&b), (0, &b), Some(d)).unwrap(), (Some(1), 1, Some(3)));

        SB.shutdown();
        let fresh = numbers(1).unwrap();
        assert_eq!(kind_of(digits(Some(&a), (0, &fresh[0]), None)), FaultKind::StaleHandle);
    }

    #[test]
    fn without_in_a_call_follows_its_handle_or_else_goes_to_the_default_sandbox() {
        static MARK: AtomicU32 = AtomicU32::new(0);
        #[sandboxed]
        fn mark(_at: Option<&Handle<u32>>) -> u32 {
            assert!(sandgate::in_guest());
            MARK.load(Relaxed)
        }
        #[sandboxed(in = SB)]
        fn marked() -> Number {
            MARK.store(7, Relaxed);
            Handle::new(0)
        }
        alone!("SANDGATE_BACKEND" = name_of(BACKEND));
        assert_eq!((mark(Some(&marked())), mark(None)), (7, 0));
    }

    #[test]
    fn a_guest_passes_optional_handles_on() {
        in_turn!(SB, OUTER);
        static OUTER: Sandbox = Sandbox::named("outer").backend(BACKEND).allow_calls(&[&SB]);
        #[sandboxed(in = OUTER)]
        fn relay() -> Vec<(Option<u32>, u32, Option<u32>)> {
            let [a, b, c] = numbers(3).unwrap().try_into().unwrap();
            let calls = [(None, None), (Some(&a), None), (None, Some(c))];
            calls.map(|(lent, moved)| digits(lent, (10, &b), moved).unwrap()).into()
        }
        assert_eq!(relay(), [(None, 11, None), (Some(0), 11, None), (None, 11, Some(2))]);
    }

    #[test]
    fn a_result_holds_vectors_of_handles_anywhere() {
        type Groups = (String, Option<Vec<(u8, Number)>>, Vec<Vec<Option<Number>>>);
        #[sandboxed(in = SB)]
        fn groups() -> io::Result<Groups> {
            let some = Some(Handle::new(6));
            Ok(("name".into(), Some(vec![(1, Handle::new(5))]), vec![vec![], vec![None, some]]))
        }
        #[sandboxed]
        fn value(handle: &Number) -> u32 {
            read(handle)
        }
        in_turn!(SB);
        let (name, pairs, nested) = groups().unwrap();
        assert_eq!((&*name, value(&pairs.unwrap()[0].1), nested[0].len()), ("name", 5, 0));
        assert_eq!(
            nested[1].iter().map(|it| it.as_ref().map(value)).collect::<Vec<_>>(),
            [None, Some(6)]
        );
        assert!(numbers(0).unwrap().is_empty());
        assert!(numbers(300).unwrap().iter().map(value).eq(0..300));
    }

    #[test]
    fn files_callbacks_and_streams_may_be_missing() {
        #[sandboxed(in = SB)]
        fn gather(
            lent: Option<&File>,
            given: Option<File>,
            ask: Option<Callback<'_, (), String>>,
            copy: Option<&mut dyn Write>,
        ) -> String {
            let files = lent.into_iter().chain(&given).map(|it| io::read_to_string(it).unwrap());
            let text: String = files.chain(ask.map(|ask| ask.call(()))).collect();
            copy.into_iter().for_each(|copy| copy.write_all(text.as_bytes()).unwrap());
            text
        }
        in_turn!(SB);
        let (mut answer, mut copy) = (|()| "c".to_owned(), Vec::new());
        assert_eq!(gather(None, None, None, None), "");
        assert_eq!(
            gather(Some(&pipe_with("a")), None, Some(Callback::new(&mut answer)), None),
            "ac"
        );
        assert_eq!(gather(None, Some(pipe_with("b")), None, Some(&mut copy)), "b");
        assert_eq!(copy, b"b");
    }
);
