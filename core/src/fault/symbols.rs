//! Names a guest's code addresses. The host reads the symbol tables, and only when a fault is shown.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{NativeEndian, elf};

use super::{CodeRange, Location};
use crate::os::image;
use crate::os::mapping::Mapping;
use crate::os::maps::{MapsEntry, mappings};
use crate::os::stdio::ReservedStdio;
use crate::text::printable;

/// The code of the program and of every library that is loaded now.
///
/// Not from `dl_iterate_phdr`: if another thread is in there at a fork, as any is that takes a
/// backtrace, the child finds its lock held for ever.
pub fn loaded_code() -> io::Result<Vec<CodeRange>> {
    let is_code = |mapped: &MapsEntry| mapped.is_executable && !mapped.path.as_os_str().is_empty();
    let code = mappings()?.into_iter().filter(is_code).map(|mapped| CodeRange {
        start: mapped.range.start,
        end: mapped.range.end,
        file_offset: mapped.file_offset,
        path: mapped.path,
    });
    Ok(code.collect())
}

/// The name of the function at `address` in this process.
pub(super) fn host_symbol(address: usize) -> Option<String> {
    Location::find(&loaded_code().ok()?, address).symbol()
}

pub(super) fn read_symbol(path: &Path, file_offset: u64) -> Option<String> {
    // The path may have been deleted or given to another build since the program started.
    let is_program = path == image::program_path();
    let _reserved = ReservedStdio::reserve().ok()?;
    let file = File::open(if is_program { image::running_program() } else { path }).ok()?;
    let mapping =
        Mapping::of_file(file.as_fd(), usize::try_from(file.metadata().ok()?.len()).ok()?).ok()?;
    // SAFETY: the mapping is readable and outlives the slice. The file is code that is being run,
    // and the loader already relies on such a file not being rewritten in place.
    let data = unsafe { std::slice::from_raw_parts(mapping.start(), mapping.size()) };

    let endian = NativeEndian::default();
    let header = elf::FileHeader64::<NativeEndian>::parse(data).ok()?;
    let address = header.program_headers(endian, data).ok()?.iter().find_map(|segment| {
        let within = file_offset.checked_sub(segment.p_offset(endian))?;
        let holds = segment.p_type(endian) == elf::PT_LOAD && within < segment.p_filesz(endian);
        holds.then(|| segment.p_vaddr(endian).wrapping_add(within))
    })?;
    let sections = header.sections(endian, data).ok()?;
    [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter().find_map(|kind| {
        let table = sections.symbols(endian, data, kind).ok()?;
        let symbol = table.iter().find(|symbol| {
            symbol.st_type() == elf::STT_FUNC
                && address.wrapping_sub(symbol.st_value(endian)) < symbol.st_size(endian)
        })?;
        let name = String::from_utf8_lossy(table.symbol_name(endian, symbol).ok()?);
        Some(printable(format!("{:#}", rustc_demangle::demangle(&name)).as_bytes(), 256))
    })
}
