//! Socket pairs, which must reach nothing but each other.

use std::io::{self, IoSlice, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::IntoRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use libc::*;

use super::*;

pub fn pair(kind: i32) -> Result<[usize; 2], i32> {
    let mut ends = [0i32; 2];
    sys!(SYS_socketpair, AF_UNIX, kind, 0, ends.as_mut_ptr())?;
    Ok(ends.map(|end| end as usize))
}

/// An `mmsghdr`, which starts with a `msghdr`.
fn message(name: &[u8], parts: &[IoSlice<'_>], control: &[u32]) -> [usize; 8] {
    let name_at = if name.is_empty() { 0 } else { name.as_ptr() as usize };
    let (parts_at, control_at) = (parts.as_ptr() as usize, control.as_ptr() as usize);
    [name_at, name.len(), parts_at, parts.len(), control_at, size_of_val(control), 0, 0]
}

fn local_address(name: &[u8]) -> Vec<u8> {
    [&(AF_UNIX as u16).to_ne_bytes(), name].concat()
}

pub fn option(socket: usize, name: i32) -> Result<i32, i32> {
    let (mut value, mut len) = (0i32, 4u32);
    sys!(SYS_getsockopt, socket, SOL_SOCKET, name, &raw mut value, &raw mut len).map(|_| value)
}

fn converse(kind: i32) -> String {
    let [near, far] = pair(kind | SOCK_NONBLOCK).unwrap();
    let long = vec![b'x'; 5000];
    let parts = [&b"in "[..], b"", b"parts", &long].map(IoSlice::new);
    let mut messages = [&parts[..3], &parts[..1], &parts[..]].map(|it| message(&[], it, &[]));
    let (mut name, mut len, size) = ([0u8; 128], 128u32, 1 << 14);
    let mut bytes = vec![0u8; 6000];
    let answers = (
        (take(far), sys!(SYS_sendto, near, c"plain".as_ptr(), 5, 0, 0, 0), take(far)),
        (sys!(SYS_sendmsg, near, messages.as_ptr(), 0), take(far)),
        (sys!(SYS_sendmmsg, far, messages.as_mut_ptr(), 2, 0), take(near), take(near)),
        sys!(SYS_sendmsg, near, messages[2].as_ptr(), 0),
        sys!(SYS_recvfrom, far, bytes.as_mut_ptr(), bytes.len(), 0, 0, 0),
        sys!(SYS_getpeername, near, name.as_mut_ptr(), &raw mut len),
        sys!(SYS_setsockopt, near, SOL_SOCKET, SO_SNDBUF, &raw const size, 4),
        [SO_SNDBUF, SO_TYPE, SO_DOMAIN, SO_ERROR].map(|name| option(near, name)),
        option(near, SO_PEERCRED) == Ok(std::process::id() as i32),
        sys!(SYS_shutdown, near, SHUT_WR),
        (sys!(SYS_sendmsg, near, messages.as_ptr(), MSG_NOSIGNAL), take(far)),
    );
    let lengths = messages.map(|message| message[7]);
    format!("{answers:?} {lengths:?} {len} {}", String::from_utf8_lossy(&bytes))
}

/// Tries every way to reach `name` with every kind of pair, and counts the calls that succeeded.
fn reach(name: Vec<u8>) -> usize {
    let (address, text) = (local_address(&name), [IoSlice::new(b"escaped")]);
    let mut padded = address.clone();
    padded.resize(128, 0);
    let mut count = 0;
    for [near, far] in
        [SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM, SOCK_RAW].into_iter().flat_map(pair)
    {
        // Under mpk, a child that the host is starting may keep the peer open for a moment.
        sys!(SYS_shutdown, far, SHUT_RDWR).unwrap();
        // A datagram socket whose peer has gone is connected no more.
        sys!(SYS_close, far).unwrap();
        _ = sys!(SYS_sendto, near, c"".as_ptr(), 1, MSG_NOSIGNAL, 0, 0);
        for address in [&address, &padded] {
            let (at, len) = (address.as_ptr(), address.len());
            let mut header = message(address, &text, &[]);
            let answers = [
                sys!(SYS_sendto, near, c"escaped".as_ptr(), 7, MSG_NOSIGNAL, at, len),
                marked!(SYS_sendmsg, near, header.as_ptr(), MSG_NOSIGNAL),
                marked!(SYS_sendmmsg, near, header.as_mut_ptr(), 1, MSG_NOSIGNAL),
                marked!(SYS_connect, near, at, len),
                marked!(SYS_bind, near, at, len),
                marked!(SYS_listen, near, 1),
            ];
            count += answers.iter().flatten().count();
        }
        // These would have the kernel choose an address.
        const SO_PASSPIDFD: i32 = 76;
        let on = 1;
        let answers = [
            marked!(SYS_bind, near, address.as_ptr(), 2),
            marked!(SYS_setsockopt, near, SOL_SOCKET, SO_PASSCRED, &raw const on, 4),
            marked!(SYS_setsockopt, near, SOL_SOCKET, SO_PASSPIDFD, &raw const on, 4),
        ];
        count += answers.iter().flatten().count();
    }
    count
}

pub fn send_descriptor(socket: usize, number: usize) -> Answer {
    let text = [IoSlice::new(b"x")];
    let rights = [20, 0, SOL_SOCKET as u32, SCM_RIGHTS as u32, number as u32, 0];
    let mut header = message(&[], &text, &rights);
    marked!(SYS_sendmsg, socket, header.as_ptr(), MSG_NOSIGNAL)
        .or_else(|_| marked!(SYS_sendmmsg, socket, header.as_mut_ptr(), 1, MSG_NOSIGNAL))
}

/// Sends `number` over a pair, and returns the copy that arrives.
pub fn pass_descriptor(number: usize) -> Answer {
    let ([near, far], mut byte, mut rights) = (pair(SOCK_STREAM)?, [0u8], [0u32; 6]);
    let part = [byte.as_mut_ptr() as usize, 1];
    let mut header = [0, 0, part.as_ptr() as usize, 1, rights.as_mut_ptr() as usize, 24, 0];
    let passed = send_descriptor(near, number)
        .and_then(|_| sys!(SYS_recvmsg, far, header.as_mut_ptr(), MSG_CMSG_CLOEXEC));
    _ = (sys!(SYS_close, near), sys!(SYS_close, far));
    passed.map(|_| rights[4] as usize)
}

/// A connection with unsent bytes, whose last `close` waits for an hour.
fn lingering(address: std::net::SocketAddr) -> usize {
    let (mut stream, for_an_hour) = (TcpStream::connect(address).unwrap(), [1, 3600]);
    stream.set_nonblocking(true).unwrap();
    while stream.write(&[0; 64 << 10]).is_ok() {}
    let number = stream.into_raw_fd() as usize;
    sys!(SYS_setsockopt, number, SOL_SOCKET, SO_LINGER, for_an_hour.as_ptr(), 8).unwrap();
    number
}

both_backends!(
    #[test]
    fn a_pair_needs_no_grant() {
        assert_as_outside!(|_: PathBuf| [SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM].map(converse));
    }

    #[test]
    fn a_connected_pair_works_beside_the_network() {
        assert_as_outside!(|_: PathBuf| [SOCK_STREAM, SOCK_SEQPACKET].map(converse), allow_network);
    }

    #[test]
    fn no_message_follows_one_that_was_cut_short() {
        sandboxes!(SB);
        let send = |()| {
            let ([near, far], half) = (pair(SOCK_STREAM).unwrap(), vec![0; 9 << 20]);
            let reader = std::thread::spawn(move || {
                let mut bytes = vec![0u8; 1 << 20];
                while sys!(SYS_read, far, bytes.as_mut_ptr(), bytes.len()) != Ok(0) {}
            });
            let parts = [&half[..], &half, b"next"].map(IoSlice::new);
            let mut messages = [&parts[..2], &parts[2..]].map(|it| message(&[], it, &[]));
            let count = sys!(SYS_sendmmsg, near, messages.as_mut_ptr(), 2, 0).unwrap();
            sys!(SYS_close, near).unwrap();
            reader.join().unwrap();
            (count, messages[0][7] == 2 * half.len())
        };
        let (count, is_first_whole) = SB.call(send, ()).unwrap();
        assert_eq!(count, if is_first_whole { 2 } else { 1 });
    }

    #[test]
    fn a_pair_reaches_no_address() {
        let scratch = Scratch::new();
        let closed = Sandbox::named("closed").backend(BACKEND).allow_write(granted(&scratch));
        let open = Sandbox::named("open").backend(BACKEND).allow_write(granted(&scratch));
        let sandboxes = [leaked(closed), leaked(open.allow_network())];
        lease!(*sandboxes[0], *sandboxes[1]);
        // Each name serves as a path, and as an abstract name too.
        let paths = ["datagrams", "stream", "unused"].map(|name| scratch.join(name));
        let abstract_name =
            |at: usize| SocketAddr::from_abstract_name(paths[at].as_os_str().as_bytes());
        let receivers =
            [UnixDatagram::bind(&paths[0]), UnixDatagram::bind_addr(&abstract_name(0).unwrap())];
        let listeners =
            [UnixListener::bind(&paths[1]), UnixListener::bind_addr(&abstract_name(1).unwrap())];
        for (sandbox, path) in
            sandboxes.iter().flat_map(|it| paths.iter().map(move |path| (it, path)))
        {
            let path = path.as_os_str().as_bytes();
            for name in [path.to_vec(), [&[0], path].concat()] {
                assert_eq!(sandbox.call(reach, name).unwrap(), 0);
            }
        }
        for receiver in receivers.map(Result::unwrap) {
            receiver.set_nonblocking(true).unwrap();
            assert_eq!(receiver.recv(&mut [0; 8]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        }
        for listener in listeners.map(Result::unwrap) {
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
        }
        assert!(!paths[2].exists());
        UnixListener::bind_addr(&abstract_name(2).unwrap()).unwrap();
    }

    #[test]
    fn a_pair_cannot_find_out_which_addresses_exist() {
        sandboxes!(SB.allow_network());
        let scratch = Scratch::new();
        let _listener = UnixListener::bind(scratch.join("listening")).unwrap();
        std::fs::write(scratch.join("file"), "").unwrap();
        let probe = |path: PathBuf| {
            let (mut address, [near, _]) =
                (local_address(path.as_os_str().as_bytes()), pair(SOCK_STREAM).unwrap());
            let lengths = [address.len(), 110, 128];
            address.resize(128, 0);
            lengths.map(|len| marked!(SYS_connect, near, address.as_ptr(), len))
        };
        let [listening, file, missing] = ["listening", "file", "missing"]
            .map(|name| SB.call(probe, scratch.join(name)).unwrap());
        assert_eq!([listening, file], [missing; 2]);
        assert_eq!(missing[0], Err(EACCES));
    }

    #[test]
    fn a_pair_carries_no_urgent_data() {
        sandboxes!(SB);
        let send = |()| {
            let ([near, _], text) = (pair(SOCK_STREAM).unwrap(), [IoSlice::new(b"x")]);
            let header = message(&[], &text, &[]);
            [
                sys!(SYS_sendto, near, c"x".as_ptr(), 1, MSG_OOB, 0, 0),
                marked!(SYS_sendmsg, near, header.as_ptr(), MSG_OOB),
            ]
        };
        assert_eq!(SB.call(send, ()).unwrap(), [Err(EACCES); 2]);
    }

    /// A worker's filter admits more on the numbers that its supervisor uses.
    #[test]
    fn a_datagram_pair_reaches_no_address_under_any_number() {
        sandboxes!(SB.timeout(std::time::Duration::from_secs(20)));
        let scratch = Scratch::new();
        let receiver = UnixDatagram::bind(scratch.join("socket")).unwrap();
        let attempts = |path: PathBuf| {
            let (address, text) =
                (local_address(path.as_os_str().as_bytes()), [IoSlice::new(b"x")]);
            let (header, [near, _]) = (message(&address, &text, &[]), pair(SOCK_DGRAM).unwrap());
            for number in 0..1100 {
                if marked!(SYS_dup3, near, number, 0).is_ok() {
                    _ = marked!(SYS_sendmsg, number, header.as_ptr(), MSG_DONTWAIT);
                }
            }
        };
        // A worker may not survive the loss of its own descriptors.
        _ = SB.call(attempts, scratch.join("socket"));
        receiver.set_nonblocking(true).unwrap();
        assert_eq!(receiver.recv(&mut [0; 8]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_pair_carries_no_descriptor_of_the_hosts() {
        const SO_PEERPIDFD: i32 = 77;
        sandboxes!(CLOSED, OPEN.allow_network());
        let scratch = Scratch::new();
        let private =
            sys!(SYS_fcntl, open_file(&scratch, O_CLOEXEC), F_DUPFD_CLOEXEC, 200).unwrap();
        assert!(pass_descriptor(private).is_ok());
        for sandbox in [&CLOSED, &OPEN] {
            assert!(sandbox.call(pass_descriptor, private).unwrap().is_err());
            let of_the_peer = |()| option(pair(SOCK_STREAM)?[0], SO_PEERPIDFD);
            assert_eq!(sandbox.call(of_the_peer, ()).unwrap(), Err(EACCES));
        }
        assert_eq!(CLOSED.call(pass_descriptor, 1).unwrap(), Err(EACCES));
    }

    /// Beside the network, a worker can copy its own sockets to the host, and send descriptors over
    /// them. If the discard waited for those to close, the test would hang.
    #[test]
    fn a_lingering_socket_that_is_sent_to_the_host_does_not_hold_up_a_discard() {
        sandboxes!(SB.allow_network().timeout(std::time::Duration::from_secs(10)));
        let plant = |address: std::net::SocketAddr| {
            let is_local_socket = |copy: &usize| option(*copy, SO_DOMAIN) == Ok(AF_UNIX);
            let copies = (0..300).rev().flat_map(pass_descriptor).filter(is_local_socket);
            for socket in copies.take(8) {
                let stream = lingering(address);
                if send_descriptor(socket, stream).is_ok() {
                    // A broker closes its copy at once, and then this is the close that waits.
                    std::thread::spawn(move || sys!(SYS_close, stream));
                    std::thread::sleep(std::time::Duration::from_millis(100));
                }
            }
        };
        let never_reads = TcpListener::bind("127.0.0.1:0").unwrap();
        // If the receiver drops its copy first, it is the guest's own `close` that waits.
        if let Err(fault) = SB.call(plant, never_reads.local_addr().unwrap()) {
            assert_eq!(fault.kind(), FaultKind::Timeout);
        }
        crash(&SB);
        assert_works(&SB);
    }

    #[test]
    fn closing_a_range_of_lingering_sockets_times_out() {
        sandboxes!(SB.allow_network().timeout(std::time::Duration::from_secs(2)));
        let close_all = |address| {
            let [first, .., last] = [address; 4].map(lingering);
            sys!(SYS_close_range, first, last, 0).or_else(|_| sys!(SYS_close, first))
        };
        let never_reads = TcpListener::bind("127.0.0.1:0").unwrap();
        let result = SB.call(close_all, never_reads.local_addr().unwrap());
        assert_eq!(kind_of(result), FaultKind::Timeout);
    }

    #[test]
    fn a_network_socket_is_bound_and_connected_and_sends_messages_as_outside() {
        let steps = |_: PathBuf| {
            let (socket, receiver) = (
                sys!(SYS_socket, AF_INET, SOCK_DGRAM, 0).unwrap(),
                UdpSocket::bind("127.0.0.1:0").unwrap(),
            );
            let address = |port: u16| {
                [&(AF_INET as u16).to_ne_bytes()[..], &port.to_be_bytes(), &[127, 0, 0, 1], &[0; 8]]
                    .concat()
            };
            let (any, to) = (address(0), address(receiver.local_addr().unwrap().port()));
            let (text, mut bytes) = ([IoSlice::new(b"he"), IoSlice::new(b"llo")], [0; 8]);
            let header = message(&to, &text, &[]);
            let bound = [4, 129, 16, 16].map(|len| sys!(SYS_bind, socket, any.as_ptr(), len));
            sys!(SYS_sendmsg, socket, header.as_ptr(), 0).unwrap();
            let (nowhere, connect) =
                ([0u8; 16], |to: &[u8], len| sys!(SYS_connect, socket, to.as_ptr(), len));
            let connected = [
                [connect(&to, 4), connect(&to, 129), connect(&to, 16), put(socket, "x")],
                [connect(&nowhere, 1), connect(&nowhere, 2), put(socket, "x"), Ok(0)],
            ];
            (bound, connected, receiver.recv(&mut bytes).unwrap(), bytes)
        };
        assert_as_outside!(steps, allow_network);
    }
);
