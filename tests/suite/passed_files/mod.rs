//! Descriptors and directories as arguments and results.

mod rights;
mod taking_back;
mod dirs;
mod results;
mod closing;
mod routes;
mod workers_word;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};

use crate::harness::*;
use crate::probes::*;

const TEXT: &str = "0123456789";

/// A directory that holds `file`, whose text is [`TEXT`], and the path of that.
fn scratch_with_file() -> (Scratch, PathBuf) {
    let scratch = Scratch::new();
    let path = scratch.join("file");
    fs::write(&path, TEXT).unwrap();
    (scratch, path)
}

fn open_for_both(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

fn errno<T>(result: io::Result<T>) -> Option<i32> {
    result.err().map(|error| error.raw_os_error().unwrap())
}

fn number(file: &impl AsRawFd) -> usize {
    file.as_raw_fd() as usize
}

fn map_file(file: &impl AsRawFd, protection: i32, flags: i32) -> Answer {
    system_call(libc::SYS_mmap, &[0, PAGE, protection as usize, flags as usize, number(file), 0])
}

fn open_at(directory: &impl AsRawFd, path: &str, flags: i32) -> Answer {
    let path = c_path(Path::new(path));
    system_call(
        libc::SYS_openat,
        &[number(directory), path.as_ptr() as usize, flags as usize, 0o600],
    )
}

/// Takes a lock that belongs to the process, or to the open file.
fn set_lock(file: &File, command: i32, kind: i32) -> Answer {
    let lock = libc::flock { l_type: kind as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    system_call(libc::SYS_fcntl, &[number(file), command as usize, &raw const lock as usize])
}

/// The guest's open numbers above the standard ones.
fn open_numbers(sandbox: &'static Sandbox) -> Vec<RawFd> {
    let list = |()| {
        let is_open = |it: &RawFd| {
            system_call(libc::SYS_fcntl, &[*it as usize, libc::F_GETFD as usize]).is_ok()
        };
        (3..256).filter(is_open).collect()
    };
    sandbox.call(list, ()).unwrap()
}

/// Whether the guest that served `call` is still there afterwards.
fn survives(sandbox: &'static Sandbox, call: impl FnOnce()) -> bool {
    let before = count(sandbox);
    call();
    count(sandbox) == before + 1
}

/// Sends one byte with a descriptor.
fn send_descriptor(socket: &impl AsRawFd, file: &impl AsRawFd) -> Answer {
    let control = [20, (libc::SCM_RIGHTS as usize) << 32 | libc::SOL_SOCKET as usize, number(file)];
    let part = [c"x".as_ptr() as usize, 1];
    let header =
        [0, 0, part.as_ptr() as usize, 1, control.as_ptr() as usize, size_of_val(&control), 0];
    system_call(libc::SYS_sendmsg, &[number(socket), header.as_ptr() as usize, 0])
}
