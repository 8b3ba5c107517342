//! Calls on descriptors: input and output, copies, flags, locks, pipes and socket pairs.

use std::mem;

use fastrand::Rng;
use libc::*;
use serde::{Deserialize, Serialize};

use super::choices::{Named, Names, descriptor, offset, pick};
use super::outcome::{Failure, Outcome, bytes, check, number, status};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    Read(c_int, usize),
    Write(c_int, String),
    Pread(c_int, usize, i64),
    Pwrite(c_int, String, i64),
    Seek(c_int, i64, Named),
    Ftruncate(c_int, i64),
    Fstat(c_int),
    Fsync(c_int),
    CopyFileRange { from: c_int, to: c_int, len: usize },
    Close(c_int),
    CloseRange(c_uint, c_uint, Named),
    Dup(c_int),
    Dup2(c_int, c_int),
    Dup3(c_int, c_int, Named),
    DupFrom(c_int, Named, c_int),
    GetFd(c_int),
    GetFl(c_int),
    SetFlags(c_int, Named, Named),
    BytesToRead(c_int),
    Flock(c_int, Named),
    Lock { fd: c_int, command: Named, kind: Named, start: i64, len: i64 },
    Pipe(Named),
    SocketPair(Named),
    Shutdown(c_int, Named),
    Poll([c_int; 3]),
}

/// Frees the standard descriptors, so that the steps can use every number from 0 up.
pub fn start() {
    for fd in 0..3 {
        // SAFETY: nothing is printed from here on.
        unsafe { close(fd) };
    }
}

impl Call {
    pub fn any(rng: &mut Rng) -> Self {
        let (fd, other, size) = (descriptor(rng), descriptor(rng), pick(rng, &[0, 1, 8, 30]));
        let text = (0..size).map(|_| rng.lowercase()).collect();
        match rng.u8(..35) {
            0..3 => Self::Read(fd, size),
            3..6 => Self::Write(fd, text),
            6 => Self::Pread(fd, size, offset(rng)),
            7 => Self::Pwrite(fd, text, offset(rng)),
            8 => {
                Self::Seek(fd, offset(rng), Named::one_of(rng, named![SEEK_SET SEEK_CUR SEEK_END]))
            }
            9 => Self::Ftruncate(fd, offset(rng)),
            10 => Self::Fstat(fd),
            11 if rng.u8(..4) == 0 => Self::Fsync(fd),
            11 => Self::CopyFileRange { from: fd, to: other, len: size },
            12..14 => Self::Close(fd),
            14 => {
                let flags = Named::some_of(rng, named![CLOSE_RANGE_CLOEXEC]);
                Self::CloseRange(rng.u32(3..9), rng.u32(4..12), flags)
            }
            15 => Self::Dup(fd),
            16..18 => Self::Dup2(fd, other),
            18 => Self::Dup3(fd, other, Named::some_of(rng, named![O_CLOEXEC O_APPEND])),
            19 => Self::DupFrom(fd, Named::one_of(rng, named![F_DUPFD F_DUPFD_CLOEXEC]), other),
            20 => Self::GetFd(fd),
            21 => Self::GetFl(fd),
            22 => {
                let (command, flags): (Names, Names) = match rng.bool() {
                    true => (named![F_SETFD], named![FD_CLOEXEC]),
                    false => (named![F_SETFL], named![O_APPEND O_NONBLOCK O_RDWR]),
                };
                Self::SetFlags(fd, Named::one_of(rng, command), Named::some_of(rng, flags))
            }
            23 => Self::BytesToRead(fd),
            24..26 => Self::Flock(fd, Named::one_of(rng, named![LOCK_SH LOCK_EX LOCK_UN])),
            26..31 => Self::Lock {
                fd,
                command: Named::one_of(
                    rng,
                    named![F_SETLK F_SETLK F_GETLK F_OFD_SETLK F_OFD_GETLK],
                ),
                kind: Named::one_of(rng, named![F_RDLCK F_WRLCK F_WRLCK F_UNLCK]),
                start: rng.i64(0..6),
                len: rng.i64(-1..6),
            },
            31 => Self::Pipe(Named::some_of(rng, named![O_CLOEXEC O_NONBLOCK])),
            32 => {
                let kind = Named::one_of(rng, named![SOCK_STREAM SOCK_DGRAM SOCK_SEQPACKET]);
                Self::SocketPair(kind.with_some_of(rng, named![SOCK_CLOEXEC SOCK_NONBLOCK]))
            }
            33 => Self::Shutdown(fd, Named::one_of(rng, named![SHUT_RD SHUT_WR SHUT_RDWR])),
            _ => Self::Poll([fd, other, descriptor(rng)]),
        }
    }

    pub fn make(&self) -> Outcome {
        // SAFETY: each buffer has the size that is passed with it, or that the command takes. The
        // descriptors belong to the sequence.
        unsafe {
            match *self {
                Self::Read(fd, size) => {
                    without_waiting(fd, || bytes(size, |to| read(fd, to, size)))
                }
                Self::Write(fd, ref text) => {
                    without_waiting(fd, || number(write(fd, text.as_ptr().cast(), text.len())))
                }
                Self::Pread(fd, size, at) => bytes(size, |to| pread(fd, to, size, at)),
                Self::Pwrite(fd, ref text, at) => {
                    number(pwrite(fd, text.as_ptr().cast(), text.len(), at))
                }
                Self::Seek(fd, by, ref from) => number(lseek(fd, by, from.value)),
                Self::Ftruncate(fd, len) => number(ftruncate(fd, len)),
                Self::Fstat(fd) => status(|status| fstat(fd, status)),
                Self::Fsync(fd) => number(fsync(fd)),
                Self::CopyFileRange { from, to, len } => {
                    let current = std::ptr::null_mut();
                    number(copy_file_range(from, current, to, current, len, 0))
                }
                Self::Close(fd) => number(close(fd)),
                Self::CloseRange(first, last, ref flags) => {
                    number(syscall(SYS_close_range, first, last, flags.value))
                }
                Self::Dup(fd) => number(dup(fd)),
                Self::Dup2(fd, to) => number(dup2(fd, to)),
                Self::Dup3(fd, to, ref flags) => number(dup3(fd, to, flags.value)),
                Self::DupFrom(fd, ref command, lowest) => number(fcntl(fd, command.value, lowest)),
                Self::GetFd(fd) => number(fcntl(fd, F_GETFD)),
                Self::GetFl(fd) => Ok(format!("0{:o}", status_flags(fd)?)),
                Self::SetFlags(fd, ref command, ref flags) => {
                    number(fcntl(fd, command.value, flags.value))
                }
                Self::BytesToRead(fd) => {
                    let mut count: c_int = 0;
                    check(ioctl(fd, FIONREAD, &mut count))?;
                    number(count)
                }
                Self::Flock(fd, ref kind) => number(flock(fd, kind.value | LOCK_NB)),
                Self::Lock { fd, ref command, ref kind, start, len } => {
                    let l_type = kind.value as c_short;
                    let mut lock = flock { l_type, l_start: start, l_len: len, ..mem::zeroed() };
                    check(fcntl(fd, command.value, &mut lock))?;
                    let flock { l_type, l_start, l_len, l_pid, .. } = lock;
                    let holder =
                        if l_pid == getpid() { "self".to_owned() } else { l_pid.to_string() };
                    Ok(format!("type {l_type}, {l_len} bytes from {l_start}, held by {holder}"))
                }
                Self::Pipe(ref flags) => pair(|ends| pipe2(ends, flags.value)),
                Self::SocketPair(ref kind) => pair(|ends| socketpair(AF_UNIX, kind.value, 0, ends)),
                Self::Shutdown(fd, ref how) => number(shutdown(fd, how.value)),
                Self::Poll(fds) => {
                    let events = POLLIN | POLLOUT | POLLRDHUP;
                    let mut watched = fds.map(|fd| pollfd { fd, events, revents: 0 });
                    let ready = check(poll(watched.as_mut_ptr(), watched.len() as nfds_t, 0))?;
                    Ok(format!("{ready} {:x?}", watched.map(|one| one.revents)))
                }
            }
        }
    }
}

/// `F_GETFL`, without `O_NOFOLLOW`. The manual lists that a guest does not see that bit there.
pub fn status_flags(fd: c_int) -> Result<c_int, Failure> {
    // SAFETY: the command takes no argument.
    check(unsafe { fcntl(fd, F_GETFL) }).map(|flags| flags & !O_NOFOLLOW)
}

fn pair(make: impl FnOnce(*mut c_int) -> c_int) -> Outcome {
    let mut ends = [-1; 2];
    check(make(ends.as_mut_ptr()))?;
    Ok(format!("{ends:?}"))
}

/// Nobody else would end a wait.
fn without_waiting(fd: c_int, transfer: impl FnOnce() -> Outcome) -> Outcome {
    // SAFETY: these commands take a number. If `fd` is not open they all fail, as does the transfer.
    unsafe {
        let flags = fcntl(fd, F_GETFL);
        fcntl(fd, F_SETFL, flags | O_NONBLOCK);
        let outcome = transfer();
        fcntl(fd, F_SETFL, flags);
        outcome
    }
}
