//! sandgate for C and C++ programs. cbindgen makes `include/sandgate.h` from this crate, so the
//! comments on its public items are written for C, and the order of the modules is the header's.
//!
//! The Rust items have no stable interface.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![expect(non_camel_case_types, reason = "the names are C's")]
#![expect(clippy::missing_safety_doc, reason = "the header's preamble has the rules for all")]

mod status;
mod boundary;
mod table;
mod handles;
mod place;
mod arg;
mod config;
mod sandbox;
mod shared;
mod call;
mod logs;

pub use arg::*;
pub use call::*;
pub use config::*;
pub use handles::{sandgate_config, sandgate_sandbox, sandgate_shared};
pub use logs::*;
pub use sandbox::*;
pub use shared::*;
pub use status::*;
