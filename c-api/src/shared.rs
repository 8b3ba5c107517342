//! Buffers that the host and its guests all map.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use sandgate::__private::by_address::{self, SharedBuffer};
use sandgate::Access;

use crate::boundary::{in_host, output};
use crate::handles::{Object, object, sandgate_sandbox, sandgate_shared};
use crate::sandbox::on_sandbox;
use crate::status::*;

/// What a sandbox's guests may do with a shared buffer.
pub type sandgate_access = u32;
/// Read it.
pub const SANDGATE_ACCESS_READ_ONLY: sandgate_access = 51;
/// Read and write it.
pub const SANDGATE_ACCESS_READ_WRITE: sandgate_access = 52;

/// A grant replaces the value, so calls on other threads need no lock.
pub(crate) type Shared = ArcSwap<SharedBuffer>;

object!(sandgate_shared => Shared);

/// Makes a zeroed buffer of `size` bytes, which the caller owns until `sandgate_shared_free`. `data`
/// is its address in the host, at the start of a page. A guest has it at another address.
///
/// It outlives faults. A guest that may write it can do so at any time, so copy a value out before
/// you check it. Each buffer takes two descriptors: put many small things in one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_shared_new(
    size: usize,
    shared: *mut *mut sandgate_shared,
    data: *mut *mut c_void,
) -> sandgate_status {
    // SAFETY: C passes null or a place to write for each.
    let (shared, data) = unsafe {
        (output("shared", shared, ptr::null_mut()), output("data", data, ptr::null_mut()))
    };
    in_host("sandgate_shared_new", || {
        let (shared, data) = (shared?, data?);
        let buffer = SharedBuffer::new(size).map_err(|error| {
            Failure::new(SANDGATE_FAULT_OUT_OF_MEMORY, format!("cannot map {size} bytes: {error}"))
        })?;
        let address = buffer.address();
        (*shared, *data) = (Shared::from_pointee(buffer).into_handle()?, address as *mut c_void);
        Ok(())
    })
}

/// Lets a sandbox and all its sessions use the buffer, even if `sandbox` is one session. Write access
/// cannot be taken back.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_shared_grant(
    shared: *mut sandgate_shared,
    sandbox: *const sandgate_sandbox,
    access: sandgate_access,
) -> sandgate_status {
    on_sandbox("sandgate_shared_grant", sandbox, |sandbox| {
        let access = match access {
            SANDGATE_ACCESS_READ_ONLY => Access::ReadOnly,
            SANDGATE_ACCESS_READ_WRITE => Access::ReadWrite,
            _ => return Err(Failure::invalid(format!("{access} is no sandgate_access"))),
        };
        let mut is_granted = false;
        Shared::of(shared)?.rcu(|old| {
            let mut new = old.alias();
            is_granted = by_address::grant(&mut new, sandbox, access);
            Arc::new(new)
        });
        is_granted
            .then_some(())
            .ok_or_else(|| Failure::invalid("write access cannot be taken back"))
    })
}

/// Frees the buffer. Its address is then invalid, in the host and in guests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_shared_free(shared: *mut sandgate_shared) -> sandgate_status {
    // SAFETY: C frees no handle that another thread is using.
    in_host("sandgate_shared_free", || unsafe { Shared::free(shared) })
}
