//! A file that has been found: a descriptor that pins it, and where the guest sees it.

use std::ffi::CString;

use libc::{O_DIRECTORY, O_NOFOLLOW, O_PATH};
use rustix::fs::{self, FileType, Stat};

use super::client::{Lent, Served, Server};
use crate::os::descriptor::Descriptor;
use crate::os::paths::{self, CWD};
use crate::policy::Policy;
use crate::policy::temp_dir::TempDir;

pub(super) const TEMP: &[u8] = b"/tmp";
const DELETED: &[u8] = b" (deleted)";

/// What decides the guest's rights to a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Zone {
    /// The path rules do.
    Real,
    /// It lies in the guest's own `/tmp`.
    Temp,
    /// It lies in a directory that is lent for this call.
    Lent {
        number: usize,
        is_writable: bool,
    },
    /// It is a pipe, a socket or the like, which the guest can reach only by a descriptor.
    Nameless,
    /// It is a text that was made for the guest.
    ViewFile,
    /// It is made up, and so are the next two. The descriptor only stands in for them in a `stat`.
    ViewDirectory,
    ViewLink(Vec<u8>),
    /// It is the host's stdout or stderr, at this number of the guest's.
    HostStream(i32),
}

impl Zone {
    pub fn is_lent(&self) -> bool {
        matches!(self, Self::Lent { .. })
    }

    /// Whether other programs see the same files.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Real | Self::Lent { .. })
    }
}

pub(super) struct Place {
    /// Opened with `O_PATH`, so it has touched no device, and closing it drops no lock.
    pub file: Descriptor,
    /// It has no links, dots or final slash.
    pub path: Vec<u8>,
    pub zone: Zone,
}

pub(super) struct Node {
    pub place: Place,
    pub status: Stat,
    /// The flags of the guest's own descriptor, if it was reached through one.
    pub held: Option<i32>,
}

/// Adds a name to a path. It does not copy the path, which links can make very long.
pub(super) fn pushed(mut path: Vec<u8>, name: &[u8]) -> Vec<u8> {
    if !path.ends_with(b"/") {
        path.push(b'/');
    }
    path.extend_from_slice(name);
    path
}

pub(super) fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    pushed(directory.to_vec(), name)
}

pub(super) fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !name.is_empty())
}

impl Place {
    pub fn root() -> Served<Self> {
        let file = paths::open(CWD, c"/", O_PATH | O_DIRECTORY, 0)?;
        Ok(Self { file, path: b"/".into(), zone: Zone::Real })
    }

    /// A path to this very file, even if it is a link, for the calls that take no such descriptor.
    pub fn link(&self) -> CString {
        paths::link_to(self.file.number())
    }

    pub fn examine(self) -> Served<Node> {
        Ok(Node { status: fs::fstat(&self.file)?, place: self, held: None })
    }

    /// Whether it lies in a process's directory of a proc file system, wherever that is mounted.
    pub fn is_of_a_process(&self) -> bool {
        self.zone.is_shared()
            && names(&self.path).any(|name| name.iter().all(u8::is_ascii_digit))
            && !fs::fstatfs(&self.file).is_ok_and(|it| it.f_type != fs::PROC_SUPER_MAGIC)
    }
}

impl Node {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.status.st_mode)
    }

    /// What a link in `/proc` says about it.
    pub fn shown_path(self) -> Vec<u8> {
        let is_deleted = self.status.st_nlink == 0 && self.place.path.starts_with(b"/");
        [&self.place.path[..], if is_deleted { DELETED } else { b"" }].concat()
    }

    pub fn link_text(&self) -> Served<Vec<u8>> {
        match &self.place.zone {
            Zone::ViewLink(text) => Ok(text.clone()),
            _ => Ok(fs::readlinkat(&self.place.file, c"", Vec::new())?.into_bytes()),
        }
    }
}

impl Server<'_> {
    /// The guest's own `/tmp`. A program that is being loaded has none yet.
    pub fn temp(&self) -> Option<&TempDir> {
        self.client.file_policy().and(self.client.state().temp.as_ref())
    }

    pub fn temp_root(temp: &TempDir) -> Served<Place> {
        let file = paths::reopen(temp.root()?.number(), O_PATH)?;
        Ok(Place { file, path: TEMP.into(), zone: Zone::Temp })
    }

    /// The real `/tmp`, if `name` in `here` stays the real one because a rule names it.
    pub fn real_temp_for(&self, here: &Place, name: &[u8]) -> Served<Option<Place>> {
        let is_named = |policy: &Policy| policy.paths.leads_through(&join(TEMP, name));
        if here.zone != Zone::Temp
            || here.path != TEMP
            || matches!(name, b"." | b"..")
            || !self.client.file_policy().is_some_and(is_named)
        {
            return Ok(None);
        }
        let file = paths::open(CWD, c"/tmp", O_PATH | O_NOFOLLOW, 0)?;
        Ok(Some(Place { file, path: TEMP.into(), zone: Zone::Real }))
    }

    /// Asks the kernel where `file` is now.
    pub fn locate(&self, file: Descriptor) -> Served<Node> {
        let mut path = paths::location(file.number())?.into_os_string().into_encoded_bytes();
        let status = fs::fstat(&file)?;
        let is_deleted = status.st_nlink == 0;
        if let Some(name) = path.strip_suffix(DELETED).filter(|_| is_deleted) {
            path.truncate(name.len());
        }
        let zone = match self.temp().map(|temp| (temp, temp.path_of(&path))) {
            Some((_, Some(rest))) => {
                path = [TEMP, rest].concat();
                Zone::Temp
            }
            Some((temp, None)) if path == TEMP => return Self::temp_root(temp)?.examine(),
            _ if !path.starts_with(b"/") || is_deleted && path.starts_with(b"/memfd:") => {
                Zone::Nameless
            }
            _ if names(&path).any(TempDir::is_private_name) => return Err(libc::ENOENT.into()),
            _ => match self.in_lent_dir(&path) {
                Some((shown, zone)) => {
                    path = shown;
                    zone
                }
                None => Zone::Real,
            },
        };
        Ok(Node { place: Place { file, path, zone }, status, held: None })
    }

    pub fn working_directory(&self) -> Served<Node> {
        self.locate(paths::reopen(self.client.state().directory().number(), O_PATH)?)
    }

    /// What the guest has open at `number`.
    pub fn held(&self, number: i32) -> Served<Node> {
        let Lent::Own(real) = self.client.lend(number)? else {
            let file = paths::open(CWD, c"/dev/null", O_PATH, 0)?;
            let path = format!("pipe:[{number}]").into();
            return Place { file, path, zone: Zone::HostStream(number) }.examine();
        };
        let held = Some(paths::status_flags(real)?);
        Ok(Node { held, ..self.locate(paths::reopen(real, O_PATH)?)? })
    }
}
