//! Works out how to map an ELF file, as the kernel would. It maps nothing itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Endian, ReadRef, elf};

/// The size of a page on x86-64.
pub const PAGE: usize = 4096;
/// No image may span more than this.
pub const LARGEST_IMAGE: usize = 32 << 30;

/// A loadable segment. Addresses count from the image's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its first page.
    pub start: usize,
    /// Where the file's bytes end and the zeros begin.
    pub file_end: usize,
    /// Where its bytes end.
    pub end: usize,
    /// The offset of `start` in the file.
    pub offset: usize,
    /// `PROT_*` bits.
    pub protection: i32,
}

/// All that the loader needs of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The segments, in order of address.
    pub segments: Vec<Segment>,
    /// The image's length, in whole pages.
    pub span: usize,
    /// What the image's start must be a multiple of.
    pub align: usize,
    /// The entry point.
    pub entry: usize,
    /// The address of the program headers, and their number.
    pub headers: (usize, usize),
    /// The dynamic loader that the file asks for.
    pub interpreter: Option<PathBuf>,
}

/// Plans the mapping of a file of `file_size` bytes. Its headers and its loader's name may lie anywhere
/// in it: patchelf moves them to the end.
pub fn plan<'a>(file: impl ReadRef<'a>, file_size: u64) -> Result<Plan, &'static str> {
    let header =
        elf::FileHeader64::<Endian>::parse(file).map_err(|_| "it is not a 64-bit ELF file")?;
    if header.endian().is_err() || header.e_machine(Endian) != elf::EM_X86_64 {
        return Err("it is not built for x86-64");
    }
    if header.e_type(Endian) != elf::ET_DYN {
        return Err("it is not position-independent");
    }
    let headers =
        header.program_headers(Endian, file).map_err(|_| "its program headers are damaged")?;
    let (mut segments, mut align, mut interpreter) = (Vec::<Segment>::new(), PAGE, None);
    for entry in headers {
        if let Some(path) =
            entry.interpreter(Endian, file).map_err(|_| "its loader's name is damaged")?
        {
            interpreter = Some(OsStr::from_bytes(path).into());
        }
        if entry.p_type(Endian) == elf::PT_LOAD && entry.p_memsz(Endian) != 0 {
            let segment = segment(entry, file_size)?;
            if segments.last().is_some_and(|last| segment.start < last.end) {
                return Err("its segments overlap or are out of order");
            }
            segments.push(segment);
            align = align.max(
                Some(entry.p_align(Endian) as usize)
                    .filter(|align| align.is_power_of_two())
                    .unwrap_or(PAGE),
            );
        }
    }
    let span = segments.last().ok_or("it has no segment to load")?.end.next_multiple_of(PAGE);
    let table = header.e_phoff(Endian) as usize;
    let table = segments
        .iter()
        .find_map(|segment| {
            let within = table.checked_sub(segment.offset)?;
            (within + size_of_val(headers) <= segment.file_end - segment.start)
                .then(|| segment.start + within)
        })
        .ok_or("its program headers are not loaded")?;
    let entry = header.e_entry(Endian) as usize;
    if entry >= span || align > LARGEST_IMAGE {
        return Err("its entry point or alignment lies outside it");
    }
    Ok(Plan { segments, span, align, entry, headers: (table, headers.len()), interpreter })
}

fn segment(entry: &elf::ProgramHeader64<Endian>, file_size: u64) -> Result<Segment, &'static str> {
    let [address, offset, in_file, in_memory] = [
        entry.p_vaddr(Endian),
        entry.p_offset(Endian),
        entry.p_filesz(Endian),
        entry.p_memsz(Endian),
    ]
    .map(|n| n as usize);
    let end = address
        .checked_add(in_memory)
        .filter(|end| *end <= LARGEST_IMAGE)
        .ok_or("a segment is too large")?;
    if in_file > in_memory
        || offset.checked_add(in_file).is_none_or(|end| end as u64 > file_size)
        || address % PAGE != offset % PAGE
    {
        return Err("a segment does not match the file");
    }
    let rights =
        [(elf::PF_R, libc::PROT_READ), (elf::PF_W, libc::PROT_WRITE), (elf::PF_X, libc::PROT_EXEC)];
    let protection = rights
        .iter()
        .filter(|(flag, _)| entry.p_flags(Endian) & flag != 0)
        .fold(0, |all, (_, right)| all | right);
    if protection & libc::PROT_WRITE != 0 && protection & libc::PROT_EXEC != 0 {
        return Err("a segment is both writable and executable");
    }
    let skew = address % PAGE;
    Ok(Segment {
        start: address - skew,
        file_end: address + in_file,
        end,
        offset: offset - skew,
        protection,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADERS_END: u64 = 64 + 56;

    /// A file whose one segment has these rights and starts with `loaded` bytes of the file.
    fn file(rights: u32, loaded: u64) -> Vec<u8> {
        let words: [u64; 15] = [
            u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
            0,
            u64::from(elf::ET_DYN) | u64::from(elf::EM_X86_64) << 16,
            0,        // entry point
            64,       // offset of the program headers
            0,        // offset of the section headers
            56 << 48, // size of a program header
            1,        // their number
            u64::from(elf::PT_LOAD) | u64::from(rights) << 32,
            0, // offset
            0, // address
            0, // physical address
            loaded,
            PAGE as u64, // size in memory
            PAGE as u64, // alignment
        ];
        words.map(u64::to_le_bytes).concat()
    }

    #[test]
    fn the_program_headers_must_be_loaded_to_their_end() {
        assert_eq!(plan(&*file(elf::PF_R, HEADERS_END), HEADERS_END).unwrap().headers, (64, 1));
        let cut_short = plan(&*file(elf::PF_R, HEADERS_END - 1), HEADERS_END);
        assert_eq!(cut_short, Err("its program headers are not loaded"));
    }

    #[test]
    fn no_segment_is_writable_and_executable() {
        let both = plan(&*file(elf::PF_W | elf::PF_X, HEADERS_END), HEADERS_END);
        assert_eq!(both, Err("a segment is both writable and executable"));
    }
}
