//! What runs in a worker. None of it is trusted once the first call has run.

mod state;
mod lost_locks;
mod output;
#[allow(unsafe_code)] // follows the guest's pointers, and issues its calls
mod guest_thread;
mod process;
mod signal_calls;
mod sockets;
#[allow(unsafe_code)] // is a signal handler, and ends threads
mod supervisor;
#[allow(unsafe_code)] // unmaps what the host names, and runs the code that it names
mod link;
mod start;

pub use start::{FromHost, FromServer, become_worker};
pub use state::{STACK_GUARD, WorkerConfig};
pub use supervisor::Supervisor;
