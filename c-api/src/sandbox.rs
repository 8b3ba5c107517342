//! The life of sandboxes and sessions.

use std::ffi::c_char;
use std::ptr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sandgate::__private::by_address;
use sandgate::{Backend, Sandbox, Session};
use sandgate_core::os::lock;

use crate::boundary::{in_host, output, utf8};
use crate::config::*;
use crate::handles::{Object, sandgate_config, sandgate_sandbox};
use crate::place::Place;
use crate::status::*;

/// Runs the body of the C function `name` on a sandbox.
pub(crate) fn on_sandbox(
    name: &'static str,
    sandbox: *const sandgate_sandbox,
    body: impl FnOnce(&Sandbox) -> Outcome,
) -> sandgate_status {
    in_host(name, || body(Place::sandbox(sandbox)?))
}

/// Makes a sandbox, which the caller owns until `sandgate_sandbox_free`. It starts at its first call.
///
/// Faults show its name. The caller keeps `config`, whose later changes do not count. For the
/// defaults, pass a new one: null is refused, so that a failed `sandgate_config_new` drops no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_sandbox_new(
    name: *const c_char,
    config: *const sandgate_config,
    sandbox: *mut *mut sandgate_sandbox,
) -> sandgate_status {
    // SAFETY: C passes null or a place to write, and null or a string.
    let (sandbox, name) =
        unsafe { (output("sandbox", sandbox, ptr::null_mut()), utf8("name", name)) };
    in_host("sandgate_sandbox_new", || {
        let (sandbox, name) = (sandbox?, name?);
        let config = lock(Mutex::<Config>::of(config)?);
        let builder = config.apply(Sandbox::builder(name))?;
        let callable = config.callable.iter().map(|&(offset, callee)| {
            let callee = Place::callee(ptr::without_provenance(callee));
            Ok((offset, callee.map_err(|failure| failure.within("a callee"))?))
        });
        let builder = by_address::allow_calls(builder, &callable.collect::<Outcome<Vec<_>>>()?);
        Place::Sandbox(builder.build()).into_handle().map(|handle| *sandbox = handle)
    })
}

/// Frees a sandbox or a session, and ends its guests. A sandbox's sessions stay until each is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_sandbox_free(sandbox: *mut sandgate_sandbox) -> sandgate_status {
    // SAFETY: C frees no handle that another thread is using.
    in_host("sandgate_sandbox_free", || unsafe { Place::free(sandbox) })
}

/// Takes a fresh guest for the sole use of `session`, which the caller owns until
/// `sandgate_sandbox_free`. It goes where a sandbox does, but takes no setup or snapshot, and is no callee.
///
/// The guest keeps its state from call to call, even in a transient sandbox. It counts as one of
/// the sandbox's instances, and this waits for one as a call does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_session_new(
    sandbox: *const sandgate_sandbox,
    session: *mut *mut sandgate_sandbox,
) -> sandgate_status {
    // SAFETY: C passes null or a place to write.
    unsafe { open("sandgate_session_new", sandbox, session, |sandbox| Ok(sandbox.session()?)) }
}

/// Like `sandgate_session_new`. After `milliseconds`, the wait for a guest and every call in the
/// session fail with `SANDGATE_FAULT_TIMEOUT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_session_new_for_ms(
    sandbox: *const sandgate_sandbox,
    milliseconds: u64,
    session: *mut *mut sandgate_sandbox,
) -> sandgate_status {
    let until = |sandbox: &Sandbox| {
        let end = Instant::now() + Duration::from_millis(limit(milliseconds)?);
        Ok(sandbox.session_until(end)?)
    };
    // SAFETY: C passes null or a place to write.
    unsafe { open("sandgate_session_new_for_ms", sandbox, session, until) }
}

/// # Safety
/// `session` must be null or writable.
unsafe fn open(
    name: &'static str,
    sandbox: *const sandgate_sandbox,
    session: *mut *mut sandgate_sandbox,
    open: impl FnOnce(&Sandbox) -> Outcome<Session>,
) -> sandgate_status {
    // SAFETY: the caller vouches for it.
    let session = unsafe { output("session", session, ptr::null_mut()) };
    on_sandbox(name, sandbox, |sandbox| {
        let session = session?;
        Place::Session(open(sandbox)?).into_handle().map(|handle| *session = handle)
    })
}

/// Starts all instances and spares now, so that no call has to.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_warm_up(sandbox: *const sandgate_sandbox) -> sandgate_status {
    on_sandbox("sandgate_warm_up", sandbox, |sandbox| Ok(sandbox.warm_up()?))
}

/// Ends the calls that are running or queued with `SANDGATE_FAULT_CANCELLED`, and does not wait for
/// that. Later calls work.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_cancel(sandbox: *const sandgate_sandbox) -> sandgate_status {
    on_sandbox("sandgate_cancel", sandbox, |sandbox| {
        sandbox.cancel();
        Ok(())
    })
}

/// Discards the guests and their state. One that is in a call finishes it first.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_reset(sandbox: *const sandgate_sandbox) -> sandgate_status {
    on_sandbox("sandgate_reset", sandbox, |sandbox| {
        sandbox.reset();
        Ok(())
    })
}

/// Waits for running calls, and frees the sandbox's protection key or processes. A later call starts
/// it again.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_shutdown(sandbox: *const sandgate_sandbox) -> sandgate_status {
    on_sandbox("sandgate_shutdown", sandbox, |sandbox| {
        sandbox.shutdown();
        Ok(())
    })
}

/// Gives the backend in use. It starts the sandbox if need be.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_active_backend(
    sandbox: *const sandgate_sandbox,
    backend: *mut sandgate_backend,
) -> sandgate_status {
    // SAFETY: C passes null or a place to write.
    let backend = unsafe { output("backend", backend, 0) };
    on_sandbox("sandgate_active_backend", sandbox, |sandbox| {
        let backend = backend?;
        *backend = match sandbox.active_backend()? {
            Backend::Mpk => SANDGATE_BACKEND_MPK,
            Backend::Process => SANDGATE_BACKEND_PROCESS,
            _ => SANDGATE_BACKEND_NONE,
        };
        Ok(())
    })
}

/// Says, for people, what is enforced, why on this backend, and what guests were refused. It starts
/// the sandbox if need be. The caller must `free` the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_report(
    sandbox: *const sandgate_sandbox,
    text: *mut *mut c_char,
) -> sandgate_status {
    // SAFETY: C passes null or a place to write.
    let text = unsafe { output("text", text, ptr::null_mut()) };
    on_sandbox("sandgate_report", sandbox, |sandbox| {
        let (text, report) = (text?, c_string(&sandbox.report().to_string()));
        // SAFETY: it is a C string.
        *text = unsafe { libc::strdup(report.as_ptr()) };
        let failed = || Failure::new(SANDGATE_FAULT_OUT_OF_MEMORY, "cannot allocate the text");
        (!text.is_null()).then_some(()).ok_or_else(failed)
    })
}

/// Whether this code runs inside a sandbox.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_in_guest() -> bool {
    sandgate::in_guest()
}
