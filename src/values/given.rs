//! Lets go of a descriptor that a call gives away, while the arguments still need a value.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::stdio::ReservedStdio;

/// Puts a descriptor that leads nowhere in the place of `given`. If the caller kept its copy until
/// the reply, a pipe's other end would not see the guest close it.
pub fn take_given<T: From<OwnedFd>>(given: &mut T) -> Outcome<T> {
    let open = |_reserved| File::options().read(true).custom_flags(libc::O_PATH).open("/");
    let placeholder = ReservedStdio::reserve().and_then(open);
    let placeholder =
        placeholder.map_err(|error| Cause::unavailable("give a descriptor", error))?;
    Ok(std::mem::replace(given, OwnedFd::from(placeholder).into()))
}
