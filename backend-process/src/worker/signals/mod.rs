//! A guest's signals. The kernel keeps its timers, its pending signals and most of its mask.
//!
//! It ends a process that faults, or makes a trapped call, with that signal blocked. So the
//! [`RESERVED`](crate::sys::signals::RESERVED) signals are blocked only in the guest's eyes, and
//! each handler of the guest's is entered through one that unblocks them. That also covers the
//! masks of `ppoll` and its like, under which only a handler can run.

mod cancellation;
mod mask;
mod table;
#[allow(unsafe_code)] // is a signal handler, and calls the guest's
mod delivery;
mod actions;
mod stack;
#[allow(unsafe_code)] // issues the guest's calls
mod calls;

pub use actions::{adopt_handlers, has_handler_that_may_write, install_actions, start_in_worker};
pub use calls::{SENDING_CALLS, as_marked_signal};
pub use cancellation::stand_in_for;
pub use delivery::deliver_reserved;
