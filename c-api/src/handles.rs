//! The pointers that C holds. Each is a key of a table, and points to nothing.

use std::ptr;

use crate::boundary::null;
use crate::status::*;
use crate::table::{CAPACITY, Table};

/// The settings for sandboxes.
pub struct sandgate_config;
/// A sandbox, or a session in one.
pub struct sandgate_sandbox;
/// Memory that the host and its guests all map.
pub struct sandgate_shared;

/// What a kind of handle stands for.
pub(crate) trait Object: Send + Sync + Sized + 'static {
    type Handle;
    const NAME: &str;

    fn table() -> &'static Table<Self>;

    fn into_handle(self) -> Outcome<*mut Self::Handle> {
        Self::table().insert(self).map(ptr::without_provenance_mut).ok_or_else(|| {
            let text = format!("there are {CAPACITY} of {} already", Self::NAME);
            Failure::new(SANDGATE_FAULT_OUT_OF_MEMORY, text)
        })
    }

    #[inline(always)]
    fn of<'a>(handle: *const Self::Handle) -> Outcome<&'a Self> {
        Self::table().get(handle.addr()).ok_or_else(|| unknown(Self::NAME, handle.addr()))
    }

    /// Null is no error, as for C's `free`.
    ///
    /// # Safety
    /// No other thread may be using the handle.
    unsafe fn free(handle: *const Self::Handle) -> Outcome {
        // SAFETY: the caller vouches for other threads, and no function keeps a borrow when it returns.
        match unsafe { Self::table().remove(handle.addr()) } {
            None if !handle.is_null() => Err(unknown(Self::NAME, handle.addr())),
            _ => Ok(()),
        }
    }
}

#[cold]
fn unknown(name: &str, handle: usize) -> Failure {
    match handle {
        0 => null(&format!("the {name}")),
        _ => Failure::invalid(format!("{handle:#x} is not a {name}, or has been freed")),
    }
}

/// Makes `$object` what a `$handle` stands for.
macro_rules! object {
    ($handle:ident => $object:ty) => {
        impl $crate::handles::Object for $object {
            type Handle = $handle;
            const NAME: &str = stringify!($handle);

            #[inline(always)]
            fn table() -> &'static $crate::table::Table<Self> {
                static TABLE: $crate::table::Table<$object> = $crate::table::Table::new();
                &TABLE
            }
        }
    };
}
pub(crate) use object;
