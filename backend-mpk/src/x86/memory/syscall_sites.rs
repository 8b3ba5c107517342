//! Rewrites a `syscall` that traps often into a jump to the gate, which costs a tenth as much.
//!
//! The call still goes to the monitor. A site that cannot be rewritten keeps trapping.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use super::AddressSpace;
use super::regions::Backing;
use super::stubs::STUB_SIZE;
use crate::x86::gate;
use crate::x86::machine_code::{JUMP, SYSCALL, branch, call_gate, is_errno_test, is_move_to_eax};

/// A rewrite costs about as much as this many traps.
const HOT: u32 = 16;
const MOST_SITES: usize = 1024;

#[derive(Default)]
pub struct SyscallSites {
    /// How often each site has trapped.
    traps: HashMap<usize, u32>,
    /// The site that each return address in a stub stands for.
    originals: HashMap<usize, usize>,
    /// The reverse, where the jump has taken the bytes at the site.
    returns: HashMap<usize, usize>,
}

impl AddressSpace {
    /// Counts a call that is to return to `site`. No other thread of the guest may exist.
    ///
    /// If that rewrites the site, it returns the address that the call must return to instead.
    pub fn count_call(&mut self, site: usize, number: i64) -> Option<usize> {
        if self.syscall_sites.traps.len() >= MOST_SITES {
            return None;
        }
        let count = self.syscall_sites.traps.entry(site).or_default();
        *count = count.saturating_add(1);
        (*count == HOT).then(|| self.rewrite(site, number))?
    }

    fn rewrite(&mut self, site: usize, number: i64) -> Option<usize> {
        let region =
            self.regions.at(site).filter(|region| region.protection & libc::PROT_EXEC != 0)?;
        let Backing::File { path, shared: false, .. } = &region.backing else { return None };
        let is_libc = path.file_name()?.as_bytes().starts_with(b"libc.so");
        // Six bytes on each side of the `syscall`, which ends at `site`.
        let mut code = [0; 14];
        (region.range.start + 16..region.range.end - 16)
            .contains(&site)
            .then(|| self.memory().read(site - 8, &mut code).ok())??;
        let (instruction, behind) = (&code[6..8], &code[8..]);

        // The jump takes five bytes, so it borrows them from the instruction before or behind.
        let follows_move = is_move_to_eax(&code[..6], number);
        let precedes_compare = is_libc && is_errno_test(behind);
        let (jump_at, before, after) = match () {
            () if instruction != SYSCALL => return None,
            // `mov eax, number; syscall`
            () if follows_move => (site - 7, &code[1..6], &[][..]),
            // `syscall; cmp rax, -4096`
            () if precedes_compare => (site - 2, &[][..], behind),
            () => return None,
        };
        let target = if is_libc {
            gate::sandgate_libc_syscall as *const ()
        } else {
            gate::sandgate_syscall as *const ()
        };
        let host_rights = self.sandbox.machine.host_rights();
        let mut resume = site;
        let stub = self.add_stub(|stub| {
            let mut bytes = before.to_vec();
            bytes.extend(call_gate(target as usize, host_rights));
            resume = stub + bytes.len();
            bytes.extend(after);
            bytes.extend(branch(JUMP, stub + bytes.len(), site + after.len())?);
            (bytes.len() <= STUB_SIZE).then_some(bytes)
        })?;
        self.patch(jump_at, &branch(JUMP, jump_at, stub)?, libc::PROT_READ | libc::PROT_EXEC)?;
        self.syscall_sites.originals.insert(resume, site);
        if !after.is_empty() {
            self.syscall_sites.returns.insert(site, resume);
        }
        Some(resume)
    }

    /// Where a thread that was at `site` goes on.
    pub fn return_address_for(&self, site: usize) -> usize {
        self.syscall_sites.returns.get(&site).copied().unwrap_or(site)
    }

    /// The place in the guest's own code that a call's return address stands for.
    pub fn original_site(&self, return_address: usize) -> usize {
        self.syscall_sites.originals.get(&return_address).copied().unwrap_or(return_address)
    }
}
