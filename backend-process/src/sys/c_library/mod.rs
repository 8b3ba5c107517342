//! What glibc and musl do differently, behind one interface.

#[cfg(target_env = "gnu")]
mod glibc;
#[cfg(target_env = "musl")]
mod musl;

#[cfg(target_env = "gnu")]
pub use glibc::*;
#[cfg(target_env = "musl")]
pub use musl::*;
