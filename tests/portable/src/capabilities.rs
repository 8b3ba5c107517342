//! Functions that take handles, shared buffers, callbacks, streams, files and directories.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use sandgate::{Callback, Dir, Fault, Handle, ReadSeek, Sandbox, Shared, sandboxed};

use crate::ran;
use crate::settings::{OUTER, PLAIN};

#[sandboxed(in = sandbox)]
pub fn new_list(sandbox: &Sandbox) -> Result<Handle<Vec<u8>>, Fault> {
    ran(Ok(Handle::new(Vec::new())))
}

#[sandboxed(in = PLAIN)]
pub fn push(list: &Handle<Vec<u8>>, item: u8) -> Result<(), Fault> {
    list.with(|list| list.push(item));
    ran(Ok(()))
}

#[sandboxed(in = PLAIN)]
pub fn finish(list: Handle<Vec<u8>>) -> Result<Vec<u8>, Fault> {
    ran(Ok(list.into_inner()))
}

#[sandboxed(in = PLAIN)]
pub fn invert(from: &Shared, to: &mut Shared) -> Result<usize, Fault> {
    to.iter_mut().zip(from.iter()).for_each(|(to, from)| *to = !from);
    ran(Ok(to.len()))
}

#[sandboxed(in = PLAIN)]
pub fn sum_of(limit: u32, term: Callback<'_, u32, u64>) -> Result<u64, Fault> {
    ran(Ok((1..=limit).map(|number| term.call(number)).sum()))
}

#[sandboxed(in = PLAIN)]
pub fn copy(from: &mut dyn Read, mut to: impl Write + Send) -> io::Result<u64> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes)?;
    std::thread::scope(|scope| scope.spawn(|| to.write_all(&bytes)).join().unwrap())?;
    ran(Ok(bytes.len() as u64))
}

#[sandboxed(in = PLAIN)]
pub fn tail(from: &mut dyn ReadSeek) -> io::Result<String> {
    from.seek(SeekFrom::End(-4))?;
    ran(io::read_to_string(from))
}

#[sandboxed(in = PLAIN)]
pub fn copy_file(mut from: &File, to: &mut File) -> io::Result<u64> {
    ran(io::copy(&mut from, to))
}

#[sandboxed(in = PLAIN)]
pub fn sign(mut file: File) -> io::Result<File> {
    file.write_all(b", signed")?;
    file.rewind()?;
    ran(Ok(file))
}

#[sandboxed(in = sandbox)]
pub fn unpack(sandbox: &Sandbox, text: &str, into: &Dir) -> io::Result<PathBuf> {
    // As C would join it.
    fs::write(format!("{}/notes.txt", into.path().display()), text)?;
    ran(Ok(into.path().into()))
}

/// Passes one of each on to another sandbox.
#[sandboxed(in = OUTER)]
pub fn relay(file: File, into: &Dir, term: Callback<'_, u32, u64>) -> io::Result<(File, Vec<u8>)> {
    unpack(&PLAIN, "relayed", into)?;
    let sum = sum_of(2, Callback::new(&mut |number| term.call(number)))?;
    let list = new_list(&PLAIN)?;
    push(&list, sum as u8)?;
    ran(Ok((sign(file)?, finish(list)?)))
}
