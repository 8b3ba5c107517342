//! A `splice` that waits for input keeps its pipe locked. Whoever reads or closes the pipe meanwhile
//! waits too, and cannot even be killed. That must never be the host or the fork server.

use std::time::Duration;
use std::{fs, process, thread};

use libc::*;

use super::pairs::{option, pair, pass_descriptor, send_descriptor};
use super::*;

const BACKEND: Backend = Backend::Process;
const PAUSE: Duration = Duration::from_millis(300);

fn keep_locked(pipe: usize) {
    let [silent, _] = pair(SOCK_STREAM).unwrap();
    thread::spawn(move || sys!(SYS_splice, silent, 0, pipe, 0, 1, 0));
    thread::sleep(PAUSE);
}

/// Whether a thread of the process stays in a wait that no signal ends.
fn is_stuck(process: u32) -> bool {
    let is_waiting = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") D "))
    };
    (0..10).all(|_| {
        thread::sleep(PAUSE / 3);
        fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten().any(is_waiting)
    })
}

#[test]
fn a_splice_into_a_copy_of_stdout_does_not_block_the_host() {
    sandboxes!(SB.timeout(Duration::from_secs(20)));
    SB.call(|()| keep_locked(sys!(SYS_dup, 1).unwrap()), ()).unwrap();
}

#[test]
fn a_locked_pipe_that_is_sent_to_the_host_does_not_block_it() {
    alone!();
    sandboxes!(SB.allow_network().timeout(Duration::from_secs(20)));
    let plant = |kind: i32| {
        const REQUESTS: usize = 257;
        let socket =
            if kind == SOCK_STREAM { sys!(SYS_dup, 1) } else { pass_descriptor(REQUESTS) }.unwrap();
        assert_eq!(option(socket, SO_TYPE), Ok(kind));
        let [reader, writer] = new_pipe();
        keep_locked(writer);
        // The relay reads nothing while the host's stdout is full.
        let request = [SYS_write as usize, 1, 0, 0];
        sys!(SYS_write, socket, request.as_ptr(), size_of_val(&request)).unwrap();
        thread::sleep(PAUSE);
        send_descriptor(socket, reader).unwrap();
        sys!(SYS_close, reader).unwrap();
    };
    for kind in [SOCK_STREAM, SOCK_SEQPACKET] {
        let (saved, [reader, writer]) = (sys!(SYS_dup, 1).unwrap(), new_pipe());
        super::streams::fill(writer);
        sys!(SYS_dup3, writer, 1, 0).unwrap();
        let (is_blocked, planted) = thread::scope(|scope| {
            let call = scope.spawn(|| SB.call(plant, kind));
            thread::sleep(10 * PAUSE);
            sys!(SYS_read, reader, vec![0u8; 1 << 20].as_mut_ptr(), 1 << 20).unwrap();
            (is_stuck(process::id()), call.join().unwrap())
        });
        SB.reset();
        sys!(SYS_dup3, saved, 1, 0).unwrap();
        assert!(!is_blocked, "{kind}");
        planted.unwrap();
    }
}

#[test]
fn a_locked_pipe_that_is_left_behind_by_a_broker_does_not_block_the_fork_server() {
    const BROKER: usize = 258;
    alone!();
    sandboxes!(SB.timeout(Duration::from_secs(20)));
    assert_works(&SB);
    let server = descendants(process::id())[0];
    // The first message is malformed, so the broker ends without reading the second.
    let plant = |()| {
        let [reader, writer] = new_pipe();
        keep_locked(writer);
        // If the server is quicker, this close is the one that blocks.
        thread::spawn(move || {
            ([0, reader].map(|it| send_descriptor(BROKER, it)), sys!(SYS_close, reader))
        });
        thread::sleep(PAUSE);
    };
    for _ in 0..3 {
        SB.call(plant, ()).unwrap();
        let is_blocked = is_stuck(server);
        crash(&SB);
        assert!(!is_blocked);
    }
}
