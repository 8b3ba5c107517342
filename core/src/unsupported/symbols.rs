//! No symbol table is read here, so a function is shown by its address.

use std::io;
use std::path::Path;

use super::CodeRange;

/// Fails: the loaded files are not known.
pub fn loaded_code() -> io::Result<Vec<CodeRange>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn host_symbol(_: usize) -> Option<String> {
    None
}

pub(super) fn read_symbol(_: &Path, _: u64) -> Option<String> {
    None
}
