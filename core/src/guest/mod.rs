//! What runs in a guest: its entry before `main`, and its call loop.

#[cfg(has_backends)]
#[allow(unsafe_code)] // runs the program's constructors
pub mod entry;
mod link;
mod globals;
#[cfg(has_backends)]
mod allocator;
#[cfg_attr(not(has_backends), path = "../unsupported/backtrace.rs")]
#[allow(unsafe_code)] // calls the unwinder
pub mod backtrace;
#[cfg_attr(not(has_backends), path = "../unsupported/output.rs")]
#[allow(unsafe_code)] // flushes C's stdout
mod output;
mod panic;
#[cfg(has_backends)]
mod logs;
#[allow(unsafe_code)] // calls code by its offset
mod call_loop;
#[allow(unsafe_code)] // shares the mailbox between threads
mod channel;
#[cfg(has_backends)]
#[allow(unsafe_code)] // enters the call loop
mod start;

pub use call_loop::{Entry, Guest, run_call_loop_on_thread};
pub use channel::UpcallChannel;
pub use globals::{config, crash_log, fail, in_guest, quit};
pub use link::{HostLink, SharedExchange};
#[cfg(has_backends)]
pub use {
    output::abandon_stdout,
    start::{prepare, run_call_loop},
};
