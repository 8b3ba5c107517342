//! Bytes and descriptors on a Unix socket.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::MsgFlags;
use rustix::io::retry_on_intr;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};

use super::descriptor::marked_number;

/// An `iovec`: an address and a length.
pub type IoVec = [usize; 2];

const MOST_DESCRIPTORS: usize = 4;

/// The kernel's `msghdr`. musl's has narrower lengths, as has its `cmsghdr`.
#[repr(C)]
struct Message {
    name: usize,
    name_len: u32,
    vectors: *const IoVec,
    vector_count: usize,
    control: *mut ScmRights,
    control_len: usize,
    flags: i32,
}

impl Message {
    fn new(vectors: &[IoVec], control: *mut ScmRights, control_len: usize) -> Self {
        let (vectors, vector_count) = (vectors.as_ptr(), vectors.len());
        Self { name: 0, name_len: 0, vectors, vector_count, control, control_len, flags: 0 }
    }
}

/// The kernel's `cmsghdr`.
#[repr(C)]
struct ControlHeader {
    len: usize,
    level: i32,
    kind: i32,
}

/// An `SCM_RIGHTS` message with room for [`MOST_DESCRIPTORS`].
#[repr(C)]
struct ScmRights {
    header: ControlHeader,
    descriptors: [RawFd; MOST_DESCRIPTORS],
}

/// Sends `bytes` with `descriptors`. A closed socket raises no `SIGPIPE`. A worker's filter does not
/// admit it. nix's `sendmsg` would count on the allocator to align a vector of bytes.
pub fn send(
    socket: &UnixStream,
    mut bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
    flags: MsgFlags,
) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut rights = SendAncillaryBuffer::new(&mut room);
    assert!(descriptors.is_empty() || rights.push(SendAncillaryMessage::ScmRights(descriptors)));
    let flags = SendFlags::from_bits_retain(flags.bits() as u32) | SendFlags::NOSIGNAL;
    while !bytes.is_empty() {
        bytes = &bytes
            [retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut rights, flags))?..];
        rights.clear();
    }
    Ok(())
}

/// Receives some bytes, and the descriptors that came with them. It carries the mark.
pub fn receive(
    socket: RawFd,
    bytes: &mut [u8],
    flags: MsgFlags,
) -> Result<(usize, Vec<OwnedFd>), Errno> {
    let (count, numbers) = uninterrupted(|| receive_numbers(socket, bytes, flags))?;
    // SAFETY: the descriptors are new.
    Ok((count, numbers.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect()))
}

/// Like [`receive`], but keeps only one descriptor. It neither allocates nor sets `errno`, so a
/// worker's supervisor may call it.
pub fn receive_one(
    socket: RawFd,
    bytes: &mut [u8],
    flags: MsgFlags,
) -> Result<(usize, Option<Descriptor>), Errno> {
    let (count, numbers) = uninterrupted(|| receive_numbers(socket, bytes, flags))?;
    // SAFETY: the descriptors are new.
    Ok((count, numbers.map(|number| unsafe { Descriptor::own(number as usize) }).last()))
}

/// Like [`receive_one`], for a byte that comes with `N` descriptors.
pub fn receive_several<const N: usize>(socket: RawFd) -> Result<[Descriptor; N], Errno> {
    let (_, numbers) = uninterrupted(|| receive_numbers(socket, &mut [0], MsgFlags::empty()))?;
    // SAFETY: the descriptors are new.
    let mut received = numbers.map(|number| unsafe { Descriptor::own(number as usize) });
    let all: [_; N] = std::array::from_fn(|_| received.next());
    received.for_each(drop);
    // The kernel drops those for which no number is free.
    all.iter().all(Option::is_some).then(|| all.map(Option::unwrap)).ok_or(libc::EMFILE)
}

/// Waits until there is a message, and leaves it there. A signal may interrupt it.
pub fn await_message(socket: RawFd) -> Result<(), Errno> {
    let args = [marked_number(socket), 0, 0, libc::MSG_PEEK as usize];
    // SAFETY: with no room for bytes or an address, the kernel writes nothing.
    unsafe { syscall::plain(libc::SYS_recvfrom, args) }.map(drop)
}

fn uninterrupted<T>(mut attempt: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    loop {
        match attempt() {
            Err(libc::EINTR) => {}
            result => return result,
        }
    }
}

fn receive_numbers(
    socket: RawFd,
    bytes: &mut [u8],
    flags: MsgFlags,
) -> Result<(usize, impl Iterator<Item = RawFd> + use<>), Errno> {
    let header = ControlHeader { len: 0, level: 0, kind: 0 };
    let mut rights = ScmRights { header, descriptors: [-1; MOST_DESCRIPTORS] };
    let vectors = [[bytes.as_mut_ptr() as usize, bytes.len()]];
    let mut message = Message::new(&vectors, &mut rights, size_of::<ScmRights>());
    let flags = (flags | MsgFlags::MSG_CMSG_CLOEXEC).bits();
    let args = [marked_number(socket), &raw mut message as usize, flags as usize];
    // SAFETY: the kernel writes only `message`, and `bytes` and `rights` within the sizes that it
    // gives for them.
    let count = unsafe { syscall::marked(libc::SYS_recvmsg, args) }?;
    let kind = (rights.header.level, rights.header.kind);
    let has_rights = kind == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    // The kernel has overwritten the -1 of each slot in which it put a new descriptor.
    Ok((count, rights.descriptors.into_iter().take_while(move |number| has_rights && *number >= 0)))
}

/// Sends one message with the mark. It neither allocates nor sets `errno`.
pub fn send_marked(socket: RawFd, parts: [&[u8]; 2], descriptors: &[RawFd]) -> Result<(), Errno> {
    send_with_mark(syscall::MARK, socket, parts, descriptors)
}

pub(super) fn send_with_mark(
    mark: u32,
    socket: RawFd,
    parts: [&[u8]; 2],
    descriptors: &[RawFd],
) -> Result<(), Errno> {
    let size = size_of::<ControlHeader>() + size_of_val(descriptors);
    let header = ControlHeader { len: size, level: libc::SOL_SOCKET, kind: libc::SCM_RIGHTS };
    let mut rights = ScmRights { header, descriptors: [-1; MOST_DESCRIPTORS] };
    rights.descriptors[..descriptors.len()].copy_from_slice(descriptors);
    let vectors = parts.map(|part| [part.as_ptr() as usize, part.len()]);
    let message =
        Message::new(&vectors, &mut rights, if descriptors.is_empty() { 0 } else { size });
    let (message, flags) = (&raw const message as usize, libc::MSG_NOSIGNAL as usize);
    let args = [socket as usize, message, flags, 0, 0, mark as usize];
    // SAFETY: the kernel only reads `message`, and the parts and rights within their sizes.
    uninterrupted(|| unsafe { syscall::plain(libc::SYS_sendmsg, args) }).map(drop)
}

/// `writev` with the mark. The parts may lie at any address.
pub fn write_vectored(socket: RawFd, parts: &[IoVec]) -> Result<usize, Errno> {
    let args = [socket as usize, parts.as_ptr() as usize, parts.len()];
    // SAFETY: the kernel only reads the parts, and refuses a bad address.
    unsafe { syscall::marked(libc::SYS_writev, args) }
}
