//! The calls on a guest's descriptors that use the host's memory.

use std::ffi::c_int;
use std::fs::File;
use std::mem::offset_of;
use std::ptr;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustix::pipe::{PipeFlags, pipe_with};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};

/// Whether `descriptor` is a socket. Some versions of glibc would issue `newfstatat` for it.
pub fn is_socket(descriptor: &Descriptor) -> bool {
    const WORD: usize = size_of::<libc::mode_t>();
    let mut record = [0; size_of::<libc::stat>() / WORD];
    let args = [descriptor.number(), record.as_mut_ptr() as usize];
    // SAFETY: the kernel writes one `stat`, for which `record` has room.
    unsafe { syscall::plain(libc::SYS_fstat, args) }.is_ok()
        && record[offset_of!(libc::stat, st_mode) / WORD] & libc::S_IFMT == libc::S_IFSOCK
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
    let mut time = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let mut size = size_of_val(&time) as libc::socklen_t;
    let (time_at, size_at) = (&raw mut time as usize, &raw mut size as usize);
    let args = [socket, libc::SOL_SOCKET as usize, which as usize, time_at, size_at];
    // SAFETY: the kernel writes at most `size` bytes, which `time` has, and then their number.
    unsafe { syscall::plain(libc::SYS_getsockopt, args) }?;
    Ok(Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64))
}

/// A `struct flock`, in words that include its padding.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FileLock {
    kind_and_whence: u64,
    start: u64,
    len: u64,
    pub process: u64,
}

/// `fcntl` with one of the three `F_OFD_*` commands.
pub fn lock_open_file(file: usize, command: c_int, lock: &mut FileLock) -> Result<usize, Errno> {
    assert!(matches!(command, libc::F_OFD_GETLK | libc::F_OFD_SETLK | libc::F_OFD_SETLKW));
    let args = [file, command as usize, ptr::from_mut(lock) as usize];
    // SAFETY: these commands read and write one `flock`, whose layout `lock` has.
    unsafe { syscall::plain(libc::SYS_fcntl, args) }
}
