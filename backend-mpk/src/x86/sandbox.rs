//! The state of one sandbox.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandgate_core::host::Config;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::lock;

use super::keys::ProtectionKey;
use super::machine::Machine;
use super::sys::arena::SetAsideClaim;

/// What the guests of one sandbox share.
pub struct MpkSandbox {
    pub config: Config,
    pub machine: Machine,
    pub key: ProtectionKey,
    pub host_readable: bool,
    pub arena_claim: Arc<SetAsideClaim>,
    /// The calls for which the host's seccomp filter would kill it.
    pub fatal_calls: Vec<i64>,
    /// Whether the host has capabilities that its guests' calls must do without.
    pub suspends_capabilities: bool,
    /// The working directory as it was at the start. The host may move on.
    pub directory: Arc<Descriptor>,
    /// The libraries that the first guest loaded, kept open so that later ones get the same files.
    pub libraries: Mutex<HashMap<PathBuf, File>>,
    /// Instructions in guest code that could change PKRU, and that were left in place.
    pub gadgets: Mutex<BTreeSet<String>>,
}

impl MpkSandbox {
    /// Opens a file of the program. Every guest gets the file that the first one got, whatever has
    /// happened to its path since.
    pub fn open_library(&self, path: &Path) -> io::Result<File> {
        let mut libraries = lock(&self.libraries);
        if !libraries.contains_key(path) {
            libraries.insert(path.into(), File::open(path)?);
        }
        // Not `dup`: each guest needs its own file position.
        File::open(format!("/proc/thread-self/fd/{}", libraries[path].as_raw_fd()))
    }
}
