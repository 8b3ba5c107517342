//! A worker's broker: the trusted process that carries out its calls on paths.
//!
//! The server forks it at the worker's first such call or loan, and ends it with the worker. It serves that
//! worker alone, so nothing that a worker makes it wait for holds up another. It has no
//! capabilities, and runs none of the program's code.

mod channel;
mod waiting;
mod client;
mod inspection;
mod orders;
#[allow(unsafe_code)] // has a signal handler
mod start;

pub use channel::Channel;
pub use start::{BrokerConfig, OVERRUN, Peers, become_broker};
