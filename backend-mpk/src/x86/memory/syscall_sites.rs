//! Rewrites a `syscall` that traps often into a jump to the gate, which costs a tenth as much.
//!
//! The call still goes to the monitor. A site that cannot be rewritten keeps trapping.

use std::collections::HashMap;
use std::mem;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use memchr::memmem;

use super::AddressSpace;
use super::regions::{Backing, Region};
use super::stubs::STUB_SIZE;
use crate::x86::gate;
use crate::x86::machine_code::{
    BRANCH_LEN, CANCELLABLE_CALL, JUMP, SYSCALL, branch, call_gate, is_cancellable_call,
    is_errno_test, is_move_to_eax,
};

/// A rewrite costs about as much as this many traps.
const HOT: u32 = 16;
const MOST_SITES: usize = 1024;
/// A search cannot be stopped, and a guest can give any file that name.
const LARGEST_LIBC: usize = 4 << 20;

#[derive(Default)]
pub struct SyscallSites {
    /// How often each site has trapped.
    traps: HashMap<usize, u32>,
    /// The site that each return address in a stub stands for.
    originals: HashMap<usize, usize>,
    /// The reverse, where the jump has taken the bytes at the site.
    returns: HashMap<usize, usize>,
    is_ready_for_threads: bool,
}

/// The name of the file whose code `region` is, if that may be patched.
fn name_of_code(region: &Region) -> Option<&[u8]> {
    let Backing::File { path, shared: false, .. } = &region.backing else { return None };
    (region.protection & libc::PROT_EXEC != 0).then_some(path.file_name()?.as_bytes())
}

fn is_libc(name: &[u8]) -> bool {
    name.starts_with(b"libc.so")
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
        (*count == HOT).then(|| self.rewrite(site, Some(number)))?
    }

    /// Rewrites the site that glibc uses only once there are threads, when it would be too late.
    /// No other thread of the guest may exist yet.
    pub fn prepare_for_threads(&mut self) {
        if mem::replace(&mut self.syscall_sites.is_ready_for_threads, true) {
            return;
        }
        let libcs = self.regions.all().iter().filter(|it| name_of_code(it).is_some_and(is_libc));
        // The host's own, and what a second namespace of the loader's may have.
        let sites: Vec<usize> =
            libcs.take(2).filter_map(|region| self.find_cancellable_call(&region.range)).collect();
        for site in sites {
            self.rewrite(site, None);
        }
    }

    fn find_cancellable_call(&self, code: &Range<usize>) -> Option<usize> {
        const STEP: usize = 16 << 10;
        let mut buffer = vec![0; STEP + CANCELLABLE_CALL.len()];
        code.clone().step_by(STEP).take(LARGEST_LIBC / STEP).find_map(|at| {
            let len = buffer.len().min(code.end - at);
            self.memory().read(at, &mut buffer[..len]).ok()?;
            Some(at + memmem::find(&buffer[..len], &CANCELLABLE_CALL)? + CANCELLABLE_CALL.len())
        })
    }

    /// `number` is that of a call which the site has just made.
    fn rewrite(&mut self, site: usize, number: Option<i64>) -> Option<usize> {
        const SITE: usize = CANCELLABLE_CALL.len();
        let region = self.regions.at(site)?;
        let is_libc = is_libc(name_of_code(region)?);
        // The `syscall` ends at `site`, and six bytes follow.
        let mut code = [0; SITE + 6];
        (region.range.start + SITE..region.range.end - 16)
            .contains(&site)
            .then(|| self.memory().read(site - SITE, &mut code).ok())??;
        let (ahead, behind) = (code[..SITE].strip_suffix(&SYSCALL)?, &code[SITE..]);
        let last = |len: usize| &ahead[ahead.len() - len..];

        // The jump takes five bytes, so it borrows them from the instruction before or behind.
        let follows_move = number.is_some_and(|it| is_move_to_eax(last(BRANCH_LEN + 1), it))
            || is_libc && is_cancellable_call(&code, SITE);
        let (jump_at, before, after) = match () {
            // The `syscall` stays, so an interrupted call is seen and restarted there. That is how
            // glibc tells that a thread may still be cancelled.
            () if follows_move => (site - SYSCALL.len() - BRANCH_LEN, last(BRANCH_LEN), &[][..]),
            // `syscall; cmp rax, -4096`
            () if is_libc && is_errno_test(behind) => (site - SYSCALL.len(), &[][..], behind),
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
