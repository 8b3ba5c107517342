//! Linux and the C library, behind typed functions. Nothing here knows of calls or of the policy.

mod locking;
pub mod numbers;
#[allow(unsafe_code)] // calls what only one C library has
pub mod c_library;
#[allow(unsafe_code)] // the system call instruction
pub mod syscall;
#[allow(unsafe_code)] // declares functions of libc
pub mod process;
#[allow(unsafe_code, reason = "marked calls on limits and scheduling")]
pub mod attributes;
#[allow(unsafe_code)] // sets masks that libc would alter
pub mod signals;
#[allow(unsafe_code)] // owns descriptors by their numbers
pub mod descriptor;
#[allow(unsafe_code)] // marked calls on paths
pub mod paths;
#[allow(unsafe_code)] // owns mappings
pub mod mapping;
#[allow(unsafe_code)] // asks about a number that may not be open
pub mod opening;
pub mod memfd;
#[allow(unsafe_code)] // reads memory that a guest may be changing
pub mod read_once;
#[allow(unsafe_code)] // copies between raw pointers
pub mod bulk_copy;
#[allow(unsafe_code)] // keeps a value behind an atomic pointer
pub mod fork;
pub mod maps;
#[allow(unsafe_code)] // looks for weak symbols
pub mod checkers;
#[allow(unsafe_code)] // reads a section that LLVM makes
pub mod coverage;
#[allow(unsafe_code)] // reads the loader's tables
pub mod image;
pub mod stdio;
pub mod files;
#[allow(unsafe_code)] // starts a child that shares memory
pub mod probe;
#[allow(unsafe_code)] // installs filters, and tries arbitrary calls behind one
pub mod seccomp;
pub mod cpus;
#[allow(unsafe_code)] // starts threads without std
pub mod threads;
#[allow(unsafe_code, reason = "mounts in a child that shares memory")]
pub mod tmpfs;
#[allow(unsafe_code, reason = "commands of `fcntl` that no crate wraps")]
pub mod lease;
pub mod memory_files;

pub use std::os::fd;

pub use locking::lock;
pub use syscall::Errno;
