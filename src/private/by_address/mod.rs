//! What the C API is built on: calls of functions that are known only by their addresses.
//!
//! ```text
//! request: | a `Grant` for each capability | what the `Caller` writes | `Target` |
//! ```
//!
//! The host always writes the last word itself, so no guest chooses where another one jumps.

#[allow(unsafe_code)] // lends what lies in a request
mod parts;
#[allow(unsafe_code)] // is the entry of such a function
mod call;

pub use call::{Convention, Reply, call, call_nested};
pub use parts::LentFile;

use sandgate_core::fault::{Fault, FunctionName};
use sandgate_core::os::image;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::SandboxBuilder;
pub use crate::api::grant;
use crate::host::Sandbox;
pub use crate::host::offset_of;
pub use crate::values::{Caller, Capability, Receiver, Sender, SharedBuffer, Visitor};

/// Lets the guests call each function, which [`offset_of`] names, in the sandbox beside it.
pub fn allow_calls(builder: SandboxBuilder, functions: &[(usize, &Sandbox)]) -> SandboxBuilder {
    builder.allow_calls_at(functions)
}

/// [`Sandbox::setup`], whose faults name the function at `offset`, which `runner` is to call.
pub fn setup<A: Serialize + DeserializeOwned>(
    sandbox: &Sandbox,
    offset: usize,
    runner: fn((usize, A)),
    args: A,
) -> Result<(), Fault> {
    sandbox.setup_named(name_at(offset), runner, (offset, args))
}

/// The same for [`Sandbox::snapshot`].
pub fn snapshot<A: Serialize + DeserializeOwned>(
    sandbox: &Sandbox,
    offset: usize,
    runner: fn((usize, A)),
    args: A,
) -> Result<(), Fault> {
    sandbox.snapshot_named(name_at(offset), runner, (offset, args))
}

#[inline(always)]
fn name_at(offset: usize) -> FunctionName {
    FunctionName::Pointer(image::base() + offset)
}
