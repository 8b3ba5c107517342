//! Calls of C functions.
//!
//! ```text
//! request: for each argument, from a multiple of 16: | kind | number, or size and bytes |
//! reply:   | the request, as far as its last output | result | for each argument that has one: |
//!          | `used`, or a size and bytes, or whether a descriptor has come |
//! ```

mod outermost;
mod callee;
mod caller;
mod kept;

use std::ffi::c_int;

use sandgate::__private::by_address;

use self::callee::CFunction;
use self::caller::{ArgList, NoArgs, checked};
use self::kept::KeptArg;
use crate::arg::{offset_of, sandgate_arg, sandgate_function};
use crate::boundary::{enter, in_host};
use crate::handles::sandgate_sandbox;
use crate::place::Place;
use crate::sandbox::on_sandbox;
use crate::status::*;

/// That of `max_align_t`.
const ALIGN: usize = 16;
/// In place of an allocated output's size: the function has set no `data`.
const NO_BLOCK: usize = usize::MAX;

/// Runs `function` on `args` in a guest of the sandbox, and puts what it returns in `result`.
///
/// `result` may be null, and so may `args` if `count` is 0. The caller keeps `args`, which must not lie
/// in a shared buffer. Outputs come back whatever the function returns. A failure leaves their bytes
/// and `result` as they were, and sets each `used` to 0. After a fault the next call gets a fresh guest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_call(
    sandbox: *const sandgate_sandbox,
    function: sandgate_function,
    args: *mut sandgate_arg,
    count: usize,
    result: *mut c_int,
) -> sandgate_status {
    if count != 0 {
        // SAFETY: C passes what the header says.
        return unsafe { call_with_args(sandbox, function, args, count, result) };
    }
    in_host("sandgate_call", || {
        let (sandbox, offset) = (Place::sandbox(sandbox)?, offset_of(function)?);
        // SAFETY: C passes a function of this type, and null or a place for its result.
        unsafe {
            deliver(by_address::call::<CFunction, _>(sandbox, offset, 0, &mut NoArgs)?, result)
        }
    })
}

/// # Safety
/// As the header says for `sandgate_call`.
#[inline(never)]
unsafe fn call_with_args(
    sandbox: *const sandgate_sandbox,
    function: sandgate_function,
    args: *mut sandgate_arg,
    count: usize,
    result: *mut c_int,
) -> sandgate_status {
    in_host("sandgate_call", || {
        let mut list = ArgList::new();
        // SAFETY: the caller vouches for each pointer.
        unsafe {
            list.take(args, count)?;
            let (sandbox, offset) = (Place::sandbox(sandbox)?, offset_of(function)?);
            let capabilities = list.gather()?;
            let call = by_address::call::<CFunction, _>(sandbox, offset, capabilities, &mut list);
            deliver(call?, result)
        }
    })
}

/// In a guest: like `sandgate_call`, in the sandbox that `sandgate_config_allow_call` gave for `function`.
///
/// A fault there leaves this guest as it is. It works on the thread that runs the guest's own
/// function, and passes on only those shared buffers that are among that function's arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_call_nested(
    function: sandgate_function,
    args: *mut sandgate_arg,
    count: usize,
    result: *mut c_int,
) -> sandgate_status {
    enter("sandgate_call_nested", || {
        // SAFETY: C passes what the header says. The host allows only a `sandgate_function`.
        unsafe {
            let mut list = ArgList::new();
            list.take(args, count)?;
            if !sandgate::in_guest() {
                return Err(Failure::invalid("this is no guest; the host uses sandgate_call"));
            }
            let (offset, capabilities) = (offset_of(function)?, list.gather()?);
            deliver(
                by_address::call_nested::<CFunction, _>(offset, capabilities, &mut list)?,
                result,
            )
        }
    })
}

/// Runs `function` in every guest now, and again in each fresh one before its first call.
///
/// It takes only numbers and inputs, which are copied. The function must return 0: anything else
/// is `SANDGATE_FAULT_ABORT`. If it fails now, it is not kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_setup(
    sandbox: *const sandgate_sandbox,
    function: sandgate_function,
    args: *const sandgate_arg,
    count: usize,
) -> sandgate_status {
    on_sandbox("sandgate_setup", sandbox, |sandbox| {
        // SAFETY: C passes what the header says.
        let args = unsafe { KeptArg::copy_all(checked(args, count)?) }?;
        Ok(by_address::setup(sandbox, offset_of(function)?, kept::run, args)?)
    })
}

/// Runs `function` once, in a guest of its own. Every later guest starts from the state that it left.
///
/// Its arguments and result are as for `sandgate_setup`. The timeout does not apply. If it works, the
/// guests that exist are discarded; if not, nothing changes. It must leave no thread, pipe or socket,
/// and it runs again whenever its state is not at hand.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_snapshot(
    sandbox: *const sandgate_sandbox,
    function: sandgate_function,
    args: *const sandgate_arg,
    count: usize,
) -> sandgate_status {
    on_sandbox("sandgate_snapshot", sandbox, |sandbox| {
        // SAFETY: C passes what the header says.
        let args = unsafe { KeptArg::copy_all(checked(args, count)?) }?;
        Ok(by_address::snapshot(sandbox, offset_of(function)?, kept::run, args)?)
    })
}

/// # Safety
/// `place` must be null or writable.
#[inline(always)]
unsafe fn deliver(result: c_int, place: *mut c_int) -> Outcome {
    if !place.is_null() {
        // SAFETY: the caller vouches for it.
        unsafe { place.write(result) };
    }
    Ok(())
}
