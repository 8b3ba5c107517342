#[cfg(has_backends)]
pub mod by_address;
mod domains;
pub mod listed;
mod macros;
mod on_fault;
mod place;
pub mod proxies;
#[allow(unsafe_code)] // is the entry of a sandboxed function
mod stub;
mod route;
mod stand_ins;

pub use domains::{Crate, DEFAULT_DOMAIN, DomainCache, named_sandbox};
pub use on_fault::{FromFault, Panics, Returns, raise};
pub use place::{NeedsItsOwnIn, Place, is_computed, own_sandbox};
#[cfg(feature = "async")]
pub use pollster::block_on;
pub use route::{Crosses, IntoSandbox, Signature, Stays};
pub use sandgate_macros::{__sandbox as sandbox_forms, __unmarked as unmarked};
pub use stand_ins::{as_into, as_rich_into, map_vec, run};
#[cfg(feature = "async")]
pub use stub::call_async;
pub use stub::{Given, Site, call};

pub use crate::api::Dyn;
pub use crate::host::fork_once;
pub use crate::values::codec::{Configured, checked, unchecked};
pub use crate::values::{
    AnyArray, Borrowing, Each, Loopback, Mut, Optional, Ref, Val, as_array, as_array_mut,
};
