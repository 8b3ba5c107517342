//! Lets an [`io::Error`] be a field of your own error type: `#[serde(with = "sandgate::io_error")]`.
//!
//! Its kind, `errno`, message and chain of sources cross, and so does a [`Fault`](crate::Fault)
//! inside it. The serde form is not stable: do not store it.
//!
//! ```
//! use std::io;
//!
//! use sandgate::{Fault, sandboxed};
//!
//! #[derive(Debug, serde::Serialize, serde::Deserialize)]
//! enum LoadError {
//!     Io(#[serde(with = "sandgate::io_error")] io::Error),
//!     Crashed(Fault),
//! }
//!
//! impl From<Fault> for LoadError {
//!     fn from(fault: Fault) -> Self {
//!         Self::Crashed(fault)
//!     }
//! }
//!
//! #[sandboxed]
//! fn magic(mut bytes: &[u8]) -> Result<[u8; 4], LoadError> {
//!     let mut magic = [0; 4];
//!     io::Read::read_exact(&mut bytes, &mut magic).map_err(LoadError::Io)?;
//!     Ok(magic)
//! }
//!
//! let Err(LoadError::Io(error)) = magic(b"PK") else { panic!() };
//! assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
//! ```

use std::io;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::errors::WireError;

/// Writes `error` and its sources.
pub fn serialize<S: Serializer>(error: &io::Error, serializer: S) -> Result<S::Ok, S::Error> {
    WireError::of(error).serialize(serializer)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<io::Error, D::Error> {
    WireError::deserialize(deserializer).map(WireError::into_io)
}
