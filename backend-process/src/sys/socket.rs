//! Bytes and descriptors on a Unix socket.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr;

use nix::sys::socket::MsgFlags;
use rustix::io::retry_on_intr;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};

/// An `iovec`: an address and a length.
pub type IoVec = [usize; 2];

const MOST_DESCRIPTORS: usize = 4;

/// An `SCM_RIGHTS` message with room for [`MOST_DESCRIPTORS`].
#[repr(C)]
struct ScmRights {
    header: libc::cmsghdr,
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
    let (count, numbers) = receive_numbers(socket, bytes, flags)?;
    // SAFETY: the descriptors are new.
    Ok((count, numbers.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect()))
}

/// Like [`receive`], but keeps only one descriptor. It neither allocates nor sets `errno`, so a
/// worker's supervisor may call it.
pub fn receive_one(socket: RawFd, bytes: &mut [u8]) -> Result<(usize, Option<Descriptor>), Errno> {
    let (count, numbers) = receive_numbers(socket, bytes, MsgFlags::empty())?;
    // SAFETY: the descriptors are new.
    Ok((count, numbers.map(|number| unsafe { Descriptor::own(number as usize) }).last()))
}

fn receive_numbers(
    socket: RawFd,
    bytes: &mut [u8],
    flags: MsgFlags,
) -> Result<(usize, impl Iterator<Item = RawFd> + use<>), Errno> {
    let header = libc::cmsghdr { cmsg_len: 0, cmsg_level: 0, cmsg_type: 0 };
    let mut rights = ScmRights { header, descriptors: [-1; MOST_DESCRIPTORS] };
    let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let mut message = libc::msghdr {
        msg_name: ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: &raw mut vector,
        msg_iovlen: 1,
        msg_control: (&raw mut rights).cast(),
        msg_controllen: size_of::<ScmRights>(),
        msg_flags: 0,
    };
    let flags = (flags | MsgFlags::MSG_CMSG_CLOEXEC).bits();
    let args = [socket as usize, &raw mut message as usize, flags as usize];
    let count = loop {
        // SAFETY: the kernel writes only `message`, and `bytes` and `rights` within the sizes that
        // it gives for them.
        match unsafe { syscall::marked(libc::SYS_recvmsg, args) } {
            Err(libc::EINTR) => {}
            received => break received?,
        }
    };
    let kind = (rights.header.cmsg_level, rights.header.cmsg_type);
    let has_rights = kind == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    // The kernel has overwritten the -1 of each slot in which it put a new descriptor.
    Ok((count, rights.descriptors.into_iter().take_while(move |number| has_rights && *number >= 0)))
}

/// `writev` with the mark. The parts may lie at any address.
pub fn write_vectored(socket: RawFd, parts: &[IoVec]) -> Result<usize, Errno> {
    let args = [socket as usize, parts.as_ptr() as usize, parts.len()];
    // SAFETY: the kernel only reads the parts, and refuses a bad address.
    unsafe { syscall::marked(libc::SYS_writev, args) }
}
