//! Forks, kills and reaps workers and their brokers.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::PollFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitPidFlag;
use nix::unistd::{ForkResult, Pid};
use sandgate_core::os::Errno;
use sandgate_core::policy::Switches;

use crate::broker::{Channel, OVERRUN, Peers};
use crate::fork::streams;
use crate::protocol::server::{Role, TEMP_DIR_OVERRUN, WorkerId};
use crate::sys::{c_library, poll, process};
use crate::worker::WorkerConfig;

struct Child {
    id: Pid,
    /// Its wait status, once it has been reaped.
    status: Option<i32>,
}

impl Child {
    /// Returns `None` in the child.
    fn fork() -> Result<Option<Self>, Errno> {
        // SAFETY: only a constructor can have started another thread here. libc's `fork` leaves
        // the allocator usable in the child, and std's streams are seen to below.
        let fork = || unsafe { nix::unistd::fork() }.map_err(io::Error::from);
        let forked =
            if streams::is_single_threaded() { fork() } else { streams::with_locks(None, fork) };
        Ok(match forked.map_err(|error| error.raw_os_error().unwrap_or(libc::EAGAIN))? {
            ForkResult::Parent { child } => Some(Self { id: child, status: None }),
            ForkResult::Child => None,
        })
    }

    /// Fails if a constructor has left a thread running, and before glibc 2.34.
    fn fork_without_handlers() -> Result<Option<Self>, Errno> {
        let fork = c_library::bare_fork()
            .filter(|_| streams::is_single_threaded())
            .ok_or(libc::ENOTSUP)?;
        // SAFETY: there is no other thread, whose locks the child could find held.
        let id = nix::Error::result(unsafe { fork() }).map_err(|errno| errno as Errno)?;
        Ok((id != 0).then(|| Self { id: Pid::from_raw(id), status: None }))
    }

    fn reap(&mut self, flags: WaitPidFlag) -> Option<i32> {
        if self.status.is_none() {
            // A constructor's thread may have reaped it, and taken the status.
            let mut status = libc::SIGKILL;
            self.status = process::reap(self.id, &mut status, flags).then_some(status);
        }
        self.status
    }

    fn try_reap(&mut self) -> Option<i32> {
        self.reap(WaitPidFlag::WNOHANG)
    }

    fn signal(&mut self, signal: Signal) {
        // Until it is reaped, its id is no other process's.
        if self.try_reap().is_none() {
            let _ = kill(self.id, signal);
        }
    }
}

struct WorkerEntry {
    worker: Child,
    /// The broker's end of their socket. While the server has it too, a worker cannot see the end
    /// of its broker before the server has.
    channel: Option<Channel>,
    /// The host's end of a socket to the broker, until the host asks for it.
    hosts_link: Option<UnixStream>,
    /// The broker, and any process that is closing the socket.
    helpers: Vec<Child>,
    has_network: bool,
    has_overrun: bool,
    is_killed: bool,
    is_forgotten: bool,
}

impl WorkerEntry {
    fn kill(&mut self) {
        self.worker.signal(Signal::SIGKILL);
        self.is_killed = true;
        self.dismiss_broker();
    }

    fn dismiss_broker(&mut self) {
        let Some(channel) = self.channel.take() else { return };
        // A worker may have sent a descriptor whose last close blocks: a socket that lingers, unless
        // the closing process is ending, or a pipe that the worker keeps locked while it lives.
        let lives_on = !self.is_killed && self.worker.status.is_none();
        if (self.has_network || lives_on) && channel.shut_down() {
            match Child::fork() {
                Ok(None) => process::await_death(),
                closer => self.helpers.extend(closer.ok().flatten()),
            }
        }
        drop(channel);
        for helper in &mut self.helpers {
            helper.signal(Signal::SIGTERM);
            helper.signal(Signal::SIGCONT);
        }
    }

    /// Sees to whichever has ended. Returns the worker's wait status if it has.
    fn update(&mut self) -> Option<i32> {
        let ended: Vec<_> = self.helpers.extract_if(.., |it| it.try_reap().is_some()).collect();
        for status in ended.into_iter().filter_map(|helper| helper.status) {
            // After any other end of its broker, it finds out at its next call on a path, and says so.
            if libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == OVERRUN {
                self.has_overrun = true;
                self.worker.signal(Signal::SIGKILL);
            }
            self.dismiss_broker();
        }
        let status = self.worker.try_reap()?;
        self.dismiss_broker();
        Some(if self.has_overrun { TEMP_DIR_OVERRUN } else { status })
    }

    fn is_over(&mut self) -> bool {
        self.update().is_some() && self.helpers.is_empty()
    }
}

/// Which side of a worker's fork this is.
pub enum Forked {
    Server(WorkerId),
    /// With its socket to its broker.
    Worker {
        broker: OwnedFd,
    },
}

/// The workers, by their keys. Only dropping it waits for any of them, so a child must
/// [`disown`](Self::disown) its copy.
#[derive(Default)]
pub struct WorkerTable {
    // Not a `HashMap`: its first use draws the seed that every worker would then inherit.
    entries: BTreeMap<u64, WorkerEntry>,
    last_key: u64,
}

impl WorkerTable {
    pub fn fork(&mut self, config: &WorkerConfig, role: Role) -> Result<Forked, Errno> {
        let (channel, broker) = Channel::new().map_err(rustix::io::Errno::raw_os_error)?;
        let fork =
            if role == Role::BlankTemplate { Child::fork_without_handlers } else { Child::fork };
        let Some(worker) = fork()? else { return Ok(Forked::Worker { broker }) };
        Ok(Forked::Server(self.insert(worker, channel, config)))
    }

    /// Takes on the worker that a template says it has forked.
    pub fn adopt(
        &mut self,
        id: Pid,
        channel: Option<Channel>,
        config: &WorkerConfig,
    ) -> Result<WorkerId, Errno> {
        let is_known = (self.entries.values())
            .flat_map(|entry| entry.helpers.iter().chain([&entry.worker]))
            .any(|child| child.id == id && child.status.is_none());
        if is_known || !process::is_child(id) {
            return Err(libc::ECHILD);
        }
        let mut worker = Child { id, status: None };
        let Some(channel) = channel else {
            worker.signal(Signal::SIGKILL);
            worker.reap(WaitPidFlag::empty());
            return Err(libc::EMFILE);
        };
        Ok(self.insert(worker, channel, config))
    }

    fn insert(&mut self, worker: Child, channel: Channel, config: &WorkerConfig) -> WorkerId {
        // However many wait here, a new worker's descriptors must not be given a hidden number.
        let above = config.descriptors.end();
        let channel = rustix::io::fcntl_dupfd_cloexec(&channel.0, above).map_or(channel, Channel);
        self.last_key += 1;
        let id = WorkerId { key: self.last_key, pid: worker.id.as_raw() };
        let entry = WorkerEntry {
            worker,
            channel: Some(channel),
            hosts_link: None,
            helpers: Vec::new(),
            has_network: config.policy.allows(Switches::NETWORK),
            has_overrun: false,
            is_killed: false,
            is_forgotten: false,
        };
        self.entries.insert(id.key, entry);
        id
    }

    /// The keys of the workers that have not asked for a broker, and the sockets on which they would.
    pub fn without_brokers(&self) -> impl Iterator<Item = (u64, BorrowedFd<'_>)> {
        let waiting = self.entries.iter().filter(|(_, entry)| entry.helpers.is_empty());
        waiting.filter_map(|(key, it)| Some((*key, it.channel.as_ref()?.0.as_fd())))
    }

    /// Returns `Some` only in the new broker. If the fork fails, the worker finds its socket closed.
    pub fn fork_broker(&mut self, key: u64, config: &WorkerConfig) -> Option<Peers> {
        let entry = self.entries.get_mut(&key).filter(|entry| entry.helpers.is_empty())?;
        // Even with no event asked for, a hang-up is reported.
        let hang_up = (entry.channel.as_ref()?.0.as_fd(), PollFlags::empty());
        let has_gone = poll::ready([hang_up], Duration::ZERO) == [true];
        let link = if has_gone { None } else { UnixStream::pair().ok() };
        match link.map(|link| (Child::fork(), link)) {
            Some((Ok(None), (host, _))) => {
                let worker_id = entry.worker.id.as_raw();
                return Some(Peers { channel: entry.channel.take()?, worker_id, host });
            }
            Some((Ok(Some(broker)), (_, link))) => {
                entry.helpers.push(broker);
                // As in `insert`.
                let moved = rustix::io::fcntl_dupfd_cloexec(&link, config.descriptors.end());
                entry.hosts_link = Some(moved.map_or(link, UnixStream::from));
            }
            Some((Err(_), _)) | None => entry.dismiss_broker(),
        }
        None
    }

    pub fn take_link_to_broker(&mut self, key: u64) -> Option<UnixStream> {
        self.entries.get_mut(&key)?.hosts_link.take()
    }

    /// The worker's wait status, if it has ended.
    pub fn status(&mut self, key: u64) -> Option<i32> {
        self.entries.get_mut(&key)?.update()
    }

    pub fn kill(&mut self, key: u64) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.kill();
        }
    }

    /// Kills the worker, and keeps it only until it and its broker have been reaped.
    pub fn forget(&mut self, key: u64) {
        if let Some(mut entry) = self.entries.remove(&key) {
            entry.kill();
            if !entry.is_over() {
                self.entries.insert(key, WorkerEntry { is_forgotten: true, ..entry });
            }
        }
    }

    pub fn reap_exited(&mut self) {
        self.entries.retain(|_, entry| !(entry.is_over() && entry.is_forgotten));
    }

    /// Closes the sockets, and leaves the processes alone.
    pub fn disown(mut self) {
        self.entries.clear();
    }
}

impl Drop for WorkerTable {
    fn drop(&mut self) {
        self.entries.values_mut().for_each(WorkerEntry::kill);
        for entry in self.entries.values_mut() {
            for child in [&mut entry.worker].into_iter().chain(&mut entry.helpers) {
                child.reap(WaitPidFlag::empty());
            }
        }
    }
}
