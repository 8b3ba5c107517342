//! What a guest was refused can be seen: in a list, on stderr, in faults and in the report.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, slice, thread};

use sandgate::{OnRefusal, Refusal};
use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::observing::assert_events;
use crate::probes::{call_in, granted, leaked};

/// Files that exist, and that no sandbox is granted.
fn files(directory: &Path, count: usize) -> Vec<PathBuf> {
    let paths: Vec<_> = (0..count).map(|index| directory.join(format!("file-{index}"))).collect();
    paths.iter().for_each(|path| fs::write(path, "").unwrap());
    paths
}

fn read_all(paths: Vec<Vec<u8>>) {
    paths.iter().for_each(|path| assert!(fs::read(OsStr::from_bytes(path)).is_err()));
}

fn bytes_of(paths: &[PathBuf]) -> Vec<Vec<u8>> {
    paths.iter().map(|path| path.as_os_str().as_bytes().to_vec()).collect()
}

fn be_refused(sandbox: &'static Sandbox, paths: &[PathBuf]) {
    sandbox.call(read_all, bytes_of(paths)).unwrap();
}

fn be_refused_and_abort(sandbox: &'static Sandbox, paths: &[PathBuf]) -> String {
    let body = |paths| {
        read_all(paths);
        std::process::abort()
    };
    sandbox.call::<_, ()>(body, bytes_of(paths)).unwrap_err().to_string()
}

fn paths_of(refusals: &[Refusal]) -> Vec<&Path> {
    refusals.iter().filter_map(Refusal::path).collect()
}

fn open_a_socket(sandbox: &'static Sandbox) {
    let args = [libc::AF_INET as usize, libc::SOCK_STREAM as usize];
    assert!(call_in(sandbox, libc::SYS_socket, &args).unwrap().is_err());
}

both_backends!(
    #[test]
    fn each_is_listed_once_with_its_count_and_outlasts_the_guest() {
        sandboxes!(SB);
        let scratch = Scratch::new();
        let paths = files(&scratch, 2);
        assert_eq!(SB.refusals(), []);
        be_refused(&SB, &paths);
        crash(&SB);
        SB.shutdown();
        be_refused(&SB, &paths[..1]);
        open_a_socket(&SB);
        let refusals = SB.refusals();
        let listed: Vec<_> = refusals.iter().map(|it| (it.call(), it.path(), it.count())).collect();
        let [first, second] = [0, 1].map(|index| Some(&*paths[index]));
        assert_eq!(listed, [(OPEN, first, 2), (OPEN, second, 1), ("socket", None, 1)]);
    }

    #[test]
    fn what_linux_itself_would_answer_is_no_refusal() {
        sandboxes!(SB);
        let ordinary = |()| {
            assert!(fs::read("/usr/lib/no such file").is_err());
            thread::spawn(|| thread::available_parallelism().unwrap()).join().unwrap();
            assert!(std::collections::HashSet::from([1]).contains(&1));
        };
        SB.call(ordinary, ()).unwrap();
        for number in [libc::SYS_close, libc::SYS_read, libc::SYS_fstat, libc::SYS_fcntl] {
            for descriptor in [200, usize::MAX] {
                assert_eq!(call_in(&SB, number, &[descriptor]).unwrap(), Err(libc::EBADF));
            }
        }
        assert_eq!(SB.refusals(), []);
    }

    #[test]
    fn each_names_the_setting_that_allows_it() {
        sandboxes!(SB);
        let scratch = Scratch::new();
        let path = files(&scratch, 1).remove(0);
        be_refused(&SB, slice::from_ref(&path));
        let body = |()| {
            assert!(fs::read_dir("/usr/share").is_err());
            assert!(fs::write("/tmp/sandgate-test-not-made", "").is_err());
            assert!(fs::File::options().append(true).open("/etc/passwd").is_err());
        };
        SB.call(body, ()).unwrap();
        open_a_socket(&SB);
        let settings = [
            &format!(".allow_read(&[{path:?}])"),
            ".allow_system_data()",
            ".temp_dir(",
            r#".allow_write(&["/etc/passwd"])"#,
            ".allow_network()",
        ];
        assert_eq!(SB.refusals().len(), settings.len(), "{:#?}", SB.refusals());
        for (refusal, setting) in SB.refusals().iter().zip(settings) {
            assert_mentions(refusal, setting);
            assert_mentions(SB.report(), setting);
        }
    }

    #[test]
    fn the_report_merges_them_with_what_is_granted() {
        let scratch = Scratch::new();
        let paths = files(&scratch, 3);
        let sandbox = Sandbox::named("merged").backend(BACKEND).allow_read(granted(&paths[0]));
        let sandbox = leaked(sandbox);
        lease!(*sandbox);
        be_refused(sandbox, &paths[1..]);
        assert_mentions(sandbox.report(), &format!("refused: .allow_read(&{paths:?})"));
    }

    #[test]
    fn none_is_lost_when_many_threads_are_refused_in_one_call() {
        sandboxes!(SB);
        let scratch = Scratch::new();
        let paths = files(&scratch, 200);
        let on_four_threads = |paths: Vec<Vec<u8>>| {
            thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| read_all(paths.clone()))))
        };
        SB.call(on_four_threads, bytes_of(&paths)).unwrap();
        let refusals = SB.refusals();
        assert_eq!(paths_of(&refusals), paths);
        assert!(refusals.iter().all(|refusal| refusal.count() == 4), "{refusals:#?}");
    }

    #[test]
    fn the_list_is_bounded_and_says_when_it_was_cut() {
        sandboxes!(SB);
        let scratch = Scratch::new();
        let paths = files(&scratch, 300);
        be_refused(&SB, &paths);
        be_refused(&SB, &paths[..1]);
        let refusals = SB.refusals();
        let (cut, kept) = refusals.split_last().unwrap();
        assert_eq!(paths_of(kept), paths[..256]);
        assert_eq!((kept[0].count(), cut.is_overflow(), cut.count()), (2, true, 44));
        assert_mentions(cut, "the list was cut");
        // A fault still names its own.
        let message = be_refused_and_abort(&SB, &paths);
        assert_mentions(&message, "file-299");
        assert_mentions(&message, "more refusals are left out");
        assert!(message.len() < 8 << 10);
    }

    #[test]
    fn a_long_path_is_listed_whole() {
        sandboxes!(SB);
        let scratch = Scratch::new();
        let directory = (0..15).fold(scratch.to_owned(), |path, _| path.join("d".repeat(250)));
        fs::create_dir_all(&directory).unwrap();
        let paths = files(&directory, 3);
        let message = be_refused_and_abort(&SB, &paths);
        assert_eq!(paths_of(&SB.refusals()), paths);
        assert_mentions(message, r#"d/file-2" (see allow_read)"#);
    }

    #[test]
    fn a_guests_text_stays_text() {
        sandboxes!(SB);
        let scratch = Scratch::new();
        for name in [&b"a\x1b[2J\n\"]).allow_jit(\xe2\x80\xae"[..], b"\xff\r"] {
            let path = scratch.join(OsStr::from_bytes(name));
            fs::write(&path, "").unwrap();
            let message = be_refused_and_abort(&SB, slice::from_ref(&path));
            let refusal = SB.refusals().pop().unwrap();
            assert_eq!(refusal.path(), Some(&*path));
            let text = refusal.to_string();
            assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{text:?}");
            assert_mentions(message, &text);
        }
        assert_mentions(&SB.refusals()[0], r#"a\u{1b}[2J\n\"]).allow_jit(\u{202e}"])"#);
    }

    #[test]
    fn a_fault_names_the_refusals_of_its_own_call_only() {
        sandboxes!(SB);
        let scratch = Scratch::new();
        let paths = files(&scratch, 2);
        be_refused(&SB, &paths);
        let message = be_refused_and_abort(&SB, &paths[1..]);
        assert_mentions(&message, &format!(".allow_read(&[{:?}])", paths[1]));
        assert!(!message.contains("file-0"), "{message}");
        assert!(!be_refused_and_abort(&SB, &[]).contains("refused open"));
    }

    #[test]
    fn a_timeout_names_those_from_before_a_callback() {
        sandboxes!(SB.timeout(Duration::from_secs(2)));
        #[sandboxed(in = SB)]
        fn hang(between: sandgate::Callback<'_, (), ()>) -> Result<(), Fault> {
            assert!(fs::read("/etc/passwd").is_err());
            between.call(());
            bugs::spin();
            Ok(())
        }
        let fault = hang(sandgate::Callback::new(&mut |()| ())).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Timeout);
        assert_mentions(fault, &format!(r#"refused {OPEN} "/etc/passwd""#));
    }

    #[test]
    fn a_refusal_that_ends_the_call_names_the_path_and_the_setting() {
        sandboxes!(SB.on_refusal(OnRefusal::Fault));
        let fault = SB.call(|()| fs::read("/etc/passwd").is_ok(), ()).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Denied);
        assert_mentions(fault, r#".allow_read(&["/etc/passwd"])"#);
        assert_eq!(paths_of(&SB.refusals()), [Path::new("/etc/passwd")]);
    }

    #[test]
    fn each_new_one_is_printed_once_on_request() {
        needs_backend!();
        if child_case().is_none() {
            for (value, lines) in [("1", 1), ("0", 0), ("", 0)] {
                let outcome = Child::this_test().env("SANDGATE_EXPLAIN", value).run();
                let stderr = &outcome.assert_passed().stderr;
                let line = "sandgate: sandbox \"SB\": refused socket (to allow it, add .allow_network())\n";
                assert_eq!(*stderr, line.repeat(lines));
            }
            return;
        }
        sandboxes!(SB);
        open_a_socket(&SB);
        SB.reset();
        open_a_socket(&SB);
    }

    #[test]
    fn each_is_an_event() {
        alone!();
        sandboxes!(SB);
        assert_events(|| SB.warm_up().unwrap(), &[&["sandbox started"]]);
        let call = format!("call={OPEN}");
        let event = ["INFO", "system call refused", &call, "errno=13", "path=/etc/passwd"];
        assert_events(|| be_refused(&SB, &["/etc/passwd".into()]), &[&event]);
    }

    #[test]
    fn the_report_says_what_each_setting_gives_up() {
        static ALL: Sandbox = Sandbox::named("all")
            .backend(BACKEND)
            .temp_dir(1 << 20)
            .allow_system_data()
            .allow_links()
            .allow_jit()
            .allow_fault_handlers()
            .env(&[("A", "1")])
            .on_refusal(OnRefusal::Fault);
        static PLAIN: Sandbox = Sandbox::named("plain").backend(BACKEND);
        lease!(ALL, PLAIN);
        let names =
            "temp_dir allow_system_data allow_links allow_jit allow_fault_handlers env on_refusal";
        for start in names.split(' ').map(|name| format!("\n  {name}: ")) {
            assert_mentions(ALL.report(), &start);
            assert!(!PLAIN.report().to_string().contains(&start));
        }
    }
);
