//! The fork server: a copy of the program that only forks, kills and reaps workers and their
//! brokers.
//!
//! It ends, with its workers, when its socket closes or its parent process changes.

mod filter;
mod lockdown;
#[allow(unsafe_code)] // has a signal handler
mod signals;
mod stdio;
#[allow(unsafe_code)] // forks
mod workers;
mod requests;
mod handshake;
#[allow(unsafe_code)] // takes over a process before `main`
mod executed;
#[allow(unsafe_code)] // takes descriptors, mappings and the environment from a copy of the host
mod forked;

pub use executed::enter_if_server;
pub use forked::run_forked;
