//! What arrives, when, and in which span.

use std::io::{IoSlice, Write};
use std::{io, thread};

use sandgate::Callback;
use sandgate_fixtures::bugs;

use super::*;
use crate::harness::*;

fn log_all_ways(text: &str) {
    log::info!("log {text}");
    write_to(2, format!("stderr {text}\n").as_bytes());
    tracing::info!("tracing {text}");
}

fn all_ways(texts: &[&str]) -> Vec<String> {
    let ways = |text| ["log", "stderr", "tracing"].map(|way| format!("{way} {text}"));
    texts.iter().flat_map(ways).collect()
}

fn copy_of_stderr() -> i32 {
    // SAFETY: `dup` takes no pointer.
    unsafe { libc::dup(2) }
}

both_backends!(
    #[test]
    fn level_target_message_and_fields_arrive_in_the_callers_span() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn work() {
            log::debug!(target: "fonts", size = 12; "no {}", "glyph");
            tracing::error!(target: "pages", page = 3, name = "a b", "torn");
            // SAFETY: the text ends with a zero.
            unsafe {
                *libc::__errno_location() = libc::ENOENT;
                libc::perror(c"open".as_ptr());
            }
        }
        let events = events_of(|| tracing::info_span!("request").in_scope(work));
        let parts = Vec::from_iter(events.iter().map(|it| {
            (it.level, it.target, it.get("guest.target"), it.get("message"), it.get("guest.fields"))
        }));
        let expected = [
            (Level::DEBUG, "sandgate::guest", "\"fonts\"", "no glyph", "size=12"),
            (Level::ERROR, "sandgate::guest", "\"pages\"", "torn", "page=3 name=\"a b\""),
            (Level::WARN, "sandgate::stderr", "", "open: No such file or directory", ""),
        ];
        assert_eq!(parts, expected);
        for event in events {
            assert_eq!((event.span, event.get("sandbox")), (Some("request"), "\"SB\""));
        }
    }

    #[test]
    fn each_call_has_its_own_lines_from_every_thread_and_descriptor() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn work() {
            thread::spawn(|| log_all_ways("in a thread")).join().unwrap();
            write_to(copy_of_stderr(), b"by a copy\r\n\n");
            log::info!("between");
            let parts = [b"two ".as_slice(), b"parts\nno "].map(IoSlice::new);
            assert_eq!(io::stderr().write_vectored(&parts).unwrap(), 13);
            write_to(2, b"newline");
        }
        let mut expected = all_ways(&["in a thread"]);
        expected.extend(["by a copy", "between", "two parts", "no newline"].map(String::from));
        for _ in 0..2 {
            assert_eq!(messages(&events_of(work)), expected);
        }
    }

    #[test]
    fn records_arrive_although_the_guest_has_silenced_its_stderr() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn work() {
            let null = std::fs::File::create("/dev/null").unwrap();
            // SAFETY: `dup2` takes no pointer.
            assert_eq!(unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&null), 2) }, 2);
            log_all_ways("quiet");
        }
        assert_eq!(messages(&events_of(work)), ["log quiet", "tracing quiet"]);
    }

    #[test]
    fn records_keep_their_place_among_a_callbacks_events() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn work(host: Callback<'_, u8, ()>) {
            for step in 0..3 {
                log::info!("guest {step}");
                host.call(step);
            }
            write_to(2, b"done");
        }
        let events = events_of(|| work(Callback::new(&mut |step| tracing::info!("host {step}"))));
        let expected = ["guest 0", "host 0", "guest 1", "host 1", "guest 2", "host 2", "done"];
        assert_eq!(messages(&events), expected);
    }

    #[test]
    fn a_snapshot_its_guests_and_their_setups_all_log() {
        sandboxes!(SB.forward_logs().transient());
        let events = events_of(|| {
            SB.snapshot(|()| log_all_ways("snapshot"), ()).unwrap();
            SB.setup(|()| log_all_ways("setup"), ()).unwrap();
            (0..2).for_each(|_| SB.call(|()| log_all_ways("call"), ()).unwrap());
        });
        assert_eq!(messages(&events), all_ways(&["snapshot", "setup", "call", "setup", "call"]));
    }

    #[test]
    fn each_of_many_sessions_logs_under_its_sandboxs_name() {
        needs_backend!();
        let _lease = Lease::for_builders(BACKEND, 1);
        let sandbox = Sandbox::builder("tenant").backend(BACKEND).forward_logs().build();
        // More than it takes for workers to come from a template.
        for _ in 0..12 {
            let events = events_of(|| {
                sandbox.session().unwrap().call(|()| log_all_ways("session"), ()).unwrap();
            });
            assert_eq!(messages(&events), all_ways(&["session"]));
            assert!(events.iter().all(|event| event.get("sandbox") == "\"tenant\""));
        }
    }

    #[test]
    #[cfg(feature = "async")]
    fn an_async_calls_records_are_in_the_span_of_its_task() {
        use tracing::Instrument;
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        async fn work() {
            log_all_ways("async");
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let events = events_of(|| runtime.block_on(work().instrument(tracing::info_span!("task"))));
        assert_eq!(messages(&events), all_ways(&["async"]));
        assert!(events.iter().all(|event| event.span == Some("task")));
    }

    #[test]
    #[cfg(feature = "async")]
    fn an_async_call_has_that_span_also_if_only_its_callee_forwards() {
        use tracing::Instrument;
        sandboxes!(INNER.forward_logs(), OUTER.allow_calls(&[&INNER]));
        #[sandboxed(in = INNER)]
        fn inner() {
            log::info!("nested");
        }
        #[sandboxed(in = OUTER)]
        async fn outer() {
            inner();
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let events =
            events_of(|| runtime.block_on(outer().instrument(tracing::info_span!("task"))));
        let places = Vec::from_iter(events.iter().map(|event| (event.get("message"), event.span)));
        assert_eq!(places, [("nested", Some("task"))]);
    }

    #[test]
    fn a_call_from_a_destructor_logs_while_its_thread_unwinds() {
        sandboxes!(SB.forward_logs());
        struct Cleanup;
        impl Drop for Cleanup {
            fn drop(&mut self) {
                SB.call(|()| log_all_ways("cleanup"), ()).unwrap();
            }
        }
        let give_up = || {
            let _cleanup = Cleanup;
            panic!("given up")
        };
        let events = events_of(|| assert!(std::panic::catch_unwind(give_up).is_err()));
        assert_eq!(messages(&events), all_ways(&["cleanup"]));
    }

    #[test]
    fn a_nested_calls_records_name_their_own_sandbox() {
        static CALLEES: [&Sandbox; 1] = [&INNER];
        sandboxes!(OUTER.forward_logs().allow_calls(&CALLEES), INNER.forward_logs());
        #[sandboxed(in = INNER)]
        fn inner() {
            log::info!("during");
        }
        #[sandboxed(in = OUTER)]
        fn outer() {
            log::info!("before");
            inner();
            log::info!("after");
        }
        let events = events_of(outer);
        assert_eq!(messages(&events), ["before", "during", "after"]);
        let names = Vec::from_iter(events.iter().map(|it| it.get("sandbox").trim_matches('"')));
        assert_eq!(names, ["OUTER", "INNER", "OUTER"]);
    }

    #[test]
    fn a_thread_that_uses_a_stream_logs_in_order() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn work(output: &mut (dyn Write + Send)) -> io::Result<()> {
            let write = || {
                log_all_ways("thread");
                output.write_all(b"x").and_then(|()| output.flush())
            };
            thread::scope(|scope| scope.spawn(write).join().unwrap())?;
            log_all_ways("body");
            Ok(())
        }
        let events = events_of(|| work(&mut Vec::new()).unwrap());
        assert_eq!(messages(&events), all_ways(&["thread", "body"]));
    }

    #[test]
    fn the_last_words_before_a_crash_or_timeout_arrive_and_explain_the_fault() {
        sandboxes!(SB.forward_logs().timeout(TIMEOUT));
        #[sandboxed(in = SB)]
        fn fail(kind: FaultKind) -> Result<(), Fault> {
            log_all_ways("last");
            write_to(copy_of_stderr(), b"unfinished");
            match kind {
                FaultKind::Timeout => bugs::spin(),
                // SAFETY: it ends only the guest.
                _ => unsafe { bugs::write_wild() },
            }
            Ok(())
        }
        for kind in [FaultKind::Memory, FaultKind::Timeout] {
            let events = events_of(|| {
                let fault = fail(kind).unwrap_err();
                assert_eq!(fault.kind(), kind);
                assert_mentions(fault, "last on stderr: stderr last");
            });
            assert_eq!(
                messages(&events),
                ["log last", "stderr last", "tracing last", "unfinished"]
            );
        }
    }

    #[test]
    fn what_a_thread_logs_between_calls_is_in_no_callers_span() {
        needs_backend!();
        let (scratch, _lease) = (Scratch::new(), Lease::for_builders(BACKEND, 1));
        let builder = Sandbox::builder("late").backend(BACKEND).forward_logs();
        let sandbox = builder.allow_write([&*scratch]).build();
        let (go, done) = (scratch.join("go"), scratch.join("done"));
        let start = |(go, done): (std::path::PathBuf, std::path::PathBuf)| {
            thread::spawn(move || {
                wait_until("the call has ended", || go.exists());
                log::info!("late");
                write_to(2, &b"flood\n".repeat(5000));
                std::fs::write(done, "").unwrap();
            });
        };
        let events = events_of(|| {
            sandbox.call(start, (go.clone(), done.clone())).unwrap();
            std::fs::write(&go, "").unwrap();
            wait_until("it has logged", || done.exists());
            tracing::info_span!("next")
                .in_scope(|| sandbox.call(|()| log::info!("own"), ()).unwrap());
        });
        let mut places = Vec::from_iter(events.iter().map(|it| (it.get("message"), it.span)));
        places.dedup();
        let (flood, gap) = ("flood", "a guest logged too much, and records were dropped");
        assert_eq!(places[..4], ["late", flood, gap, flood].map(|message| (message, None)));
        assert_eq!(places[4..], [("own", Some("next"))]);
    }

    #[test]
    fn text_stays_text() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn work() {
            log::warn!(target: "a\nb", "one\nERROR two\x1b[2J");
            tracing::warn!(name = %"\x1b[2J", "");
            write_to(2, b"\xff\x1b[2J\rover\n");
        }
        let events = events_of(work);
        assert_eq!(messages(&events), [r"one\nERROR two\u{1b}[2J", "", r"\xff\u{1b}[2J\rover"]);
        assert_eq!(events[0].get("guest.target"), format!("{:?}", r"a\nb"));
        assert_eq!(events[1].get("guest.fields"), r"name=\u{1b}[2J");
    }

    #[test]
    fn only_a_sandbox_with_the_setting_has_a_logger_and_prints_no_stderr() {
        needs_backend!();
        if child_case().is_none() {
            let outcome = Child::this_test().run();
            outcome.assert_passed();
            assert_eq!(outcome.stderr, "stderr plain\n");
            return assert_mentions(outcome.stdout, "stdout stays\n");
        }
        sandboxes!(SB.forward_logs(), PLAIN);
        let events = events_of(|| {
            SB.call(|()| log_all_ways("forwarded"), ()).unwrap();
            SB.call(|()| println!("stdout stays"), ()).unwrap();
            PLAIN.call(|()| log_all_ways("plain"), ()).unwrap();
        });
        assert_eq!(messages(&events), all_ways(&["forwarded"]));
        assert!(PLAIN.call(|()| log::max_level() == log::LevelFilter::Off, ()).unwrap());
    }

    #[test]
    fn forwarded_stderr_does_not_depend_on_the_hosts_and_is_no_terminal() {
        alone!();
        sandboxes!(SB.forward_logs(), PLAIN);
        let ask = |()| {
            let _ = io::stderr().write_all(b"asking");
            // SAFETY: it takes no pointer.
            unsafe { libc::isatty(2) };
            io::Error::last_os_error().raw_os_error()
        };
        let (stderr, mut answers) = (copy_of_stderr(), [None; 2]);
        // SAFETY: this process runs no other test, and nothing owns that descriptor.
        unsafe { libc::close(2) };
        let events = events_of(|| answers = [&SB, &PLAIN].map(|it| it.call(ask, ()).ok()?));
        // SAFETY: as above.
        unsafe { libc::dup2(stderr, 2) };
        assert_eq!(answers, [Some(libc::ENOTTY), Some(libc::EBADF)]);
        assert_eq!(messages(&events), ["asking"]);
    }
);
