//! The storage behind one guest's own `/tmp`.
//!
//! It is made when the guest first uses it, so a guest that never does starts no slower. The
//! process that makes it must be outside Landlock.

mod janitor;
mod sampled;
#[cfg(test)]
mod tests;
mod tree;
mod usage;

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustix::fs::{Mode, fchmod, mkdirat};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

use self::sampled::SampledDirectory;
use crate::os::descriptor::Descriptor;
use crate::os::{Errno, lock, tmpfs};

/// How the name of every guest's storage begins.
const PRIVATE_PREFIX: &str = ".sandgate-tmp-";

/// What [`TempDir::prepare`] has made.
static USER_NAMESPACE: Mutex<Option<OwnedFd>> = Mutex::new(None);

type OnOverrun = Arc<dyn Fn() + Send + Sync>;

/// What holds a guest's temporary files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TempStorage {
    /// A tmpfs of its own. The kernel keeps the bounds.
    Tmpfs,
    /// A private directory, whose size is sampled.
    Sampled,
}

/// One guest's `/tmp`. Dropping it deletes the files.
pub struct TempDir {
    bytes: usize,
    on_overrun: OnOverrun,
    storage: OnceLock<Storage>,
    making: Mutex<()>,
}

struct Storage {
    root: Descriptor,
    /// What `/proc/self/fd` shows for `root`.
    path: Vec<u8>,
    sampled: Option<SampledDirectory>,
}

impl TempDir {
    /// It makes no system call.
    ///
    /// Where the size is only sampled, another thread calls `on_overrun` for as long as it is too
    /// large. That should end the guest with `Termination::TempDirOverrun`. Dropping the `TempDir`
    /// waits for such a call, so do not hold a lock then that `on_overrun` takes.
    pub fn new(bytes: usize, on_overrun: impl Fn() + Send + Sync + 'static) -> Self {
        let (storage, making) = Default::default();
        Self { bytes, on_overrun: Arc::new(on_overrun), storage, making }
    }

    /// Call it in a process that is about to drop its capabilities or to forbid tracing: after
    /// that, the kernel would not let it set up a user namespace. It keeps one descriptor open,
    /// which also serves the process's forks.
    pub fn prepare() {
        if let Some(mut namespace) = user_namespace() {
            *namespace = tmpfs::user_namespace().ok();
        }
    }

    /// Closes that descriptor, in a fork that will make no storage.
    pub fn forget_preparation() {
        user_namespace().and_then(|mut namespace| namespace.take());
    }

    /// Finds out which storage this process gets.
    pub fn storage() -> TempStorage {
        if Storage::tmpfs(1).is_ok() { TempStorage::Tmpfs } else { TempStorage::Sampled }
    }

    /// The most files, directories and links in a `/tmp` of this size.
    pub fn most_files(bytes: usize) -> usize {
        (bytes / 4096).clamp(256, 65536)
    }

    /// Whether a directory entry of this name may be some guest's storage.
    pub fn is_private_name(name: &[u8]) -> bool {
        name.starts_with(PRIVATE_PREFIX.as_bytes())
    }

    /// The directory, which the first call makes. Its `..` must not be shown to the guest: in a
    /// tmpfs that is not the real `/`, although `/proc/self/fd` says so.
    pub fn root(&self) -> Result<&Descriptor, Errno> {
        if let Some(storage) = self.storage.get() {
            return Ok(&storage.root);
        }
        let _alone = lock(&self.making);
        let storage = match self.storage.get() {
            Some(storage) => storage,
            None => {
                let made = Storage::tmpfs(self.bytes)
                    .or_else(|_| Storage::sampled(self.bytes, &self.on_overrun))
                    .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))?;
                self.storage.get_or_init(|| made)
            }
        };
        Ok(&storage.root)
    }

    /// Given what `/proc/self/fd` shows for a descriptor that lies inside, what follows `/tmp` in
    /// the guest's name for it: nothing for the root, and otherwise a slash and more.
    pub fn path_of<'a>(&self, real: &'a [u8]) -> Option<&'a [u8]> {
        let rest = real.strip_prefix(&self.storage.get()?.path[..])?;
        matches!(rest, [] | [b'/', ..]).then_some(rest)
    }

    /// Call it before anything is created inside. It fails with `ENOSPC` if there are too many files.
    pub fn check_room(&self) -> Result<(), Errno> {
        self.sampled().map_or(Ok(()), |sampled| sampled.usage().check_room())
    }

    /// Call it for each file inside that was opened for writing. One without a name counts too.
    pub fn opened(&self, file: &Descriptor) {
        if let Some(sampled) = self.sampled() {
            sampled.usage().opened(file.as_fd());
        }
    }

    /// Runs `remove`, which unlinks `name` in a directory inside, or renames something to it. A
    /// file that loses its last name counts for as long as it is open or mapped.
    pub fn removing<T>(
        &self,
        parent: &Descriptor,
        name: &CStr,
        remove: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        match self.sampled() {
            Some(sampled) => sampled.usage().removing(parent.as_fd(), name, remove),
            None => remove(),
        }
    }

    fn sampled(&self) -> Option<&SampledDirectory> {
        self.storage.get()?.sampled.as_ref()
    }
}

impl Storage {
    fn tmpfs(bytes: usize) -> io::Result<Self> {
        let inodes = TempDir::most_files(bytes) + ["the top", "the root"].len();
        let namespace =
            user_namespace().and_then(|it| it.as_ref().map(OwnedFd::try_clone)).transpose()?;
        let top = tmpfs::detached(bytes, inodes, namespace.as_ref().map(AsFd::as_fd))?;
        // The kernel shows these paths from the top of the tmpfs. Only a name that no real path
        // has tells them apart.
        Self::new(make_root(&top, &private_name()?)?, None)
    }

    fn sampled(bytes: usize, on_overrun: &OnOverrun) -> io::Result<Self> {
        let (root, directory) = SampledDirectory::new(bytes, on_overrun)?;
        Self::new(root, Some(directory))
    }

    fn new(root: OwnedFd, sampled: Option<SampledDirectory>) -> io::Result<Self> {
        let path = std::fs::read_link(tree::link_to(root.as_fd()))?;
        let path = path.into_os_string().into_encoded_bytes();
        Ok(Self { root: File::from(root).into(), path, sampled })
    }
}

/// It does not wait: in a fork of the host, the lock may be held for ever. Only a process with one
/// thread prepares, so nothing is missed otherwise.
fn user_namespace() -> Option<MutexGuard<'static, Option<OwnedFd>>> {
    USER_NAMESPACE.try_lock().ok()
}

fn make_root(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    mkdirat(parent, name, Mode::RWXU)?;
    let root = tree::open_directory(parent, name)?;
    fchmod(&root, Mode::from_raw_mode(0o1777))?;
    Ok(root)
}

fn private_name() -> io::Result<String> {
    let mut random = [0; 16];
    rustix::io::retry_on_intr(|| getrandom(&mut random, GetRandomFlags::empty()))?;
    Ok(format!("{PRIVATE_PREFIX}{:032x}", u128::from_ne_bytes(random)))
}
