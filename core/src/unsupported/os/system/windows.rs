//! The system calls of Windows. A file's number is its handle, of which only 32 bits count.

use std::ffi::{OsString, c_int};
use std::fs::File;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, RawHandle};
use std::path::{Path, PathBuf};
use std::{io, mem, ptr};

use windows_sys::Win32::Foundation::GetHandleInformation;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, FILE_TYPE_DISK,
    GetFileInformationByHandle, GetFileType, GetFinalPathNameByHandleW,
};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, MEM_RESET, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc,
    VirtualFree,
};

type Handler = extern "C" fn();

pub const NULL_DEVICE: &str = r"\\.\NUL";

pub fn at_exit(handler: Handler) {
    unsafe extern "C" {
        safe fn atexit(handler: Handler) -> c_int;
    }
    atexit(handler);
}

/// Nothing forks.
pub fn at_fork(_: Option<Handler>, _: Option<Handler>, _: Handler) -> io::Result<()> {
    Ok(())
}

/// No file gives a program more rights than its starter has.
pub fn is_privileged_start() -> bool {
    false
}

pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    start()
}

fn unless_null(start: *mut u8) -> io::Result<*mut u8> {
    if start.is_null() { Err(io::Error::last_os_error()) } else { Ok(start) }
}

/// Inaccessible addresses, which read as zero once they are committed.
pub fn reserve(size: usize) -> io::Result<*mut u8> {
    // SAFETY: without an address, the system picks unused ones.
    unless_null(unsafe { VirtualAlloc(ptr::null(), size, MEM_RESERVE, PAGE_NOACCESS) }.cast())
}

/// # Safety
/// The pages must be reserved.
pub unsafe fn commit(start: *mut u8, size: usize) -> io::Result<()> {
    // SAFETY: the caller owns the range, and a page that is committed already keeps its bytes.
    unless_null(unsafe { VirtualAlloc(start.cast(), size, MEM_COMMIT, PAGE_READWRITE) }.cast())
        .map(drop)
}

/// # Safety
/// The pages must be committed, and their contents no longer needed.
pub unsafe fn discard(start: *mut u8, size: usize) {
    // SAFETY: the caller's promise. The pages stay committed, and the protection is ignored.
    unsafe { VirtualAlloc(start.cast(), size, MEM_RESET, PAGE_READWRITE) };
}

/// # Safety
/// The range must be all that one [`reserve`] returned, and no longer in use.
pub unsafe fn release(start: *mut u8, _: usize) {
    // SAFETY: the caller's promise.
    unsafe { VirtualFree(start.cast(), 0, MEM_RELEASE) };
}

fn handle(number: i32) -> RawHandle {
    number as isize as RawHandle
}

pub fn number_of(file: &File) -> i32 {
    file.as_raw_handle() as i32
}

/// # Safety
/// A file must be open at `number`. Dropping the result closes it.
pub unsafe fn file_with(number: i32) -> io::Result<File> {
    // SAFETY: the caller's promise.
    Ok(unsafe { File::from_raw_handle(handle(number)) })
}

/// Tells the file at `number` from others, if one is open there. Pipes and devices are all alike.
pub fn identify(number: i32) -> Option<[u64; 2]> {
    let file = handle(number);
    // SAFETY: zeros are a valid record. The calls write only what they are given, and fail for a
    // closed handle.
    let status = unsafe {
        let mut status: BY_HANDLE_FILE_INFORMATION = mem::zeroed();
        if GetHandleInformation(file, &mut 0) == 0 {
            return None;
        }
        // The question would wait for another thread's read of a pipe.
        if GetFileType(file) == FILE_TYPE_DISK {
            GetFileInformationByHandle(file, &mut status);
        }
        status
    };
    let index = u64::from(status.nFileIndexHigh) << 32 | u64::from(status.nFileIndexLow);
    Some([status.dwVolumeSerialNumber.into(), index])
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?;
    if file.metadata()?.is_dir() { Ok(file) } else { Err(io::ErrorKind::NotADirectory.into()) }
}

pub fn last_known_path(number: i32) -> io::Result<PathBuf> {
    const LONGEST_PATH: u32 = 1 << 15;
    let mut units = vec![0; LONGEST_PATH as usize];
    // SAFETY: it writes no more units than it is told that there are.
    let len =
        unsafe { GetFinalPathNameByHandleW(handle(number), units.as_mut_ptr(), LONGEST_PATH, 0) };
    let verbatim = match len {
        0 => return Err(io::Error::last_os_error()),
        LONGEST_PATH.. => return Err(io::ErrorKind::InvalidFilename.into()),
        _ => PathBuf::from(OsString::from_wide(&units[..len as usize])),
    };
    // Behind that prefix `/` separates nothing, which C code does not expect.
    let plain = verbatim.to_str().and_then(|path| path.strip_prefix(r"\\?\")).map(PathBuf::from);
    Ok(plain.filter(|path| path.canonicalize().is_ok_and(|it| it == verbatim)).unwrap_or(verbatim))
}
