//! Why a guest's state cannot be kept as a snapshot. Both backends refuse the same things.
//!
//! Files in the guest's own `/tmp` are no reason: they go with it, and each later guest has an empty
//! one. Nor is a shared mapping of a file that has a name, which lies outside every guest anyway.

use std::fmt::Display;
use std::time::Duration;

use crate::fault::{Cause, FaultKind};

/// How long a thread may take to end. One that has been joined can still be on its way out.
pub const THREAD_GRACE: Duration = Duration::from_secs(1);

fn refused(what: impl Display) -> Box<Cause> {
    Cause::new(FaultKind::Denied, format!("no snapshot was kept: the function {what}"))
}

/// Only the thread that ran the function can be carried over.
pub fn threads_left(count: usize) -> Box<Cause> {
    let threads = if count == 1 { "a thread".into() } else { format!("{count} threads") };
    refused(format_args!("left {threads} running; join each one, or start it in `setup`"))
}

/// `kind` is what is open, such as "a pipe". Guests would share it.
pub fn descriptor_left(number: i32, kind: &str) -> Box<Cause> {
    refused(format_args!(
        "left {kind} open at descriptor {number}, which guests would share; close it, or open it in `setup`"
    ))
}

/// Shared memory that is anonymous, or of a file without a name or in the guest's own `/tmp`.
pub fn shared_memory_left(address: usize) -> Box<Cause> {
    refused(format_args!(
        "left shared memory mapped at {address:#x}, which guests would share; unmap it, or map it in `setup`"
    ))
}

/// That directory goes with the guest.
pub fn working_directory_in_temp_dir() -> Box<Cause> {
    refused("left its working directory in its own /tmp, which later guests do not have")
}

/// A handle has one owner.
pub fn handles_left() -> Box<Cause> {
    refused("kept a handle of another sandbox; drop it, or get it in `setup`")
}

/// What [`descriptor_left`] calls a descriptor that cannot be opened again, given its `st_mode` and
/// `st_nlink`. Returns `None` for one that can.
#[cfg(has_backends)]
pub fn unshareable_kind(mode: u32, links: u64, is_in_temp_dir: bool) -> Option<&'static str> {
    Some(match mode & libc::S_IFMT {
        libc::S_IFIFO => "a pipe",
        libc::S_IFSOCK => "a socket",
        libc::S_IFREG | libc::S_IFDIR if links == 0 => "a file without a name",
        libc::S_IFREG | libc::S_IFDIR if is_in_temp_dir => "a file of its own /tmp",
        libc::S_IFREG | libc::S_IFDIR | libc::S_IFCHR | libc::S_IFBLK => return None,
        _ => "an eventfd, an epoll instance or the like",
    })
}
