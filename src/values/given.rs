//! Lets go of a descriptor that a call gives away, while the arguments still need a value.

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::fd::OwnedFd;
use sandgate_core::os::files::placeholder;

/// Puts a descriptor that leads nowhere in the place of `given`. If the caller kept its copy until
/// the reply, a pipe's other end would not see the guest close it.
pub fn take_given<T: From<OwnedFd>>(given: &mut T) -> Outcome<T> {
    let placeholder =
        placeholder().map_err(|error| Cause::unavailable("give a descriptor", error))?;
    Ok(std::mem::replace(given, placeholder.into()))
}
