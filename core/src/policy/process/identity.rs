//! A guest's ids, capabilities and names. It may set the first two only to what they are.

use super::state::{Hint, NAME_SIZE, hint, set_hint};
use super::{GuestProcess, Request};
use crate::os::attributes::{self, IdKind};
use crate::os::{Errno, coverage};

/// An id that asks for no change.
const KEPT: u32 = u32::MAX;
/// The effective, permitted and inheritable sets of 32 capabilities.
const SETS_SIZE: usize = 12;
const LAST_CAPABILITY: usize = 40;

impl<G: GuestProcess> Request<'_, G> {
    fn ids(&self, kind: IdKind) -> Result<[u32; 3], Errno> {
        self.guest.may_issue(kind as i64).and_then(|()| attributes::ids(kind))
    }

    /// Succeeds if asking for these real, effective and saved ids changes nothing.
    pub(super) fn keep_ids(&self, kind: IdKind, wanted: [usize; 3]) -> Result<usize, Errno> {
        let mut pairs = wanted.into_iter().zip(self.ids(kind)?);
        if pairs.all(|(wanted, id)| [KEPT, id].contains(&(wanted as u32))) {
            Ok(0)
        } else {
            Err(self.refuse(libc::EPERM))
        }
    }

    /// These calls never fail, and return the id that was in force.
    pub(super) fn keep_id_for_files(&self, kind: IdKind, wanted: u32) -> Result<usize, Errno> {
        let [_, effective, _] = self.ids(kind)?;
        if ![KEPT, effective].contains(&wanted) {
            self.refuse(0);
        }
        Ok(effective as usize)
    }

    pub(super) fn set_group(&self, id: i32, group: i32) -> Result<usize, Errno> {
        if group < 0 {
            return Err(libc::EINVAL);
        }
        self.thread(id)?;
        if [0, self.guest.process_id()].contains(&group) {
            Ok(0)
        } else {
            Err(self.refuse(libc::EPERM))
        }
    }

    /// How many bytes of sets go with the header at `address`, and whose they are. A header of an
    /// unknown version is given the current one, which is how callers ask for that.
    fn capability_header(&self, address: usize) -> Result<(usize, i32), Errno> {
        const VERSIONS: [u32; 3] = [0x1998_0330, 0x2007_1026, 0x2008_0522];
        let version = u32::from_ne_bytes(self.read(address)?);
        let Some(index) = VERSIONS.iter().position(|known| *known == version) else {
            return self.answer(address, &VERSIONS[2].to_ne_bytes()).and(Err(libc::EINVAL));
        };
        let id = i32::from_ne_bytes(self.read(address.wrapping_add(size_of::<u32>()))?);
        Ok((if index == 0 { SETS_SIZE } else { 2 * SETS_SIZE }, id))
    }

    pub(super) fn capabilities(&self, header: usize, sets: usize) -> Result<usize, Errno> {
        match self.capability_header(header) {
            Ok(_) | Err(libc::EINVAL) if sets == 0 => Ok(0),
            Ok((_, ..0)) => Err(libc::EINVAL),
            Ok((size, id)) => {
                self.thread(id).and_then(|_| self.answer(sets, &[0; 2 * SETS_SIZE][..size]))
            }
            Err(errno) => Err(errno),
        }
    }

    pub(super) fn set_capabilities(&self, header: usize, sets: usize) -> Result<usize, Errno> {
        let (size, id) = self.capability_header(header)?;
        let mut wanted = [0; 2 * SETS_SIZE];
        self.guest.read(sets, &mut wanted[..size])?;
        self.thread(id)?;
        if wanted == [0; 2 * SETS_SIZE] { Ok(0) } else { Err(self.refuse(libc::EPERM)) }
    }

    /// `prctl`.
    pub(super) fn control(&self, option: i32, argument: usize) -> Result<usize, Errno> {
        let thread = self.guest.thread_id();
        match option {
            libc::PR_SET_NAME => {
                set_hint(self.guest, thread, Hint::Name, &self.read_name(argument)?)
            }
            libc::PR_GET_NAME => {
                let name = hint(self.guest, thread, Hint::Name);
                self.answer(argument, &name.unwrap_or(self.guest.state().name))
            }
            libc::PR_GET_NO_NEW_PRIVS => Ok(1),
            libc::PR_SET_NO_NEW_PRIVS if argument == 1 => Ok(0),
            libc::PR_GET_DUMPABLE | libc::PR_GET_KEEPCAPS | libc::PR_GET_SECUREBITS => Ok(0),
            libc::PR_GET_SECCOMP => Ok(libc::SECCOMP_MODE_FILTER as usize),
            // As a guest exits, LLVM's runtime would try to turn `SIGKILL` off, which is denied.
            libc::PR_GET_PDEATHSIG if coverage::is_on() => self.answer(argument, &[0; 4]),
            libc::PR_GET_PDEATHSIG => self.answer(argument, &libc::SIGKILL.to_ne_bytes()),
            libc::PR_CAPBSET_READ if argument <= LAST_CAPABILITY => Ok(0),
            _ => Err(libc::EINVAL),
        }
    }

    fn read_name(&self, address: usize) -> Result<[u8; NAME_SIZE], Errno> {
        let mut name = [0; NAME_SIZE];
        self.guest.read_string(address, &mut name[..NAME_SIZE - 1])?;
        name.iter_mut().skip_while(|byte| **byte != 0).for_each(|byte| *byte = 0);
        Ok(name)
    }
}
