//! Extracts an archive with libarchive. Nothing here knows of the sandbox.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, OsString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::ptr;

use anyhow::{Context, Result, bail, ensure};

const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 1000;
const MAX_DEPTH: usize = 16;
const BLOCK: usize = 64 << 10;

type Object = *mut c_void;

#[link(name = "archive")]
unsafe extern "C" {
    fn archive_read_new() -> Object;
    fn archive_read_support_filter_bzip2(archive: Object) -> c_int;
    fn archive_read_support_filter_gzip(archive: Object) -> c_int;
    fn archive_read_support_filter_xz(archive: Object) -> c_int;
    fn archive_read_support_format_tar(archive: Object) -> c_int;
    fn archive_read_support_format_zip(archive: Object) -> c_int;
    fn archive_read_open_fd(archive: Object, fd: c_int, block: usize) -> c_int;
    fn archive_read_next_header(archive: Object, entry: &mut Object) -> c_int;
    fn archive_read_data(archive: Object, buffer: *mut u8, len: usize) -> isize;
    fn archive_read_header_position(archive: Object) -> i64;
    fn archive_filter_bytes(archive: Object, filter: c_int) -> i64;
    fn archive_format(archive: Object) -> c_int;
    fn archive_read_free(archive: Object) -> c_int;
    fn archive_error_string(archive: Object) -> *const c_char;
    fn archive_entry_pathname(entry: Object) -> *const c_char;
    fn archive_entry_hardlink(entry: Object) -> *const c_char;
    fn archive_entry_filetype(entry: Object) -> libc::mode_t;
}

const ARCHIVE_EOF: c_int = 1;
const ARCHIVE_OK: c_int = 0;
const ARCHIVE_WARN: c_int = -20;
const ARCHIVE_FORMAT_TAR: c_int = 0x30000;
const ARCHIVE_FORMAT_BASE_MASK: c_int = 0xff0000;

/// Without this, libarchive drops names that are not ASCII.
///
/// # Safety
/// No other thread runs.
pub unsafe fn use_utf8() -> Result<()> {
    // SAFETY: no other thread can be reading the locale.
    let locale = unsafe { libc::setlocale(libc::LC_CTYPE, c"C.UTF-8".as_ptr()) };
    ensure!(!locale.is_null(), "the locale C.UTF-8 is missing");
    Ok(())
}

/// Returns the paths of the PDFs, from `folder` and sorted. Of two entries with one path, the later stays.
pub fn extract(file: &File, folder: &Path) -> Result<Vec<OsString>> {
    let mut archive = Archive::open(file).context("not a whole zip or tar archive")?;
    let (mut entries, mut bytes_left, mut pdfs) = (0, MAX_BYTES, BTreeSet::new());
    while let Some((name, kind)) = archive.next_entry().context("the archive is damaged")? {
        entries += 1;
        ensure!(entries <= MAX_ENTRIES, "the archive has more than {MAX_ENTRIES} entries");
        let mut extract_entry = || {
            let path = plain_path(&name)?;
            match kind {
                libc::S_IFDIR => return Ok(()),
                libc::S_IFREG => {}
                _ => bail!("links and special files are not accepted"),
            }
            let parent = folder.join(path.parent().context("a file has no name")?);
            let create = |()| File::create(folder.join(&path));
            let file = create(()).or_else(|_| fs::create_dir_all(parent).and_then(create))?;
            let mut file = BufWriter::with_capacity(BLOCK, file);
            // The size in a header may be a lie.
            let written = io::copy(&mut archive.by_ref().take(bytes_left + 1), &mut file)?;
            ensure!(written <= bytes_left, "the archive holds more than {} MiB", MAX_BYTES >> 20);
            bytes_left -= written;
            file.flush()?;
            pdfs.extend(is_pdf(&path).then(|| path.into_os_string()));
            Ok(())
        };
        extract_entry().with_context(|| name.display().to_string())?;
    }
    Ok(pdfs.into_iter().collect())
}

/// The sandbox would refuse a path that leaves the folder too. This tells the client why.
fn plain_path(name: &Path) -> Result<PathBuf> {
    let path: PathBuf = name.components().filter(|part| *part != Component::CurDir).collect();
    let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(stays_inside, "the path is absolute or has \"..\"");
    ensure!(path.iter().count() <= MAX_DEPTH, "the path has more than {MAX_DEPTH} levels");
    Ok(path)
}

/// macOS puts the attributes of `x.pdf` into `._x.pdf`.
fn is_pdf(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pdf"))
        && !path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"._"))
}

/// A reader that is live until it is dropped. `Read` gives the data of the current entry.
struct Archive<'a> {
    raw: Object,
    _file: &'a File,
}

impl<'a> Archive<'a> {
    fn open(file: &'a File) -> Result<Self> {
        // SAFETY: the reader is checked for null before it is used, and borrows the file.
        unsafe {
            let archive = Self { raw: archive_read_new(), _file: file };
            ensure!(!archive.raw.is_null(), "out of memory");
            archive_read_support_filter_bzip2(archive.raw);
            archive_read_support_filter_gzip(archive.raw);
            archive_read_support_filter_xz(archive.raw);
            archive_read_support_format_tar(archive.raw);
            archive_read_support_format_zip(archive.raw);
            match archive_read_open_fd(archive.raw, file.as_raw_fd(), BLOCK) {
                ARCHIVE_OK => Ok(archive),
                _ => Err(archive.error().into()),
            }
        }
    }

    /// Returns its name and its type. A hard link has the type of a symbolic one.
    fn next_entry(&mut self) -> Result<Option<(PathBuf, libc::mode_t)>> {
        let mut entry = ptr::null_mut();
        // SAFETY: the reader is live. The entry and its name last until the next header is read.
        unsafe {
            match archive_read_next_header(self.raw, &mut entry) {
                ARCHIVE_EOF if self.lacks_end_mark() => bail!("it ends too early"),
                ARCHIVE_EOF => return Ok(None),
                ARCHIVE_OK | ARCHIVE_WARN if !archive_entry_pathname(entry).is_null() => {}
                _ => bail!(self.error()),
            }
            let name = OsStr::from_bytes(CStr::from_ptr(archive_entry_pathname(entry)).to_bytes());
            let is_link = !archive_entry_hardlink(entry).is_null();
            let kind = if is_link { libc::S_IFLNK } else { archive_entry_filetype(entry) };
            Ok(Some((name.into(), kind)))
        }
    }

    /// libarchive takes a tar that was cut between two entries for a whole one.
    fn lacks_end_mark(&self) -> bool {
        // SAFETY: the reader is live.
        unsafe {
            archive_format(self.raw) & ARCHIVE_FORMAT_BASE_MASK == ARCHIVE_FORMAT_TAR
                && archive_filter_bytes(self.raw, 0) == archive_read_header_position(self.raw)
        }
    }

    fn error(&self) -> io::Error {
        // SAFETY: the reader is live, and its message is null or a C string.
        let text = unsafe { archive_error_string(self.raw).as_ref().map(|it| CStr::from_ptr(it)) };
        io::Error::other(text.unwrap_or(c"it ends too early").to_string_lossy().trim())
    }
}

impl Read for Archive<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the reader is live, and the buffer comes with its length.
        let count = unsafe { archive_read_data(self.raw, buffer.as_mut_ptr(), buffer.len()) };
        count
            .try_into()
            .map_err(|_| io::Error::other(format!("damaged or locked: {}", self.error())))
    }
}

impl Drop for Archive<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the reader's last use, and null is allowed.
        unsafe { archive_read_free(self.raw) };
    }
}
