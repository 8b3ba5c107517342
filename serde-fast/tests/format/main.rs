//! The format, seen through its public interface.

mod aliases;
mod cbor;
mod guard;
mod limits;
mod model;
mod outline;
mod round_trip;
mod runs;
mod support;
mod unsupported;
mod validation;
