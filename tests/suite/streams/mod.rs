//! `&mut dyn Read`, `Write` and `ReadSeek` as arguments.

mod hostile;
mod reading;
mod signatures;
mod threads;
mod writing;

use std::cell::RefCell;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use sandgate::{Callback, ReadSeek};

use crate::harness::*;

/// Long enough that a busy machine does not use it up.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Bytes in which a shift or a gap shows.
fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// A reader that is a closure.
struct ReadWith<F>(F);

impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for ReadWith<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0(buffer)
    }
}

fn reader(
    read: impl FnMut(&mut [u8]) -> io::Result<usize>,
) -> ReadWith<impl FnMut(&mut [u8]) -> io::Result<usize>> {
    ReadWith(read)
}

/// A writer that is a closure.
struct WriteWith<F>(F);

impl<F: FnMut(&[u8]) -> io::Result<usize>> Write for WriteWith<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn writer(
    write: impl FnMut(&[u8]) -> io::Result<usize>,
) -> WriteWith<impl FnMut(&[u8]) -> io::Result<usize>> {
    WriteWith(write)
}

/// All that a body can see of a result.
fn describe<T: std::fmt::Debug>(result: io::Result<T>) -> String {
    match result {
        Ok(value) => format!("{value:?}"),
        Err(error) => format!("{:?} {:?} {error}", error.kind(), error.raw_os_error()),
    }
}
