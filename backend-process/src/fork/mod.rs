//! What the host and the server both need in order to fork.

pub mod child;
#[allow(unsafe_code)] // forks without libc, and handles a signal in the child
mod lock_probe;
pub mod lost_locks;
#[allow(unsafe_code)] // unlocks C's streams
pub mod streams;
