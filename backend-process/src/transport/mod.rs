//! How messages get from one process to another. Both ends run this code, but for the two ends
//! of `ipc`.

pub mod framing;
pub mod turn;
pub mod waiting;
#[cfg(feature = "ipc-channel")]
pub mod ipc;
#[cfg(not(feature = "ipc-channel"))]
pub mod no_ipc;

#[cfg(not(feature = "ipc-channel"))]
pub use no_ipc as ipc;
