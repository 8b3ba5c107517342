//! What runs in a guest: the code that a call names, and the guest's requests to its host.

#[cfg(has_backends)]
#[allow(unsafe_code)] // an `.init_array` hook
pub mod hook;
mod upcalls;
#[allow(unsafe_code)] // lends a stream as a reference that points to nothing
pub mod streams;
pub mod objects;
pub mod locate;
pub mod nested;
#[allow(unsafe_code)] // finds the body that the host has named, and lends it its arguments
pub mod entries;

pub use upcalls::{export_handle, import_handle, release_handle, run_callback};
