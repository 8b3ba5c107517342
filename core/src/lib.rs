//! What sandgate's backends share.
//!
//! This crate is a part of [`sandgate`](https://docs.rs/sandgate). It has no stable interface.
#![deny(unsafe_code)]

#[cfg(not(all(
    target_os = "linux",
    any(target_env = "gnu", target_env = "musl"),
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("sandgate supports Linux with glibc or musl, on x86-64 and aarch64");

// The layers, lowest first. Those up to `policy` run on both sides.
#[macro_use]
mod variants;
pub mod text;
pub mod os;
pub mod fault;
pub mod protocol;
pub mod policy;
pub mod objects;
pub mod guest;
pub mod host;
