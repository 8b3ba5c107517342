//! What a call gave, as text that does not depend on where or when it ran.

use std::{io, mem};

/// A step's result, or why it has none.
pub type Outcome = Result<String, Failure>;

pub enum Failure {
    Error(io::Error),
    NotMade(&'static str),
}

const FAILED: &str = "failed: ";

/// Times before this were set by a step. Later ones come from the clock.
const RECENTLY: i64 = 1_000_000;

pub fn describe(outcome: Outcome) -> String {
    outcome.unwrap_or_else(|failure| match failure {
        Failure::Error(error) => format!("{FAILED}{error}"),
        Failure::NotMade(reason) => format!("{FAILED}not made, as it {reason}"),
    })
}

pub fn is_failure(line: &str) -> bool {
    line.starts_with(FAILED)
}

/// Takes `errno` if a call has returned -1.
pub fn check<T: PartialEq + From<i8>>(result: T) -> Result<T, Failure> {
    if result == T::from(-1) { Err(Failure::Error(io::Error::last_os_error())) } else { Ok(result) }
}

pub fn number<T: PartialEq + From<i8> + ToString>(result: T) -> Outcome {
    check(result).map(|number| number.to_string())
}

/// What `fill` puts in a buffer of this size.
pub fn bytes(size: usize, fill: impl FnOnce(*mut libc::c_void) -> isize) -> Outcome {
    let mut buffer = vec![0u8; size];
    let len = check(fill(buffer.as_mut_ptr().cast()))?;
    Ok(format!("{len} \"{}\"", buffer[..size.min(len as usize)].escape_ascii()))
}

/// What `fill` puts in a `stat`.
pub fn status(fill: impl FnOnce(&mut libc::stat) -> i32) -> Outcome {
    // SAFETY: it holds only numbers.
    let mut status: libc::stat = unsafe { mem::zeroed() };
    check(fill(&mut status))?;
    let time = |seconds, nanoseconds| match seconds {
        // Some kernels leave there whatever an earlier socket had.
        _ if status.st_mode & libc::S_IFMT == libc::S_IFSOCK => "at some time".to_owned(),
        ..RECENTLY => format!("{seconds}.{nanoseconds:09}"),
        _ => "recently".to_owned(),
    };
    Ok(format!(
        "mode {:o}, owner {}:{}, {} links, {} bytes, read {}, written {}",
        status.st_mode,
        status.st_uid,
        status.st_gid,
        status.st_nlink,
        status.st_size,
        time(status.st_atime, status.st_atime_nsec),
        time(status.st_mtime, status.st_mtime_nsec),
    ))
}
