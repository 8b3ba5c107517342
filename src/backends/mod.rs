//! The host's side of starting guests, on whichever backend a sandbox gets.

#[cfg(feature = "none")]
#[allow(unsafe_code)] // runs the guest's call loop on a thread of the host
mod none;
#[cfg_attr(has_backends, path = "platform/linux.rs")]
#[cfg_attr(not(has_backends), path = "platform/unsupported.rs")]
mod platform;
mod select;
mod running_guest;
pub mod loans;

pub use platform::start_one_call_fork;
pub use running_guest::RunningGuest;
pub use select::{ActiveBackend, Spawn, config, start};
