//! The calls on a guest's descriptors that use the host's memory.

use std::ffi::c_int;
use std::fs::File;
use std::mem::offset_of;
use std::time::Duration;

use bytemuck::Pod;
use rustix::pipe::{PipeFlags, pipe_with};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};

/// A file's device and inode.
pub type FileId = [u64; 2];

#[derive(Clone, Copy)]
pub struct FileFacts {
    pub id: FileId,
    /// One of the `S_IF*` values.
    pub kind: libc::mode_t,
    /// How many names it has.
    pub links: u64,
}

/// `fstat`. Some versions of glibc would issue `newfstatat` for it.
pub fn facts_of(descriptor: &Descriptor) -> Result<FileFacts, Errno> {
    let mut record = [0u64; size_of::<libc::stat>() / 8];
    // SAFETY: the kernel writes one `stat`, for which `record` has room.
    unsafe {
        syscall::plain(libc::SYS_fstat, [descriptor.number(), record.as_mut_ptr() as usize])
    }?;
    let field = |offset: usize| record[offset / 8];
    Ok(FileFacts {
        id: [offset_of!(libc::stat, st_dev), offset_of!(libc::stat, st_ino)].map(field),
        kind: field(offset_of!(libc::stat, st_mode)) as libc::mode_t & libc::S_IFMT,
        links: field(offset_of!(libc::stat, st_nlink)),
    })
}

/// A copy above the standard numbers, which closes on exec.
pub fn duplicate(descriptor: &Descriptor) -> Result<Descriptor, Errno> {
    let args = [descriptor.number(), libc::F_DUPFD_CLOEXEC as usize, 3];
    // SAFETY: the call takes only integers, and the descriptor that it returns is new.
    unsafe { Ok(Descriptor::own(syscall::plain(libc::SYS_fcntl, args)?)) }
}

/// The reading and the writing end of a new pipe.
pub fn pipe(flags: c_int) -> Result<[Descriptor; 2], Errno> {
    let ends = pipe_with(PipeFlags::from_bits_retain(flags as u32));
    let (read, write) = ends.map_err(rustix::io::Errno::raw_os_error)?;
    Ok([read, write].map(|end| File::from(end).into()))
}

/// Two new local sockets that are connected to each other.
pub fn socket_pair(kind: c_int, protocol: c_int) -> Result<[Descriptor; 2], Errno> {
    let mut ends: [c_int; 2] = [-1; 2];
    let args = [libc::AF_UNIX as usize, kind as usize, protocol as usize, &raw mut ends as usize];
    // SAFETY: the kernel writes the numbers of two new descriptors, for which `ends` has room.
    unsafe {
        syscall::plain(libc::SYS_socketpair, args)?;
        Ok(ends.map(|end| Descriptor::own(end as usize)))
    }
}

/// The `AF_*` value of a socket.
pub fn socket_family(socket: usize) -> Result<c_int, Errno> {
    socket_option(socket, libc::SO_DOMAIN)
}

/// The `SOCK_*` value of a socket.
pub fn socket_kind(socket: usize) -> Result<c_int, Errno> {
    socket_option(socket, libc::SO_TYPE)
}

fn socket_option<T: Pod>(socket: usize, name: c_int) -> Result<T, Errno> {
    let (mut value, mut size) = (T::zeroed(), size_of::<T>() as libc::socklen_t);
    let (value_at, size_at) = (&raw mut value as usize, &raw mut size as usize);
    let args = [socket, libc::SOL_SOCKET as usize, name as usize, value_at, size_at];
    // SAFETY: the kernel writes at most `size` bytes, which `value` has, and then their number.
    unsafe { syscall::plain(libc::SYS_getsockopt, args) }.map(|_| value)
}

/// Turns `SO_LINGER` off.
pub fn stop_lingering(socket: &Descriptor) {
    let off = libc::linger { l_onoff: 0, l_linger: 0 };
    let (level, name) = (libc::SOL_SOCKET as usize, libc::SO_LINGER as usize);
    let args = [socket.number(), level, name, &raw const off as usize, size_of_val(&off)];
    // SAFETY: the kernel only reads `off`.
    let _ = unsafe { syscall::plain(libc::SYS_setsockopt, args) };
}

/// One of a socket's two timeouts.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum SocketTimeout {
    Receive = libc::SO_RCVTIMEO,
    Send = libc::SO_SNDTIMEO,
}

/// Reads a timeout. Zero means that there is none.
pub fn socket_timeout(socket: usize, which: SocketTimeout) -> Result<Duration, Errno> {
    let [seconds, microseconds]: [u64; 2] = socket_option(socket, which as c_int)?;
    Ok(Duration::from_secs(seconds) + Duration::from_micros(microseconds))
}
