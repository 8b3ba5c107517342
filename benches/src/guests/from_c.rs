//! An empty call through the C API.

use std::ffi::{CString, c_int};
use std::hint::black_box;
use std::ptr::null_mut;

use sandgate_c::*;

use super::Route;
use crate::measure::Contender;

/// The name of the contender on a route.
pub fn name(route: Route) -> String {
    format!("{} from C", route.name())
}

/// Those that are compared with a call from Rust.
pub fn routes() -> impl Iterator<Item = Route> {
    [Route::Hidden, Route::Process].into_iter().filter(|route| route.is_available())
}

struct Owned(*mut sandgate_sandbox);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: only its contender used it.
        unsafe { sandgate_sandbox_free(self.0) };
    }
}

pub fn calling_empty(route: Route) -> Contender<'static> {
    extern "C" fn empty(_: *mut sandgate_arg, _: usize) -> c_int {
        1
    }
    let backend = match route {
        Route::Process => SANDGATE_BACKEND_PROCESS,
        _ => SANDGATE_BACKEND_MPK,
    };
    let (text, mut config) = (CString::new(name(route)).unwrap(), null_mut());
    let mut sandbox = Owned(null_mut());
    // SAFETY: the pointers are to locals.
    unsafe {
        sandgate_config_new(&mut config);
        sandgate_config_backend(config, backend);
        assert_eq!(sandgate_sandbox_new(text.as_ptr(), config, &mut sandbox.0), SANDGATE_OK);
        sandgate_config_free(config);
    }
    // C cannot inline it.
    let call: unsafe extern "C" fn(_, _, _, _, _) -> _ = sandgate_call;
    let call = black_box(call);
    Contender::looped(&name(route), move || {
        let (sandbox, mut result) = (&sandbox, 0);
        // SAFETY: there are no arguments, and `result` is writable.
        let status = unsafe { call(sandbox.0, Some(empty), null_mut(), 0, &mut result) };
        (status, result) == (SANDGATE_OK, 1)
    })
}
