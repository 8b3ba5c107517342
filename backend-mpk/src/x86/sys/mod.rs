//! The host's system calls that cannot go through nix, as typed functions.
//!
//! They are raw, because glibc's wrappers would not do. Those set `errno`, which a signal handler
//! and a probe must leave alone. Some are cancellation points, which must not unwind the monitor.
//! Some issue another call than the one that `required_calls` lists, and `signals` wraps others.

#[allow(unsafe_code)] // raw calls, and the loader's symbols
pub mod process;
#[allow(unsafe_code)] // raw calls on keys
pub mod pkey;
#[allow(unsafe_code)] // owns ranges of addresses
pub mod arena;
#[allow(unsafe_code)] // a raw ioctl
pub mod page_map;
#[allow(unsafe_code)] // raw calls on signals
pub mod signal;
#[allow(unsafe_code)] // raw calls on the calling thread
pub mod thread;
#[allow(unsafe_code)] // raw calls on descriptors
pub mod descriptor;
#[allow(unsafe_code)] // raw calls on file locks
pub mod locks;
#[allow(unsafe_code)] // raw calls that wait
pub mod wait;
pub mod flag;
pub mod capabilities;

use std::io;

use sandgate_core::fault::Cause;
use sandgate_core::os::Errno;

/// Turns the errno with which `step` failed into the reason why the backend cannot run.
pub fn failed(step: &'static str) -> impl Fn(Errno) -> Box<Cause> {
    move |errno| Cause::unavailable(step, io::Error::from_raw_os_error(errno))
}
