//! The host's side of a call.
//!
//! `call` posts every call. Before it, `maintenance` gets the guest ready, and
//! during it `upcalls` serves the guest's requests.

mod sandbox;
mod roster;
mod source;
mod runtime;
mod function;
#[allow(unsafe_code)] // reads and fills a link section
pub mod registry;
mod limits;
mod files;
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
mod starting;
mod idle;
mod sessions;
mod lifecycle;
mod forward;
mod nested;
#[cfg(feature = "async")]
pub mod future;
mod fork_once;

pub use call::{call, report_fault};
#[cfg(feature = "async")]
pub use capabilities::home_elsewhere;
pub use fork_once::fork_once;
pub use function::{Function, Placement, Target, offset_of};
pub use roster::Roster;
use runtime::OwnedRuntime;
pub use runtime::Runtime;
pub use sandbox::{OWN_SANDBOX, Sandbox};
pub use sessions::OpenSession;

type Lease<'a> = crate::pool::Lease<'a, Runtime>;
