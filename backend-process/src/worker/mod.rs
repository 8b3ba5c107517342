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
mod descriptors;
mod leftovers;
mod offspring;
#[allow(unsafe_code)] // is a signal handler, and ends threads
mod supervisor;
mod template;
#[allow(unsafe_code)] // unmaps what the host names, and runs the code that it names
mod link;
mod start;

pub use hidden::{DescriptorLayout, Hidden};
pub use offspring::LONGEST_OFFSPRING_FILTER;
pub use start::{FromHost, FromServer, TemplateRules, become_worker};
#[cfg(test)]
pub use state::insert_id;
pub use state::{OWN_ID, STACK_GUARD, WorkerConfig};
pub use supervisor::Supervisor;
