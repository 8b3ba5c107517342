//! The executable or library that holds sandgate, as the loader mapped it.
//!
//! A guest runs a second copy of that image, so an offset in it names the same thing on both sides.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::Elf64_Phdr;

use super::c_library::program_headers;
use super::checkers::is_under_valgrind;
use super::fork::PerProcess;
use super::maps::file_mapped_at;
use super::process::auxiliary;

unsafe extern "C" {
    /// The linker puts this at the image's ELF header, which patchelf may move away.
    static __ehdr_start: libc::Elf64_Ehdr;
}

/// The image's first address, as it was linked.
#[inline(always)]
pub fn base() -> usize {
    &raw const __ehdr_start as usize
}

#[derive(Clone, Copy)]
struct Layout {
    segments: &'static [Elf64_Phdr],
    bias: usize,
}

impl Layout {
    fn of_image() -> Self {
        static MOVED: PerProcess<Layout> = PerProcess::new();
        // Asking the loader takes its lock, which a fork can leave held.
        Self::as_linked()
            .or_else(|| MOVED.inherited().copied())
            .unwrap_or_else(|| *MOVED.get_or(Self::from_loader))
    }

    /// `None` if patchelf has moved the program headers, or has left zeros where the ELF header was.
    fn as_linked() -> Option<Self> {
        // SAFETY: the linker defines the symbol only at a loaded address, and any bytes are valid.
        let header = unsafe { &__ehdr_start };
        let size = size_of_val(header);
        if !header.e_ident.starts_with(b"\x7fELF") || header.e_phoff != size as u64 {
            return None;
        }
        // SAFETY: the program headers follow the ELF header, in the same read-only segment.
        let segments: &[Elf64_Phdr] = unsafe {
            std::slice::from_raw_parts((base() + size) as *const _, header.e_phnum.into())
        };
        let first = segments.iter().find(|segment| segment.p_type == libc::PT_LOAD)?;
        Some(Self { segments, bias: base() - first.p_vaddr as usize })
    }

    fn from_loader() -> Self {
        unsafe extern "C" fn look(it: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid record, whose headers last as long as their image.
            // `to` is the `Layout` below, which ends up as this image's.
            unsafe {
                let segments = std::slice::from_raw_parts((*it).dlpi_phdr, (*it).dlpi_phnum.into());
                let layout = Layout { segments, bias: (*it).dlpi_addr as usize };
                let is_ours = layout.addresses().contains(&base());
                is_ours.then(|| *to.cast() = layout);
                is_ours.into()
            }
        }
        let mut found = Self { segments: &[], bias: 0 };
        // SAFETY: `look` gets the pointer that it expects.
        unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut found).cast()) };
        found
    }

    fn addresses(self) -> Range<usize> {
        let loads = self.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        let start = loads.clone().map(|segment| segment.p_vaddr).min().unwrap_or(0);
        let end = loads.map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0);
        self.bias.wrapping_add(start as usize)..self.bias.wrapping_add(end as usize)
    }
}

/// The image's program headers.
pub fn segments() -> &'static [Elf64_Phdr] {
    Layout::of_image().segments
}

/// What the loader added to the image's addresses.
pub fn bias() -> usize {
    Layout::of_image().bias
}

/// The image's addresses, from [`base`] on.
pub fn range() -> Range<usize> {
    base()..Layout::of_image().addresses().end
}

/// The image's length.
#[inline]
pub fn size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    #[cold]
    fn measure() -> usize {
        SIZE.store(range().len(), Relaxed);
        range().len()
    }
    Some(SIZE.load(Relaxed)).filter(|size| *size != 0).unwrap_or_else(measure)
}

/// Whether the image is a library that some other program loaded.
pub fn is_library() -> bool {
    !Layout::of_image().addresses().contains(&(program_headers().as_ptr() as usize))
}

/// The loader's own name for the image, which lasts as long as that.
fn loaders_name() -> Option<&'static CStr> {
    // SAFETY: zeros are a valid record, and the loader puts a C string in it if it succeeds.
    unsafe {
        let mut image: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(base() as *const c_void, &mut image) != 0;
        is_found.then(|| CStr::from_ptr(image.dli_fname))
    }
}

/// Whether the image is the library that `LD_PRELOAD` names last, as a host does its own.
pub fn is_last_preloaded() -> bool {
    let list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    list.as_bytes().rsplit(|byte| *byte == b':').next() == loaders_name().map(CStr::to_bytes)
}

/// The path by which a library was loaded.
pub fn loaded_as() -> Option<PathBuf> {
    loaders_name().map(|name| OsStr::from_bytes(name.to_bytes()).into())
}

/// Keeps `dlclose` from unmapping the image under sandgate's threads.
pub fn keep_loaded() {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    if let Some(name) = loaders_name() {
        // SAFETY: `RTLD_NOLOAD` runs no code, and the handle is never closed.
        unsafe { libc::dlopen(name.as_ptr(), flags) };
    }
}

/// Whether the program was started as an argument of `ld.so`, which is then the running file.
pub fn started_through_loader() -> bool {
    let program = program_headers();
    program.iter().any(|segment| segment.p_type == libc::PT_INTERP) && auxiliary(libc::AT_BASE) == 0
}

/// The program's path, for messages. The file may be gone.
pub fn program_path() -> &'static Path {
    static PATH: PerProcess<PathBuf> = PerProcess::new();
    PATH.get_or(|| {
        let path = if started_through_loader() {
            file_mapped_at(program_headers().as_ptr() as usize)
        } else {
            std::env::current_exe().ok()
        };
        let path = path.unwrap_or_else(|| "program".into());
        path.as_os_str()
            .as_bytes()
            .strip_suffix(b" (deleted)")
            .map_or(path.clone(), |name| OsStr::from_bytes(name).into())
    })
}

/// A path that opens the program, where possible even after it was deleted or replaced.
pub fn running_program() -> &'static Path {
    let is_hosted = started_through_loader() || is_under_valgrind();
    if is_hosted { program_path() } else { Path::new("/proc/thread-self/exe") }
}
