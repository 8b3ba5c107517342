//! The host's side of starting guests, on whichever backend a sandbox gets.

#[cfg(feature = "none")]
#[allow(unsafe_code)] // runs the guest's call loop on a thread of the host
mod none;
mod select;
mod running_guest;
pub mod loans;

pub use running_guest::RunningGuest;
pub use select::{ActiveBackend, Spawn, config, start};
