//! The formats that two of the processes share, beside core's mailbox.

#[allow(unsafe_code)] // reads the program's note segments
mod fingerprint;
pub mod server;
mod pin;
#[allow(unsafe_code)] // promises that the status is all atomics
mod status;
pub mod output;
mod refusals;
pub mod broker;
pub mod loans;

pub use fingerprint::fingerprint;
pub use pin::PinState;
pub use refusals::RefusalReader;
pub use status::WorkerStatus;
