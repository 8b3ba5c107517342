#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

// The layers, lowest first. `guest` runs in a guest, and those from `audit` to `host` in the host.
// The others run on both sides. Of `host`, a guest reads only what never changes: a sandbox's
// settings and identity, and the registry.
mod settings;
mod values;
mod guest;
#[cfg(feature = "audit")]
mod audit;
mod backends;
mod pool;
mod host;
mod api;
/// What the macros expand to. It may change in any release.
#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use api::{Access, Callback, Dir, Handle, Report, SandboxBuilder, Session, Shared, Stats};
#[cfg(feature = "audit")]
pub use audit::{AuditReport, HostAccess, TrackingAllocator};
pub use host::Sandbox;
pub use sandgate_core::fault::{Fault, FaultKind};
pub use sandgate_core::guest::in_guest;
pub use sandgate_core::host::Refusal;
pub use sandgate_macros::sandboxed;
pub use settings::{Backend, Format, HostMemory, OnRefusal, Start, Threat, Transport};
#[cfg(feature = "abomonation")]
pub use values::codec::Abomonation;
pub use values::codec::{Codec, CodecError};
pub use values::io_error;
pub use values::stream::ReadSeek;
