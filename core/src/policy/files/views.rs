//! The files that describe a process, made up so that they show the guest and nothing of the host.

use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::{env, io, thread};

use libc::{O_NOFOLLOW, O_PATH};

use super::client::{Served, Server};
use super::place::{Node, Place, Zone};
use crate::fault::Termination;
use crate::os::paths::{self, CWD};
use crate::os::{Errno, memfd};
use crate::policy::refusal::RefusedCall;
use crate::policy::supervise::SyscallError;

/// Paths below it are walked name by name, so that none steps over a view.
pub(super) const PROC: &[u8] = b"/proc";

/// The most memory that a guest's large views may take at a time. No memory limit counts them.
pub const MOST_VIEW_BYTES: usize = 16 << 20;
/// Smaller ones are not counted. A guest can keep few of them: it has few descriptors, and each
/// mapping makes the next list of them longer.
const LARGE_VIEW: usize = 64 << 10;

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::EIO)
}

impl Server<'_> {
    /// The view at `path`, if there is one. With `follows`, a descriptor's link gives its file.
    pub fn view(&self, path: &[u8], follows: bool) -> Served<Option<Node>> {
        let is_near = path.starts_with(b"/proc/") || path.starts_with(b"/sys/fs/cgroup/");
        if !is_near || self.client.file_policy().is_none() {
            return Ok(None);
        }
        let id = self.client.id().to_string();
        let own = path.strip_prefix(format!("/proc/{id}").as_bytes());
        let link = |text: Vec<u8>| stand_in(c"/proc/self", path, Zone::ViewLink(text));
        Ok(Some(match (path, own) {
            (b"/proc/self" | b"/proc/thread-self", _) => link(id.into())?,
            // With the view of `cgroup` below, these are how a runtime finds its quota.
            (b"/sys/fs/cgroup/cgroup.controllers", _) => self.text(path, b"cpu\n")?,
            (b"/sys/fs/cgroup/cpu.max", _) => self.text(path, cpu_quota()?.as_bytes())?,
            (_, Some(b"" | b"/fd")) => stand_in(c"/proc", path, Zone::ViewDirectory)?,
            (_, Some(b"/cgroup")) => self.text(path, b"0::/\n")?,
            (_, Some(b"/maps")) => self.text(path, &self.client.maps()?)?,
            (_, Some(b"/cwd")) => link(self.working_directory()?.shown_path())?,
            (_, Some(b"/root")) => link(b"/".into())?,
            (_, Some(b"/exe")) => {
                link(env::current_exe().map_err(errno)?.into_os_string().into_vec())?
            }
            (_, Some(b"/mem")) => {
                return Err(SyscallError::Terminate(Termination::Denied(self.number)));
            }
            (_, Some([b'/', b'f', b'd', b'/', number @ ..])) => match self.held_at(number)? {
                node if follows => node,
                node => link(node.shown_path())?,
            },
            (_, Some([b'/', ..])) => return Err(self.withhold(path)),
            _ => return Ok(None),
        }))
    }

    /// Refuses a part of the guest's directory in `/proc` that has no view. Callers cope best with
    /// the answer of a system that has no `/proc`.
    pub fn withhold(&self, path: &[u8]) -> SyscallError {
        let within = path.splitn(4, |byte| *byte == b'/').nth(3).unwrap_or_default();
        // Under its id, each guest's would count as another refusal.
        let path = &[b"/proc/self/", within].concat();
        self.client
            .report(RefusedCall { path, ..RefusedCall::new(self.number, libc::ENOENT, None) });
        libc::ENOENT.into()
    }

    fn held_at(&self, name: &[u8]) -> Served<Node> {
        let number = str::from_utf8(name).ok().and_then(|name| name.parse::<u16>().ok());
        match self.held(number.ok_or(libc::ENOENT)?.into()) {
            Err(SyscallError::Errno(libc::EBADF)) => Err(libc::ENOENT.into()),
            found => found,
        }
    }

    fn text(&self, path: &[u8], text: &[u8]) -> Served<Node> {
        self.needs(libc::SYS_memfd_create)?;
        let counted = &self.client.state().large_views;
        let file = match text.len() {
            len @ ..LARGE_VIEW => memfd::sealed_file(len).map_err(errno)?,
            len @ ..=MOST_VIEW_BYTES => counted.create(c"sandgate", 0, len)?,
            _ => return Err(libc::ENOMEM.into()),
        };
        file.write_all_at(text, 0).map_err(errno)?;
        if text.len() >= LARGE_VIEW && counted.bytes().map_err(errno)? > MOST_VIEW_BYTES {
            drop(file);
            counted.release_unused();
            return Err(libc::ENOMEM.into());
        }
        Place { file: file.into(), path: path.into(), zone: Zone::ViewFile }.examine()
    }
}

fn stand_in(similar: &std::ffi::CStr, path: &[u8], zone: Zone) -> Served<Node> {
    let file = paths::open(CWD, similar, O_PATH | O_NOFOLLOW, 0)?;
    Place { file, path: path.into(), zone }.examine()
}

/// The tightest quota of the host's cgroups, of either version, in whole processors.
fn cpu_quota() -> Served<String> {
    const PERIOD: usize = 100_000;
    let usable = thread::available_parallelism().map_err(errno)?.get();
    let all = rustix::thread::sched_getaffinity(None)?.count() as usize;
    let quota = if usable < all { (usable * PERIOD).to_string() } else { "max".into() };
    Ok(format!("{quota} {PERIOD}\n"))
}
