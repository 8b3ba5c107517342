//! What runs in the host. A guest that is a fork of it only drops its copies of shared buffers.

mod refusals;
mod events;
#[cfg_attr(not(has_backends), path = "../unsupported/closing.rs")]
mod closing;
#[cfg_attr(not(has_backends), path = "../unsupported/host_locks.rs")]
pub mod host_locks;
pub mod guest_files;
mod backend;
#[cfg_attr(not(has_backends), path = "../unsupported/logs.rs")]
mod logs;
#[cfg_attr(not(has_backends), path = "../unsupported/diagnosis.rs")]
mod diagnosis;
#[cfg(has_backends)]
pub mod required_calls;
pub mod snapshot;
#[cfg_attr(not(has_backends), path = "../unsupported/shared_memory.rs")]
#[allow(unsafe_code)] // copies a buffer for a forked child
mod shared_memory;

pub use backend::{Backend, Config, Control, Instance, NewGuest, Template};
pub use closing::close_without_hanging;
pub use diagnosis::diagnose;
pub use guest_files::GuestFiles;
pub use host_locks::HeldFile;
pub use logs::{LogInbox, with_forwarded_logs};
pub use refusals::{GuestRefusals, Refusal, RefusalLog};
pub use shared_memory::SharedMemory;
#[cfg(has_backends)]
pub use shared_memory::without_copies;
