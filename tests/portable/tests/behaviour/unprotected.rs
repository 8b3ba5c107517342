//! With `SANDGATE_BACKEND=none`, calls run as on any backend, or say what they lack.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Cursor, Seek};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use pollster::block_on;
use sandgate::{Backend, Callback, Dir, FaultKind, Handle, Sandbox, Shared};
use sandgate_portable::capabilities::*;
use sandgate_portable::facades;
use sandgate_portable::interfaces::*;
use sandgate_portable::optional::*;
use sandgate_portable::settings::*;
use sandgate_portable::values::*;

use crate::support::{Scratch, assert_unavailable, caught};

#[test]
fn data_crosses_both_ways() {
    assert_eq!((add(1, 2), is_in_guest().unwrap(), sandgate::in_guest()), (3, true, false));
    assert_eq!((parse("7"), parse("x")), (Ok(7), Err("x is no byte".into())));
    assert_eq!(join((c"a", None), &["b", "c"], "d".into(), "e", "f", 7).unwrap(), "a-bcdef7");
    // SAFETY: the index is in range.
    assert_eq!(unsafe { pick(std::array::from_fn(|index| index as u16), 39) }.unwrap(), 39);
    assert_eq!(checked(-1).unwrap_err().to_string(), "-1 is negative");

    let (mut numbers, mut sizes, mut log) = ([1 << 40, 2], [3, 4], String::new());
    double(&mut numbers, &mut sizes, &mut log).unwrap();
    assert_eq!((numbers, sizes, &*log), ([1 << 41, 4], [6, 8], "doubled"));
}

#[test]
fn every_codec_carries_values() {
    let value = (vec![usize::MAX, 1], [-1isize, 2], vec![[0.5f64; 3]; 2], u128::MAX, Some('é'));
    for sandbox in [&PLAIN, &CONFIGURED, &CBOR, &IPC] {
        assert_eq!(echo(sandbox, value.clone()).unwrap(), value);
    }
    assert_eq!(swap((1, "a".into())).unwrap(), ("a".into(), 1));
    assert_eq!(reversed(vec![1, 2]).unwrap(), [2, 1]);
}

#[test]
fn names_that_are_not_unicode_stay_as_they_are() {
    #[cfg(unix)]
    let name: OsString = std::os::unix::ffi::OsStringExt::from_vec(b"a\xff\xc3\xa9".into());
    #[cfg(windows)]
    let name: OsString = std::os::windows::ffi::OsStringExt::from_wide(&[97, 0xdc00, 0xd800, 233]);
    let path = Path::new(&name);
    assert_eq!(names(&name, path, Query { path }).unwrap(), [path; 3]);
}

#[test]
#[cfg(windows)] // elsewhere any bytes are a path
fn bytes_that_are_no_path_are_refused() {
    let split_pair = b"\xed\xa0\x80\xed\xb0\x80";
    for bytes in [&b"\xff"[..], b"a\xed\xa0", b"\xed\x20\x80", split_pair] {
        let encoded = serde_fast::to_vec(bytes).unwrap();
        let error = serde_fast::from_slice::<std::path::PathBuf>(&encoded).unwrap_err();
        assert!(error.to_string().contains("a path that this system cannot have"), "{error}");
    }
}

#[test]
fn messages_grow_up_to_their_limit() {
    // The largest is more than a mailbox keeps, where the limit allows that.
    let largest = if usize::BITS == 64 { 40 << 20 } else { 30 << 20 };
    for len in [1 << 20, largest, 10, largest] {
        let bytes = b"0123456789".repeat(len / 10);
        assert!(echo(&PLAIN, bytes.clone()).unwrap() == bytes);
    }
    assert_eq!(echo(&CONFIGURED, vec![0u8; 2 << 20]).unwrap_err().kind(), FaultKind::TooLarge);
}

#[test]
fn values_nest_up_to_their_limit() {
    let chain = |links| (0..links).fold(Chain(None), |inner, _| Chain(Some(inner.into())));
    for sandbox in [&PLAIN, &CBOR] {
        assert_eq!(echo(sandbox, chain(120)).unwrap(), chain(120));
        assert_eq!(echo(sandbox, chain(300)).unwrap_err().kind(), FaultKind::TooLarge);
    }
}

#[test]
fn a_panic_is_a_fault_that_writes_nothing_back_and_ends_the_guests_handles() {
    let sandbox = Sandbox::builder("panics").build();
    let (list, mut log) = (new_list(&sandbox).unwrap(), String::new());
    let fault = write_and_panic(&sandbox, &mut log).unwrap_err();
    assert_eq!((fault.kind(), &*log), (FaultKind::Panic, ""));
    assert!(fault.to_string().contains("on purpose"), "{fault}");
    assert_eq!(list.call(Vec::push, 1).unwrap_err().kind(), FaultKind::StaleHandle);
    assert_eq!(echo(&sandbox, 1).unwrap(), 1);
}

#[test]
fn handles_keep_their_values() {
    let list = new_list(&PLAIN).unwrap();
    push(&list, 1).unwrap();
    list.call(Vec::push, 2).unwrap();
    assert_eq!(finish(list).unwrap(), [1, 2]);
}

#[test]
fn a_dropped_handles_value_is_dropped_without_a_further_call() {
    static DROPS: AtomicU32 = AtomicU32::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPS.fetch_add(1, Relaxed);
        }
    }
    let sandbox = Sandbox::builder("drops").build();
    let list = new_list(&sandbox).unwrap();
    drop(list.call(|_, ()| Handle::new(Counted), ()).unwrap());
    for _ in 0..6000 {
        if DROPS.load(Relaxed) == 1 {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("the destructor has not run");
}

#[test]
fn shared_buffers_are_not_copied() {
    let len = 100_001;
    let (mut from, mut to) =
        (Shared::read_only(&PLAIN, len).unwrap(), Shared::new(&PLAIN, len).unwrap());
    from[len - 1] = 1;
    assert_eq!(invert(&from, &mut to).unwrap(), len);
    let mut end = [0; 2];
    to.read_at(len - 2, &mut end);
    assert_eq!(end, [255, 254]);
    assert_eq!(invert(&to, &mut from).unwrap_err().kind(), FaultKind::Denied);
    // A grant could not say its length.
    let too_long = Shared::new(&PLAIN, (usize::MAX >> 4) + 1);
    assert_eq!(too_long.unwrap_err().kind(), FaultKind::OutOfMemory);
}

#[test]
fn callbacks_and_streams_run_in_the_caller() {
    let caller = std::thread::current().id();
    let mut square = |number: u32| {
        assert_eq!(std::thread::current().id(), caller);
        u64::from(number * number)
    };
    assert_eq!(sum_of(3, Callback::new(&mut square)).unwrap(), 14);

    let (bytes, mut copied) = (b"0123456789".repeat(100_000), Vec::new());
    assert_eq!(copy(&mut &bytes[..], &mut copied).unwrap(), 1_000_000);
    assert!(copied == bytes);
    assert_eq!(tail(&mut Cursor::new("sandgate")).unwrap(), "gate");
}

#[test]
fn files_are_lent_given_and_returned() {
    let scratch = Scratch::new("files");
    let (from, mut to) = (scratch.file("from", "text"), scratch.file("to", ""));
    assert_eq!(copy_file(&from, &mut to).unwrap(), 4);
    assert_eq!(io::read_to_string(sign(to).unwrap()).unwrap(), "text, signed");

    (&from).rewind().unwrap();
    let long = vec![7; 1 << 20];
    assert!(block_on(prepend(long.clone(), &from)).unwrap() == [&long[..], b"text"].concat());
}

#[test]
fn no_copy_of_a_lent_pipe_stays_open() {
    #[cfg(unix)]
    use std::os::fd::OwnedFd as Owned;
    #[cfg(windows)]
    use std::os::windows::io::OwnedHandle as Owned;

    let (scratch, (reader, writer)) = (Scratch::new("pipe"), io::pipe().unwrap());
    copy_file(&scratch.file("from", "text"), &mut File::from(Owned::from(writer))).unwrap();
    let (sender, at_end) = mpsc::channel();
    std::thread::spawn(move || sender.send(io::read_to_string(reader).unwrap()));
    assert_eq!(at_end.recv_timeout(Duration::from_secs(60)).unwrap(), "text");
}

#[test]
#[cfg(unix)] // Windows lacks these types
fn descriptors_are_lent_given_and_returned() {
    let (reader, writer) = io::pipe().unwrap();
    let lent = std::os::fd::AsFd::as_fd(&writer);
    let returned = sandgate_portable::descriptors::greet(lent, reader.into()).unwrap();
    drop(writer);
    assert_eq!(io::read_to_string(File::from(returned)).unwrap(), "hello");
}

#[test]
fn a_dir_is_the_one_that_was_opened() {
    let scratch = Scratch::new("dirs");
    let (first, moved) = (scratch.0.join("first"), scratch.0.join("moved"));
    fs::create_dir(&first).unwrap();
    let dir = Dir::writable(&first).unwrap();
    fs::rename(&first, &moved).and_then(|()| fs::create_dir(&first)).unwrap();
    // Not every system can follow a directory that has moved.
    let sandbox = Sandbox::builder("dirs").build();
    match unpack(&sandbox, "text", &dir) {
        Ok(_) => assert_eq!(fs::read_to_string(moved.join("notes.txt")).unwrap(), "text"),
        Err(error) => assert!(error.to_string().contains("find the path of a Dir"), "{error}"),
    }
    assert!(!first.join("notes.txt").exists());
    unpack(&sandbox, "text", &Dir::writable(&first).unwrap()).unwrap();
    let not_one = Dir::read_only(first.join("notes.txt"));
    assert_eq!(not_one.unwrap_err().kind(), io::ErrorKind::NotADirectory);
}

#[test]
fn guests_call_other_sandboxes() {
    assert_eq!(swap_nested((1, "a".into())).unwrap(), ("a".into(), 1));

    let scratch = Scratch::new("nested");
    let (file, dir) = (scratch.file("file", ""), Dir::writable(&scratch.0).unwrap());
    let (file, list) =
        relay(file, &dir, Callback::new(&mut |number| (10 * number).into())).unwrap();
    assert_eq!((&*io::read_to_string(file).unwrap(), &*list), (", signed", &[30][..]));
    assert_eq!(fs::read_to_string(scratch.0.join("notes.txt")).unwrap(), "relayed");
}

#[test]
fn guests_call_only_the_built_sandboxes_that_they_may() {
    static CALLEE: LazyLock<Arc<Sandbox>> = LazyLock::new(|| Sandbox::builder("callee").build());
    static OTHER: LazyLock<Arc<Sandbox>> = LazyLock::new(|| Sandbox::builder("other").build());
    LazyLock::force(&OTHER);
    let caller = built(&CALLEE);
    assert_eq!(caller.call(|()| echo(&CALLEE, 1), ()).unwrap().unwrap(), 1);
    let denied = caller.call(|()| echo(&OTHER, 1), ()).unwrap();
    assert_eq!(denied.unwrap_err().kind(), FaultKind::Denied);
}

#[test]
fn interfaces_and_facades() {
    assert_eq!((&*text::shout("a").unwrap(), strlen(c"four").unwrap()), ("A", 4));
    let book = BookProxy::new(vec!["one".into(), "two".into()]).unwrap();
    assert_eq!(book.page(1).text(), "two");
    let mut text = Text::new().unwrap();
    text.push_str("sand");
    assert_eq!(&*text.to_uppercase().unwrap(), "SAND");

    assert_eq!((facades::own::negate(1), facades::sdrad::negate(2)), (-1, -2));
    assert_eq!([2, 3].map(|number| facades::crust::accumulate(number).unwrap()), [2, 5]);
}

#[test]
fn sessions_snapshots_and_setups_run() {
    thread_local!(static STATE: Cell<(u8, u8)> = const { Cell::new((0, 0)) });
    let sandbox = Sandbox::builder("sessions").instances(2).spares(1).build();
    sandbox.snapshot(|number| STATE.set((number, 0)), 1).unwrap();
    sandbox.setup(|number| STATE.set((STATE.get().0, number)), 2).unwrap();
    assert_eq!(sandbox.call(|()| STATE.take(), ()).unwrap(), (1, 2));
    for session in [sandbox.session().unwrap(), block_on(sandbox.session_async()).unwrap()] {
        assert_eq!(session.call(|()| STATE.take(), ()).unwrap(), (1, 2));
        let list = new_list(&session).unwrap();
        list.call(Vec::push, 1).unwrap();
        drop(session);
        assert!(list.call(Vec::push, 2).is_err());
    }
}

#[test]
fn the_report_says_that_nothing_is_enforced() {
    let sandbox = built(&Sandbox::builder("callee").build());
    assert_eq!(echo(&sandbox, 1).unwrap(), 1);
    assert_eq!((sandbox.active_backend().unwrap(), sandbox.stats().calls), (Backend::None, 1));
    let report = sandbox.report().to_string();
    for part in ["NOTHING IS ENFORCED", "not applied: temp_dir", "missing at the start"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn what_needs_protection_ignores_the_variable() {
    let reasons =
        ["the sandbox pins it", "pins it", "HostileCode needs it", "Start::Fork needs it"];
    for (sandbox, reason) in INSISTENT.iter().zip(reasons) {
        assert_unavailable(echo(sandbox, 1), reason);
    }
    assert_unavailable(echo(&AUDITED, 1), "audit mode needs it");
    assert_eq!(AUDITED.audit_report().accesses().len(), 0);
    let forked = caught(|| facades::crust::in_one_call_fork(1));
    assert_unavailable(forked, "even with SANDGATE_BACKEND=none");
}
