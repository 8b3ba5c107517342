//! Reads `/proc/self/maps`.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The path of the file that is mapped at `address`, as it was when it was mapped.
pub fn file_mapped_at(address: usize) -> Option<PathBuf> {
    mappings()
        .ok()?
        .into_iter()
        .find(|mapping| mapping.range.contains(&address))
        .map(|mapping| mapping.path)
}

/// A line of `/proc/self/maps`.
pub struct MapsEntry {
    /// The addresses.
    pub range: Range<usize>,
    /// Whether writes to it reach other processes or a file.
    pub is_shared: bool,
    /// Whether it may be written now.
    pub is_writable: bool,
    /// Whether it may be run now.
    pub is_executable: bool,
    /// Where it starts in the file.
    pub file_offset: usize,
    /// The device of the file's file system.
    pub device: u64,
    /// The file's inode, or 0.
    pub inode: u64,
    /// The file, if any.
    pub path: PathBuf,
    /// Whether that file has lost its name, or never had one.
    pub is_deleted: bool,
}

/// This process's mappings.
pub fn mappings() -> io::Result<Vec<MapsEntry>> {
    Ok(parse_mappings(&std::fs::read("/proc/thread-self/maps")?))
}

/// The mappings in the text of such a list.
pub fn parse_mappings(text: &[u8]) -> Vec<MapsEntry> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let rights = fields.next()?;
        let file_offset = usize::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok()?;
        let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
        let [major, minor] = [major, minor].map(|digits| u32::from_str_radix(digits, 16).ok());
        let inode = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let former_path = path.strip_suffix(b" (deleted)");
        Some(MapsEntry {
            range,
            is_shared: rights.ends_with(b"s"),
            is_writable: rights.contains(&b'w'),
            is_executable: rights.contains(&b'x'),
            file_offset,
            device: libc::makedev(major?, minor?),
            inode,
            path: OsStr::from_bytes(former_path.unwrap_or(path)).into(),
            is_deleted: former_path.is_some(),
        })
    };
    text.split(|byte| *byte == b'\n').filter_map(parse).collect()
}
