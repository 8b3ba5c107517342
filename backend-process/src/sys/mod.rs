//! The calls that `nix` lacks or that must be raw, behind typed functions.
//!
//! A function that returns core's `Errno`, or nothing, leaves `errno` alone unless it says
//! otherwise.

#[allow(unsafe_code)] // futex calls that keep `errno`
pub mod futex;
#[allow(unsafe_code)] // lets the kernel try a guest's pointers, and issues a guest's calls
pub mod guest_calls;
#[allow(unsafe_code)] // raw forks and wait statuses
pub mod process;
pub mod credentials;
#[allow(unsafe_code)] // descriptors by their numbers
pub mod descriptor;
#[allow(unsafe_code)] // `pselect6` with sets of any size
pub mod poll;
#[allow(unsafe_code)] // marked calls on a worker's sockets
pub mod socket;
#[allow(unsafe_code)] // issues the calls that only a template may
pub mod template;
#[allow(unsafe_code)] // C's streams
pub mod c_stdio;
pub mod registers;
#[allow(unsafe_code)] // reads and changes the kernel's signal frame
pub mod signal_frame;
#[allow(unsafe_code)] // installs handlers
pub mod signals;
#[allow(unsafe_code)] // switches stacks
pub mod stack;
#[allow(unsafe_code, reason = "calls what only one C library has, and writes its private records")]
pub mod c_library;
