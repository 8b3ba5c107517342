//! What runs in a worker. None of it is trusted once the first call has run.

mod hidden;
mod state;
mod lost_locks;
mod output;
mod streams;
#[allow(unsafe_code)] // follows the guest's pointers, and issues its calls
mod guest_thread;
mod process;
#[allow(unsafe_code, reason = "maps what a guest has asked for")]
mod shared_memory;
#[allow(unsafe_code)] // issues the guest's calls
mod numbers;
mod termination;
pub mod signals;
mod sockets;
mod files;
#[allow(unsafe_code)] // is a signal handler, and ends threads
mod supervisor;
#[allow(unsafe_code)] // unmaps what the host names, and runs the code that it names
mod link;
mod start;

pub use hidden::{DescriptorLayout, Hidden};
pub use start::{FromHost, FromServer, become_worker};
pub use state::{OWN_ID, STACK_GUARD, WorkerConfig};
pub use supervisor::Supervisor;
