//! The storage where no tmpfs is to be had: a private directory, and a thread that measures it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::fs::{self, CWD, FlockOperation, Mode};

use super::janitor::Janitor;
use super::usage::Usage;
use super::{OnOverrun, TempDir, make_root, private_name, tree};
use crate::os::process::thread_id;
use crate::os::threads::{self, Thread};

/// Not `TMPDIR`, which a broker does not get from its host.
const PLACES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// The guest's root lies one level down, so that no mode which it sets lets other users in.
const ROOT: &str = "tmp";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

pub struct SampledDirectory {
    usage: Arc<Usage>,
    /// The thread ends when the channel closes.
    sampler: Option<(Sender<()>, Thread)>,
    sampler_id: Arc<AtomicI32>,
    directory: PrivateDirectory,
}

struct PrivateDirectory {
    path: PathBuf,
    /// Its lock tells other processes that the directory is in use.
    locked: OwnedFd,
    owner: u32,
    _janitor: Option<Janitor>,
}

impl SampledDirectory {
    /// Returns the guest's root as well.
    pub fn new(bytes: usize, on_overrun: &OnOverrun) -> io::Result<(OwnedFd, Self)> {
        let [usual, others @ ..] = PLACES.map(Path::new);
        let directory = others.iter().fold(PrivateDirectory::new(usual), |made, place| {
            made.or_else(|_| PrivateDirectory::new(place))
        })?;
        let root = make_root(&directory.locked, ROOT)?;
        let usage = Arc::new(Usage::new(root.try_clone()?, bytes));
        let sampler_id = Arc::new(AtomicI32::new(0));
        let (running, ended) = mpsc::channel();
        let (measured, id, on_overrun) = (usage.clone(), sampler_id.clone(), on_overrun.clone());
        let thread = threads::spawn_with_stack(c"sandgate tmp", 512 << 10, move || {
            id.store(thread_id(), Relaxed);
            let mut interval = SHORTEST_INTERVAL;
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let start = Instant::now();
                if measured.is_overrun() {
                    on_overrun();
                }
                // A large tree gets a fifth of a core at most.
                interval = SHORTEST_INTERVAL.max(4 * start.elapsed());
            }
        })?;
        Ok((root, Self { usage, sampler: Some((running, thread)), sampler_id, directory }))
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }
}

impl Drop for SampledDirectory {
    fn drop(&mut self) {
        let Some((running, thread)) = self.sampler.take() else { return };
        if self.directory.owner != std::process::id() {
            return std::mem::forget((running, thread));
        }
        drop(running);
        // `on_overrun` may itself let go of the guest's last reference.
        if self.sampler_id.load(Relaxed) != thread_id() {
            thread.join();
        }
    }
}

impl PrivateDirectory {
    fn new(place: &Path) -> io::Result<Self> {
        static HAS_SWEPT: AtomicBool = AtomicBool::new(false);
        let path = place.join(private_name()?);
        fs::mkdir(&path, Mode::RWXU)?;
        let locked = tree::open_directory(CWD, &path)
            .and_then(|opened| fs::flock(&opened, FlockOperation::LockExclusive).map(|()| opened))
            .inspect_err(|_| _ = fs::rmdir(&path))?;
        if !HAS_SWEPT.swap(true, Relaxed) {
            sweep(place);
        }
        Ok(Self { _janitor: Janitor::start(&path).ok(), path, locked, owner: std::process::id() })
    }
}

impl Drop for PrivateDirectory {
    fn drop(&mut self) {
        if self.owner == std::process::id() {
            let _ = tree::empty(&self.locked).and_then(|()| fs::rmdir(&self.path));
        }
    }
}

/// Deletes this user's directories whose processes were killed together with their janitors.
pub fn sweep(place: &Path) {
    let remove_if_abandoned = |path: &Path| {
        let directory = tree::open_directory(CWD, path)?;
        if fs::fstat(&directory)?.st_uid != rustix::process::geteuid().as_raw() {
            return Ok(());
        }
        // One that has no root yet may be about to be locked.
        tree::pin(&directory, ROOT)?;
        fs::flock(&directory, FlockOperation::NonBlockingLockExclusive)?;
        tree::empty(&directory).and_then(|()| fs::rmdir(path))
    };
    for entry in std::fs::read_dir(place).into_iter().flatten().flatten() {
        if TempDir::is_private_name(entry.file_name().as_encoded_bytes()) {
            let _ = remove_if_abandoned(&entry.path());
        }
    }
}
