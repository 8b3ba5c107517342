//! The `mpk` backend: a guest is a second copy of the program in the host's own address space,
//! under a protection key of its own.
//!
//! This crate is a part of [`sandgate`](https://docs.rs/sandgate). It has no stable interface.
#![deny(unsafe_code)]

// The layers, lowest first.
pub mod elf;
#[cfg(feature = "audit")]
mod observer;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod x86;
#[cfg(not(all(target_arch = "x86_64", target_env = "gnu")))]
#[allow(unsafe_code)] // has the signatures that x86-64 has
mod unsupported;

#[cfg(feature = "audit")]
pub use observer::Observer;
#[cfg(not(all(target_arch = "x86_64", target_env = "gnu")))]
pub use unsupported::*;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
pub use x86::*;
