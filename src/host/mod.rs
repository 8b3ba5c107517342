//! The host's side of a call.
//!
//! `call` posts every call. Before it, `maintenance` gets the guest ready, and
//! during it `upcalls` serves the guest's requests.

mod sandbox;
mod runtime;
mod function;
#[allow(unsafe_code)] // reads and fills a link section
pub mod registry;
mod limits;
mod capabilities;
mod call;
#[allow(unsafe_code)] // copies from a guest into memory that is not initialised yet
mod runs;
mod upcalls;
mod maintenance;
mod destructors;
mod setups;
mod snapshots;
mod spares;
mod forward;
mod nested;
#[cfg(feature = "async")]
pub mod future;
mod fork_once;

pub use call::call;
#[cfg(feature = "async")]
pub use call::report_fault;
pub use fork_once::fork_once;
pub use function::{Function, offset_of};
pub use runtime::Runtime;
pub use sandbox::Sandbox;

type Lease = crate::pool::Lease<Runtime>;
