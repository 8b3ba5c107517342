//! Scans code before it becomes executable, and neutralizes the instructions that could change PKRU.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use sandgate_core::fault::Location;
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::{Errno, image, lock};
use sandgate_core::policy::Switches;

use super::AddressSpace;
use super::regions::{Backing, Region};
use crate::elf::PAGE;
use crate::x86::gate;
use crate::x86::machine_code::{
    CALL, LOADERS_XRSTOR, TRAP, WRPKRU, ZERO_EAX, branch, find_gadgets,
};

/// The most that a running guest can make executable at once.
const LARGEST_NEW_CODE: usize = 256 << 20;
const MOST_LISTED: usize = 64;

/// Whether this is the kernel's name for a file from `memfd_create`.
pub fn is_memory_file(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
}

impl AddressSpace {
    /// Whether the guest can change the file at `path`.
    pub fn can_change(&self, path: &Path) -> bool {
        let keeps_writes = path != Path::new("/dev/zero");
        is_memory_file(path)
            || self.passed.covers(path)
            || keeps_writes && self.sandbox.config.policy.lets_guests_change(path)
    }

    /// Whether `region` is code that the guest may write. A scan would prove nothing about it.
    pub(super) fn is_jit_code(&self, region: &Region) -> bool {
        let is_library = region.protection & libc::PROT_WRITE == 0
            && matches!(&region.backing,
                Backing::File { path, shared: false, .. } if self.loading || !self.can_change(path));
        self.sandbox.config.policy.allows(Switches::JIT) && !is_library
    }

    /// Lets `region`, which is read-only, become code, or says why not.
    pub(super) fn check_code(&mut self, region: &Region) -> Result<(), Errno> {
        // A scan cannot be stopped, so it must be short.
        if !self.loading && region.range.len() > LARGEST_NEW_CODE {
            return Err(libc::EACCES);
        }
        match &region.backing {
            // The bytes of these could change after the scan.
            Backing::File { shared: true, .. } => Err(libc::EACCES),
            Backing::File { path, .. } if !self.loading && self.can_change(path) => {
                Err(libc::EACCES)
            }
            Backing::File { path, origin, .. } => {
                let found = self.scan_file(&region.range, path, *origin);
                if found.len() > MOST_LISTED && !self.loading {
                    return Err(libc::EACCES);
                }
                let found = found.iter().map(|offset| origin.wrapping_add(*offset)).collect();
                for address in self.neutralize(found, &region.range, path) {
                    let mut listed = lock(&self.sandbox.gadgets);
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    if listed.len() < MOST_LISTED {
                        let offset = address.wrapping_sub(*origin);
                        listed.insert(format!("{}+{offset:#x}", name.escape_debug()));
                    }
                }
                Ok(())
            }
            _ if self.scan(&region.range).is_empty() => Ok(()),
            _ => Err(libc::EACCES),
        }
    }

    /// The addresses of the gadgets in `range`, and of those that it completes in code next to it.
    fn scan(&self, range: &Range<usize>) -> Vec<usize> {
        // Both searches then read the copy from the first-level cache.
        const STEP: usize = 16 << 10;
        const OVERLAP: usize = WRPKRU.len() - 1;
        let margin = |address: usize| {
            if self
                .regions
                .at(address)
                .is_some_and(|region| region.protection & libc::PROT_EXEC != 0)
            {
                OVERLAP
            } else {
                0
            }
        };
        let (start, end) = (range.start - margin(range.start - 1), range.end + margin(range.end));
        let (mut buffer, mut found) = (vec![0; STEP + OVERLAP], Vec::new());
        for at in (start..end).step_by(STEP) {
            let mut len = (end - at).min(STEP + OVERLAP);
            // Pages past the end of a file can be neither read nor run.
            while len > 0 && self.memory().read(at, &mut buffer[..len]).is_err() {
                len = ((at + len - 1) / PAGE * PAGE).saturating_sub(at);
            }
            found.extend(find_gadgets(&buffer[..len]).iter().map(|offset| at + offset));
            if len == 0 || (found.len() > MOST_LISTED && !self.loading) {
                break;
            }
        }
        found
    }

    /// The file offsets of the gadgets in `range`. The program's own files are scanned once.
    fn scan_file(&self, range: &Range<usize>, path: &Path, origin: usize) -> Vec<usize> {
        type FileRange = ([u64; 2], [i64; 2], Range<usize>);
        static SCANNED: PerProcess<Mutex<HashMap<FileRange, Vec<usize>>>> = PerProcess::new();
        let scan = || {
            self.scan(range)
                .iter()
                .map(|address| address.wrapping_sub(origin))
                .collect::<Vec<usize>>()
        };
        let Some(file) = self.loading.then(|| path.metadata().ok()).flatten() else {
            return scan();
        };
        let offsets = range.start.wrapping_sub(origin)..range.end.wrapping_sub(origin);
        let file_range = ([file.dev(), file.ino()], [file.ctime(), file.ctime_nsec()], offsets);
        lock(SCANNED.get()).entry(file_range).or_insert_with(scan).clone()
    }

    /// Neutralizes the known ones among `gadgets`, and returns the addresses of those that are left.
    fn neutralize(
        &mut self,
        mut gadgets: Vec<usize>,
        code: &Range<usize>,
        path: &Path,
    ) -> Vec<usize> {
        gadgets.sort_unstable();
        let (mut patches, mut left) = (Vec::new(), Vec::new());
        for address in gadgets {
            match self.replacement(address, code, path) {
                Some(bytes) => patches.push((address, bytes)),
                None => left.push(address),
            }
        }
        left.extend(self.patch_all(&patches, libc::PROT_READ));
        left
    }

    /// What takes the place of the gadget at `address`, if it is a known one.
    fn replacement(&mut self, address: usize, code: &Range<usize>, path: &Path) -> Option<Vec<u8>> {
        let mut around = [0; 7];
        (code.start + 2..code.end - 5)
            .contains(&address)
            .then(|| self.memory().read(address - 2, &mut around).ok())??;
        let is_pkey_set = around[2..5] == WRPKRU && around[5..] == ZERO_EAX;
        if around == LOADERS_XRSTOR {
            branch(CALL, address, self.checked_xrstor()?).map(Vec::from)
        } else if is_pkey_set || (path == image::program_path() && self.is_copy_of_gate(address)) {
            Some(TRAP.to_vec())
        } else {
            None
        }
    }

    fn is_copy_of_gate(&self, address: usize) -> bool {
        let Location::File(_, offset) = self.place_in_file(address) else { return false };
        let holds = |segment: &&libc::Elf64_Phdr| {
            segment.p_type == libc::PT_LOAD
                && (offset as u64).wrapping_sub(segment.p_offset) < segment.p_filesz
        };
        let segment = image::segments().iter().find(holds);
        segment.is_some_and(|segment| {
            gate::code().contains(
                &(image::bias() + offset - segment.p_offset as usize + segment.p_vaddr as usize),
            )
        })
    }
}
