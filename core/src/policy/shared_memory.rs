//! What both backends need to serve the calls whose rule says
//! [`SharedMemory`](super::action::Action::SharedMemory). It neither allocates nor locks.

use std::ffi::CStr;

use super::supervise::GuestThread;
use crate::os::Errno;

/// Room for the longest name that `memfd_create` takes.
pub const NAME_SIZE: usize = 250;
/// What Linux calls the file behind shared anonymous memory.
pub const ANONYMOUS: &CStr = c"dev/zero";

/// Copies the name that a guest gives to a memory file.
pub fn read_name<'a>(
    caller: &impl GuestThread,
    address: usize,
    room: &'a mut [u8; NAME_SIZE],
) -> Result<&'a CStr, Errno> {
    caller.read_string(address, room)?;
    CStr::from_bytes_until_nul(room).map_err(|_| libc::EINVAL)
}
