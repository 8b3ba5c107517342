//! Maps the program and its dynamic loader into an arena, and builds the stack that the kernel
//! would. The dynamic loader then does the rest, inside the guest.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::ReadCache;
use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::mapping::READ_WRITE;
use sandgate_core::os::process::auxiliary;
use sandgate_core::os::{Errno, image};

use super::abi::{AT_SANDGATE, BootInfo};
use super::memory::{AddressSpace, FileSource};
use super::sandbox::MpkSandbox;
use super::sys::failed;
use super::sys::process::random;
use crate::elf::{self, PAGE, Plan};

/// Stack for the frames below a body: glibc's start-up and the call loop.
const OWN_FRAMES: usize = 16 << 10;
const AT_MINSIGSTKSZ: u64 = 51;
const INHERITED: [u64; 10] = [
    libc::AT_PAGESZ,
    libc::AT_HWCAP,
    libc::AT_HWCAP2,
    libc::AT_CLKTCK,
    libc::AT_UID,
    libc::AT_EUID,
    libc::AT_GID,
    libc::AT_EGID,
    libc::AT_SECURE,
    AT_MINSIGSTKSZ,
];

/// Where a new guest starts.
pub struct InitialState {
    pub sp: usize,
    pub entry: usize,
    /// The first address of its copy of the program.
    pub program: usize,
}

pub fn load(
    space: &mut AddressSpace,
    sandbox: &MpkSandbox,
    boot: BootInfo,
) -> Outcome<InitialState> {
    space.reserve_stubs().map_err(failed("map the guest's stubs"))?;
    let (program, plan) =
        map_image(space, sandbox, image::running_program(), image::program_path())?;
    let loader =
        plan.interpreter.as_ref().map(|path| map_image(space, sandbox, path, path)).transpose()?;

    let mut auxv = vec![
        (libc::AT_PHDR, program + plan.headers.0),
        (libc::AT_PHENT, size_of::<libc::Elf64_Phdr>()),
        (libc::AT_PHNUM, plan.headers.1),
        (libc::AT_BASE, loader.as_ref().map_or(0, |(base, _)| *base)),
        (libc::AT_ENTRY, program + plan.entry),
    ];
    auxv.extend(
        INHERITED
            .map(|tag| (tag, auxiliary(tag)))
            .into_iter()
            .filter(|(tag, value)| *tag != AT_MINSIGSTKSZ || *value != 0),
    );
    // The vDSO reads host memory.
    if sandbox.host_readable {
        auxv.push((libc::AT_SYSINFO_EHDR, auxiliary(libc::AT_SYSINFO_EHDR)));
    }
    let sp = build_stack(space, sandbox, boot, random()?, auxv)
        .map_err(failed("map the guest's stack"))?;
    let entry = loader.map_or(program + plan.entry, |(base, plan)| base + plan.entry);
    Ok(InitialState { sp, entry, program })
}

/// Returns the image's first address. `name` is what a fault calls the file.
fn map_image(
    space: &mut AddressSpace,
    sandbox: &MpkSandbox,
    path: &Path,
    name: &Path,
) -> Outcome<(usize, Plan)> {
    let mut map = || -> io::Result<(usize, Plan)> {
        let file = sandbox.open_library(path)?;
        let size = file.metadata()?.len();
        let plan = elf::plan(&ReadCache::new(&file), size).map_err(io::Error::other)?;
        let base = map_segments(space, &file, name, &plan).map_err(io::Error::from_raw_os_error)?;
        Ok((base, plan))
    };
    map().map_err(|error| Cause::unavailable(&format!("load {name:?} into the guest"), error))
}

fn map_segments(
    space: &mut AddressSpace,
    file: &File,
    name: &Path,
    plan: &Plan,
) -> Result<usize, Errno> {
    let whole = space.find_free(plan.span, plan.align)?;
    space.map(&whole, 0, None)?;
    for segment in &plan.segments {
        let [start, file_end, end] =
            [segment.start, segment.file_end, segment.end].map(|offset| whole.start + offset);
        let (from_file, zeros) = (
            start..file_end.next_multiple_of(PAGE),
            file_end.next_multiple_of(PAGE)..end.next_multiple_of(PAGE),
        );
        if !from_file.is_empty() {
            let source = FileSource {
                descriptor: Some(file.as_raw_fd() as usize),
                path: name.into(),
                offset: segment.offset,
                shared: false,
            };
            space.map(&from_file, segment.protection, Some(source))?;
        }
        if end > file_end && segment.protection & libc::PROT_WRITE != 0 {
            space.memory().write(file_end, &[0; PAGE][..from_file.end - file_end])?;
        }
        if !zeros.is_empty() {
            space.map(&zeros, segment.protection, None)?;
        }
    }
    Ok(whole.start)
}

/// Returns the stack pointer.
///
/// ```text
/// | BootInfo, random bytes, strings |
/// | auxv pairs, then 0, 0           |
/// | envp, then 0                    |
/// | argv[0], then 0                 |
/// | argc                            | <- sp, a multiple of 16
/// ```
fn build_stack(
    space: &mut AddressSpace,
    sandbox: &MpkSandbox,
    boot: BootInfo,
    random: [usize; 2],
    mut auxv: Vec<(u64, usize)>,
) -> Result<usize, Errno> {
    let variables = sandbox
        .config
        .policy
        .environment
        .iter()
        .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
    let strings: Vec<Vec<u8>> = [image::program_path().as_os_str().as_bytes().to_vec()]
        .into_iter()
        .chain(variables)
        .collect();
    let mut data = [bytemuck::bytes_of(&boot), bytemuck::bytes_of(&random)].concat();
    let data_at = (space.stack_top
        - data.len()
        - strings.iter().map(|string| string.len() + 1).sum::<usize>())
        & !15;
    let mut pointers = Vec::new();
    for string in strings {
        pointers.push(data_at + data.len());
        data.extend(string.into_iter().chain([0]));
    }
    auxv.extend([
        (AT_SANDGATE, data_at),
        (libc::AT_RANDOM, data_at + size_of::<BootInfo>()),
        (libc::AT_EXECFN, pointers[0]),
        (0, 0),
    ]);

    let mut words = vec![1, pointers[0], 0];
    words.extend(pointers[1..].iter().chain(&[0]));
    words.extend(auxv.into_iter().flat_map(|(tag, value)| [tag as usize, value]));
    let sp = (data_at - size_of_val(&*words)) & !15;
    space.map(
        &(sp / PAGE * PAGE - OWN_FRAMES - sandbox.config.stack_size..space.stack_top),
        READ_WRITE,
        None,
    )?;
    space.memory().write(data_at, &data)?;
    space.memory().write(sp, bytemuck::cast_slice(&words))?;
    Ok(sp)
}
