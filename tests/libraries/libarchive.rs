//! libarchive extracts into a granted folder, with modes, times, links and FIFOs.

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_void};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr};

use libraries::*;

type Archive = *mut c_void;
type Entry = *mut c_void;

#[link(name = "archive")]
unsafe extern "C" {
    fn archive_write_new() -> Archive;
    fn archive_write_set_format_pax(archive: Archive) -> c_int;
    fn archive_write_open_filename(archive: Archive, path: *const c_char) -> c_int;
    fn archive_write_header(archive: Archive, entry: Entry) -> c_int;
    fn archive_write_data(archive: Archive, data: *const u8, len: usize) -> isize;
    fn archive_entry_new() -> Entry;
    fn archive_entry_set_pathname(entry: Entry, path: *const c_char);
    fn archive_entry_set_mode(entry: Entry, mode: c_uint);
    fn archive_entry_set_mtime(entry: Entry, seconds: i64, nanoseconds: c_long);
    fn archive_entry_set_size(entry: Entry, size: i64);
    fn archive_entry_set_symlink(entry: Entry, target: *const c_char);
    fn archive_entry_set_hardlink(entry: Entry, target: *const c_char);
    fn archive_entry_free(entry: Entry);
    fn archive_read_new() -> Archive;
    fn archive_read_support_format_tar(archive: Archive) -> c_int;
    fn archive_read_open_memory(archive: Archive, data: *const u8, len: usize) -> c_int;
    fn archive_read_next_header(archive: Archive, entry: &mut Entry) -> c_int;
    fn archive_read_extract(archive: Archive, entry: Entry, flags: c_int) -> c_int;
    fn archive_error_string(archive: Archive) -> *const c_char;
    fn archive_free(archive: Archive) -> c_int;
}

const EXTRACT_PERM: c_int = 0x2;
const EXTRACT_TIME: c_int = 0x4;
const EXTRACT_SECURE_SYMLINKS: c_int = 0x100;
const EXTRACT_SECURE_NODOTDOT: c_int = 0x200;
const EXTRACT_SAFE_WRITES: c_int = 0x40000;

enum Member {
    Folder,
    File(&'static [u8]),
    Symlink(&'static CStr),
    HardLink(&'static CStr),
    Fifo,
}

const MEMBERS: [(&CStr, c_uint, Member); 12] = [
    (c"top", 0o750, Member::Folder),
    (c"top/text", 0o666, Member::File(b"some text\n")),
    (c"top/script", 0o755, Member::File(b"#!/bin/sh\n")),
    (c"top/sealed", 0o555, Member::Folder),
    (c"top/sealed/secret", 0o400, Member::File(b"hush")),
    (c"top/sealed/up", 0o777, Member::Symlink(c"../text")),
    (c"top/dangling", 0o777, Member::Symlink(c"nowhere")),
    (c"top/twin", 0o666, Member::HardLink(c"top/text")),
    (c"top/queue", 0o620, Member::Fifo),
    (c"top/open", 0o777, Member::Folder),
    (c"top/text", 0o664, Member::File(b"a later version\n")),
    (c"top/later twin", 0o664, Member::HardLink(c"top/text")),
];

fn pack(path: &Path) -> Vec<u8> {
    // SAFETY: each object is used between its `new` and its `free`. The strings are C strings, and
    // the data comes with its length.
    unsafe {
        let archive = archive_write_new();
        archive_write_set_format_pax(archive);
        assert_eq!(archive_write_open_filename(archive, c_path(path).as_ptr()), 0);
        for (index, (name, mode, member)) in (0..).zip(MEMBERS) {
            let entry = archive_entry_new();
            let (kind, data) = match member {
                Member::Folder => (libc::S_IFDIR, &[][..]),
                Member::File(data) => (libc::S_IFREG, data),
                Member::Fifo => (libc::S_IFIFO, &[][..]),
                Member::Symlink(target) => {
                    archive_entry_set_symlink(entry, target.as_ptr());
                    (libc::S_IFLNK, &[][..])
                }
                Member::HardLink(target) => {
                    archive_entry_set_hardlink(entry, target.as_ptr());
                    (libc::S_IFREG, &[][..])
                }
            };
            archive_entry_set_pathname(entry, name.as_ptr());
            archive_entry_set_mode(entry, kind | mode);
            archive_entry_set_mtime(entry, 1_000_000_000 + index, 1000 * index);
            archive_entry_set_size(entry, data.len() as i64);
            assert_eq!(archive_write_header(archive, entry), 0);
            assert_eq!(archive_write_data(archive, data.as_ptr(), data.len()), data.len() as isize);
            archive_entry_free(entry);
        }
        assert_eq!(archive_free(archive), 0);
    }
    fs::read(path).unwrap()
}

/// Extracts into the working directory, as `bsdtar -C` does. Returns libarchive's complaints.
fn extract((tar, folder, flags): (Vec<u8>, PathBuf, c_int)) -> Vec<String> {
    let flags = flags | EXTRACT_TIME | EXTRACT_SECURE_SYMLINKS | EXTRACT_SECURE_NODOTDOT;
    env::set_current_dir(folder).unwrap();
    let mut complaints = Vec::new();
    // SAFETY: `tar` outlives the archive, and each entry is used before the next is read.
    unsafe {
        let archive = archive_read_new();
        archive_read_support_format_tar(archive);
        assert_eq!(archive_read_open_memory(archive, tar.as_ptr(), tar.len()), 0);
        let mut entry = ptr::null_mut();
        while archive_read_next_header(archive, &mut entry) == 0 {
            if archive_read_extract(archive, entry, flags) != 0 {
                complaints.push(copy_text(archive_error_string(archive)));
            }
        }
        assert_eq!(archive_free(archive), 0);
    }
    complaints
}

/// A line for each member, as it is on disk.
fn listing(folder: &Path) -> Vec<String> {
    let describe = |name: &CStr| {
        let path = folder.join(name.to_str().unwrap());
        let status = fs::symlink_metadata(&path).ok()?;
        let (mode, links, time) = (status.mode(), status.nlink(), status.modified().unwrap());
        let content = status.is_file().then(|| fs::read_to_string(&path).unwrap());
        Some(format!("{mode:o} {links} {time:?} {content:?} {:?}", fs::read_link(&path).ok()))
    };
    MEMBERS.iter().map(|(name, ..)| format!("{name:?}: {:?}", describe(name))).collect()
}

fn main() {
    let [outside, granted] = ["outside", "granted"].map(new_folder);
    let tar = pack(&outside.join("members.tar"));
    let with_links = keep(sandbox("libarchive").allow_write(grant(&granted)).allow_links());
    let job = |parent: &Path, name: &str, flags| {
        fs::create_dir(parent.join(name)).unwrap();
        (tar.clone(), parent.join(name), flags)
    };

    let ways = [("exact", EXTRACT_PERM), ("masked", 0), ("renamed", EXTRACT_SAFE_WRITES)];
    for (name, flags) in ways {
        let expected = (extract(job(&outside, name, flags)), listing(&outside.join(name)));
        assert!(expected.0.is_empty(), "{expected:?}");
        let complaints = inside(with_links, extract, job(&granted, name, flags));
        assert_same(with_links, &(complaints, listing(&granted.join(name))), &expected);
    }

    let without = keep(sandbox("without links").allow_write(grant(&granted)));
    assert!(!inside(without, extract, job(&granted, "refused", 0)).is_empty());
    assert_asks_for("allow_links", without);
}
