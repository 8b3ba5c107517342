//! The `process` backend: a guest is a worker process, forked from a server that is a second copy
//! of the program.
//!
//! This crate is a part of [`sandgate`](https://docs.rs/sandgate). It has no stable interface.
#![deny(unsafe_code)]

// The layers, lowest first. Each of the last four is the code of the process that it is named for.
// A worker inherits its handlers from the server, which so runs them too.
mod sys;
mod options;
mod wait;
mod coverage;
mod bpf;
mod protocol;
mod transport;
mod fork;
mod worker;
mod broker;
mod server;
mod host;

pub use host::start;
pub use options::{Options, Origin};
#[doc(hidden)] // for the fuzzer
pub use protocol::{RefusalReader, WorkerStatus, broker::parse_request};
pub use server::enter_if_server;
