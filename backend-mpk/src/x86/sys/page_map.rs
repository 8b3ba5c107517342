//! The `PAGEMAP_SCAN` ioctl, from Linux 6.7.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use sandgate_core::os::syscall;

const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<PmScanArg>(b'f' as u32, 16);
pub const PAGE_IS_PRESENT: u64 = 1 << 3;
pub const PAGE_IS_HUGE: u64 = 1 << 6;
pub const PAGE_IS_FILE: u64 = 1 << 2;
const PAGE_IS_SWAPPED: u64 = 1 << 4;
const PAGE_IS_PFNZERO: u64 = 1 << 5;

/// The kernel's `pm_scan_arg`.
#[repr(C)]
#[derive(Default)]
struct PmScanArg {
    size: usize,
    flags: u64,
    start: usize,
    end: usize,
    walk_end: usize,
    vec: usize,
    vec_len: usize,
    max_pages: usize,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

/// The kernel's `page_region`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PageRegion {
    pub start: usize,
    pub end: usize,
    /// Whether its pages are present, huge, a file's, or the page of zeros.
    pub categories: u64,
}

/// Finds pages of `range` that are in memory or in swap, as far as `found` has room. It moves the
/// start of `range` past what it has searched.
pub fn scan<'a>(
    page_map: &File,
    range: &mut Range<usize>,
    found: &'a mut [PageRegion],
) -> io::Result<&'a [PageRegion]> {
    let mut request = PmScanArg {
        size: size_of::<PmScanArg>(),
        start: range.start,
        end: range.end,
        vec: found.as_mut_ptr() as usize,
        vec_len: found.len(),
        category_anyof_mask: PAGE_IS_PRESENT | PAGE_IS_SWAPPED,
        return_mask: PAGE_IS_PRESENT | PAGE_IS_FILE | PAGE_IS_PFNZERO | PAGE_IS_HUGE,
        ..PmScanArg::default()
    };
    let args = [page_map.as_raw_fd() as usize, PAGEMAP_SCAN as usize, &raw mut request as usize];
    // SAFETY: without flags the kernel writes only `request`, and `vec_len` items of `found`.
    let count = unsafe { syscall::plain(libc::SYS_ioctl, args) };
    let count = count.map_err(io::Error::from_raw_os_error)?;
    range.start = request.walk_end;
    Ok(&found[..count])
}
