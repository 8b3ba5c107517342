//! What sandgate's backends share.
//!
//! This crate is a part of [`sandgate`](https://docs.rs/sandgate). It has no stable interface.
#![deny(unsafe_code)]
// Where only `none` runs, much of the shared code has no caller.
#![cfg_attr(not(has_backends), allow(dead_code))]

// The layers, lowest first. Those up to `policy` run on both sides. On a target without
// backends, `unsupported/` stands in for each module that needs Linux.
#[macro_use]
mod variants;
pub mod text;
#[cfg_attr(not(has_backends), path = "unsupported/os/mod.rs")]
pub mod os;
pub mod fault;
pub mod protocol;
#[cfg_attr(not(has_backends), path = "unsupported/policy.rs")]
pub mod policy;
pub mod objects;
pub mod guest;
pub mod host;
