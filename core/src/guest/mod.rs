//! What runs in a guest: its entry before `main`, and its call loop.

#[allow(unsafe_code)] // runs the program's constructors
pub mod entry;
mod link;
mod globals;
mod allocator;
#[allow(unsafe_code)] // calls the unwinder
pub mod backtrace;
#[allow(unsafe_code)] // flushes C's stdout
mod output;
mod panic;
mod logs;
#[allow(unsafe_code)] // calls code by its offset
mod call_loop;
#[allow(unsafe_code)] // shares the mailbox between threads
mod channel;

pub use call_loop::{Entry, Guest, prepare, run_call_loop, run_call_loop_on_thread};
pub use channel::UpcallChannel;
pub use globals::{config, crash_log, fail, in_guest, quit};
pub use link::{HostLink, SharedExchange};
pub use output::abandon_stdout;
