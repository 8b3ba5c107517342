//! A guest's descriptors do what Linux's do, and reach nothing beyond the guest and its grants.

/// A system call whose arguments are integers or pointers.
macro_rules! sys {
    ($call:ident $(, $argument:expr)* $(,)?) => {
        $crate::probes::system_call(libc::$call, &[$($argument as usize),*])
    };
}

/// The same with the mark of a worker's supervisor, as hijacked code would issue it.
macro_rules! marked {
    ($call:ident $(, $argument:expr)* $(,)?) => {{
        let (given, mut args) = ([$($argument as usize),*], [0; 6]);
        args[5] = sandgate_core::os::syscall::MARK as usize;
        args[..given.len()].copy_from_slice(&given);
        $crate::probes::system_call(libc::$call, &args)
    }};
}

mod calls;
mod locked_pipes;
mod locks;
mod numbers;
mod pairs;
mod streams;

use std::path::{Path, PathBuf};

use crate::harness::*;
use crate::probes::*;

fn open_file(path: &Path, flags: i32) -> usize {
    let path = c_path(path);
    sys!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags, 0o600).unwrap()
}

fn new_pipe() -> [usize; 2] {
    let mut ends = [0i32; 2];
    sys!(SYS_pipe2, ends.as_mut_ptr(), 0).unwrap();
    ends.map(|end| end as usize)
}

fn put(descriptor: usize, text: &str) -> Answer {
    sys!(SYS_write, descriptor, text.as_ptr(), text.len())
}

fn take(descriptor: usize) -> Result<String, i32> {
    let mut bytes = [0; 64];
    let len = sys!(SYS_read, descriptor, bytes.as_mut_ptr(), bytes.len())?;
    Ok(String::from_utf8_lossy(&bytes[..len]).into())
}

/// A sandbox that may write in `folder`.
fn writing_in(folder: &Path, backend: Backend) -> &'static Sandbox {
    leaked(Sandbox::named("writer").backend(backend).allow_write(granted(folder)))
}

/// Checks that `steps` have the same results in a guest as outside, each time in an empty folder.
macro_rules! assert_as_outside {
    ($steps:expr $(, $setting:ident)*) => {{
        let (inside, outside) = (Scratch::new(), Scratch::new());
        let sandbox = Sandbox::named("guest").backend(BACKEND).allow_write(granted(&inside));
        let sandbox = leaked(sandbox$(.$setting())*);
        lease!(*sandbox);
        let steps = $steps;
        assert_eq!(sandbox.call(steps, inside.to_owned()).unwrap(), steps(outside.to_owned()));
    }};
}
use assert_as_outside;
