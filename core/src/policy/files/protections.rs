//! What Linux checks as it follows a link or creates a file. It cannot do that for a guest, whose
//! links are followed by hand, and whose existing files are opened without `O_CREAT`.

use libc::{S_ISVTX, S_IWGRP, S_IWOTH};
use rustix::fs::{self, FileType};
use rustix::process::geteuid;

use super::client::{Served, Server};
use super::place::{Node, Place};

impl Server<'_> {
    /// Refuses what another user has put in a directory like `/tmp`. `node` is a link that a path
    /// ends in, or what an `open` with `O_CREAT` has found.
    pub fn check_planted(&self, parent: &Place, node: &Node) -> Served<()> {
        let owner = node.status.st_uid;
        if !parent.zone.is_shared() || owner == geteuid().as_raw() {
            return Ok(());
        }
        let directory = fs::fstat(&parent.file)?;
        if owner != directory.st_uid && is_protected(directory.st_mode, node.kind(), setting) {
            return Err(libc::EACCES.into());
        }
        Ok(())
    }
}

impl Node {
    pub fn check_mount_follows_links(&self) -> Served<()> {
        const ST_NOSYMFOLLOW: u64 = 0x2000;
        let flags = fs::fstatfs(&self.place.file)?.f_flags as u64;
        if flags & ST_NOSYMFOLLOW == 0 { Ok(()) } else { Err(libc::ELOOP.into()) }
    }
}

/// On older kernels only root can read these. Most distributions turn them on.
fn setting(name: &str) -> u8 {
    let text = std::fs::read_to_string(format!("/proc/sys/fs/protected_{name}"));
    text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(1)
}

fn is_protected(directory_mode: u32, kind: FileType, setting: impl Fn(&str) -> u8) -> bool {
    let least_level = match directory_mode {
        mode if mode & S_ISVTX == 0 => return false,
        mode if mode & S_IWOTH != 0 => 1,
        mode if mode & S_IWGRP != 0 => 2,
        _ => return false,
    };
    least_level
        <= match kind {
            FileType::Symlink => setting("symlinks"),
            FileType::RegularFile => setting("regular"),
            FileType::Fifo => setting("fifos"),
            _ => 1,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_setting_and_only_shared_sticky_directories_count() {
        let kinds = [FileType::Symlink, FileType::RegularFile, FileType::Fifo, FileType::Socket];
        let setting = |name: &str| match name {
            "symlinks" => 1,
            "regular" => 2,
            _ => 0,
        };
        let protected = |mode| kinds.map(|kind| is_protected(mode, kind, setting));
        assert_eq!(protected(0o1777), [true, true, false, true]);
        assert_eq!(protected(0o1770), [false, true, false, false]);
        assert_eq!([protected(0o777), protected(0o1755)], [[false; 4]; 2]);
    }
}
