//! A place in a guest's code.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::symbols::read_symbol;
use crate::os::fork::PerProcess;
use crate::os::lock;
use crate::text::printable;

/// A guest chooses where it faults, so the cache of names must not grow for ever.
const CACHE_ENTRIES: usize = 1024;

/// A range of a guest's addresses that holds code from a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodeRange {
    /// The first address.
    pub start: usize,
    /// The address past the last.
    pub end: usize,
    /// Where `start` lies in the file.
    pub file_offset: usize,
    /// The executable or library.
    pub path: PathBuf,
}

/// A place in a guest's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// An offset in an executable or library.
    File(Arc<Path>, usize),
    /// An address that belongs to no known file.
    Unknown(usize),
}

impl Location {
    /// Finds `address` among `code`.
    pub fn find(code: &[CodeRange], address: usize) -> Self {
        match code.iter().find(|code| (code.start..code.end).contains(&address)) {
            Some(code) => {
                Self::File(code.path.as_path().into(), address - code.start + code.file_offset)
            }
            None => Self::Unknown(address),
        }
    }

    /// The name of the function here, if its file has one.
    pub fn symbol(&self) -> Option<String> {
        static NAMES: PerProcess<Mutex<HashMap<Location, Option<String>>>> = PerProcess::new();
        let Self::File(path, offset) = self else { return None };
        let mut names = lock(NAMES.get());
        if names.len() >= CACHE_ENTRIES {
            names.clear();
        }
        names.entry(self.clone()).or_insert_with(|| read_symbol(path, *offset as u64)).clone()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(address) => write!(f, "unknown code at {address:#x}"),
            Self::File(path, offset) => {
                let file = printable(path.file_name().unwrap_or_default().as_encoded_bytes(), 256);
                match self.symbol() {
                    Some(symbol) => write!(f, "{symbol} ({file}+{offset:#x})"),
                    None => write!(f, "{file}+{offset:#x}"),
                }
            }
        }
    }
}
