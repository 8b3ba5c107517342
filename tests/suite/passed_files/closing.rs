//! The host's own copies neither keep a pipe open nor make the host wait for a guest.

use std::io::Write;
use std::mem::forget;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use sandgate_core::guest::Guest;
use sandgate_core::protocol::ToHost;

use super::*;

/// Far longer than any of these calls takes, unless it waits for itself.
const STUCK: Duration = Duration::from_secs(30);

fn ask(mut question: File, answer: &File) -> io::Result<String> {
    question.write_all(TEXT.as_bytes())?;
    drop(question);
    io::read_to_string(answer)
}

/// Checks a function that leads to [`ask`], with a peer that answers at the end of its input.
fn assert_is_answered(call: impl FnOnce(File, &File) -> io::Result<String>) {
    let ((input, question), (answer, mut output)) = (io::pipe().unwrap(), io::pipe().unwrap());
    thread::spawn(move || output.write_all(io::read_to_string(input)?.as_bytes()));
    let answer = call(OwnedFd::from(question).into(), &OwnedFd::from(answer).into());
    assert_eq!(answer.unwrap(), TEXT);
}

fn assert_returns(call: impl FnOnce() + Send + 'static) {
    let call = thread::spawn(call);
    wait_until("the call returns", || call.is_finished());
    call.join().unwrap();
}

/// Makes the last `close` of a socket wait for a peer that does not read.
fn linger(mut socket: &TcpStream) {
    let option = libc::linger { l_onoff: 1, l_linger: 600 };
    let (level, name) = (libc::SOL_SOCKET as usize, libc::SO_LINGER as usize);
    let args = [number(socket), level, name, &raw const option as usize, size_of_val(&option)];
    system_call(libc::SYS_setsockopt, &args).unwrap();
    socket.set_nonblocking(true).unwrap();
    while socket.write(&vec![0; 1 << 20]).is_ok() {}
}

fn connection() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

both_backends!(
    #[test]
    fn a_given_pipe_ends_when_the_guest_closes_it() {
        sandboxes!(SB.timeout(STUCK));
        #[sandboxed(in = SB)]
        fn asked(question: File, answer: &File) -> io::Result<String> {
            ask(question, answer)
        }
        assert_is_answered(asked);
    }

    #[cfg(feature = "async")]
    #[test]
    fn a_given_pipe_ends_in_an_async_call() {
        sandboxes!(SB.timeout(STUCK));
        #[sandboxed(in = SB)]
        async fn asked(question: File, answer: &File) -> io::Result<String> {
            ask(question, answer)
        }
        assert_is_answered(|question, answer| routes::run(asked(question, answer)));
    }

    #[test]
    fn a_given_pipe_ends_in_a_nested_call() {
        sandboxes!(INNER.timeout(STUCK), OUTER.allow_calls(&[&INNER]));
        #[sandboxed(in = INNER)]
        fn asked(question: File, answer: &File) -> io::Result<String> {
            ask(question, answer)
        }
        #[sandboxed(in = OUTER)]
        fn relay(question: File, answer: &File) -> io::Result<String> {
            asked(question, answer)
        }
        assert!(survives(&OUTER, || assert_is_answered(relay)));
        assert_eq!(open_numbers(&OUTER), []);
    }

    #[test]
    fn a_socket_that_a_guest_has_made_linger_does_not_hold_the_host() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn leave(socket: OwnedFd) -> Result<(), Fault> {
            let socket = TcpStream::from(socket);
            Guest::current().unwrap().ask(ToHost::ExportDescriptor(socket.as_raw_fd()));
            linger(&socket);
            Ok(())
        }
        assert_works(&SB);
        let (socket, _peer) = connection();
        assert_returns(|| assert_eq!(kind_of(leave(socket.into())), FaultKind::BadReply));
    }
);

/// Linux keeps a pipe locked while a `splice` into it waits, and its last `close` needs that lock.
#[test]
fn a_pipe_that_a_worker_keeps_locked_does_not_hold_the_host() {
    const BACKEND: Backend = Backend::Process;
    sandboxes!(SB);
    #[sandboxed(in = SB)]
    fn leave() -> Result<(), Fault> {
        let ((reader, writer), (silent, peer)) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
        Guest::current().unwrap().ask(ToHost::ExportDescriptor(reader.as_raw_fd()));
        drop(reader);
        forget(peer);
        thread::spawn(move || {
            system_call(libc::SYS_splice, &[number(&silent), 0, number(&writer), 0, 1, 0])
        });
        thread::sleep(Duration::from_millis(100));
        Ok(())
    }
    assert_returns(|| assert_eq!(kind_of(leave()), FaultKind::BadReply));
}
