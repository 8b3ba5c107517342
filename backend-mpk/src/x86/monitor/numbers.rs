//! Turns a guest's descriptor numbers into real ones, and serves the calls that only change its table.

use std::fs::File;
use std::sync::Arc;

use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::stdio::ReservedStdio;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::supervise::Syscall;
use sandgate_core::policy::table;

use super::Monitor;
use crate::x86::domain::{Entry, OpenFile, Target};

/// Stands in for a number that is not open. The kernel's own limit is lower.
pub(super) const CLOSED: i32 = i32::MAX;

/// The real descriptor behind a guest's number.
#[derive(Clone, Copy)]
pub(super) enum Real {
    Own(usize),
    /// The host's stdout or stderr, which a guest may only write to and ask about.
    Output(usize),
}

impl Real {
    pub(super) fn number(self) -> usize {
        let (Self::Own(number) | Self::Output(number)) = self;
        number
    }
}

/// A guest's descriptor at 1 or 2 would get the host's own output.
pub(super) fn reserve_stdio() -> Result<ReservedStdio, Errno> {
    ReservedStdio::reserve().map_err(|error| error.raw_os_error().unwrap_or(libc::EMFILE))
}

/// Whether an argument of a translated call is a descriptor that the guest opened.
#[inline]
pub(super) fn is_own(real: i32) -> bool {
    (3..CLOSED).contains(&real)
}

/// The error of a call on a number that is not open. Linux checks some offsets first.
#[cold]
pub(super) fn error_for_closed(call: &Syscall) -> Errno {
    let offset = match call.number {
        libc::SYS_ftruncate => call.args[1],
        libc::SYS_pread64 | libc::SYS_pwrite64 | libc::SYS_preadv | libc::SYS_pwritev => {
            call.args[3]
        }
        _ => 0,
    };
    if (offset as i64) < 0 { libc::EINVAL } else { libc::EBADF }
}

fn own(descriptor: Descriptor) -> Result<Target, Errno> {
    Ok(Target::Own(Arc::new(OpenFile::new(descriptor)?)))
}

#[cold]
fn open_empty_input() -> Result<Target, Errno> {
    let _reserved = reserve_stdio()?;
    own(File::open("/dev/null").map_err(|_| libc::EBADF)?.into())
}

impl Monitor<'_> {
    /// Finds what is behind `number`, and keeps it open until the call ends.
    #[inline]
    pub(super) fn hold(&self, number: i32) -> Result<Real, Errno> {
        let mut table = lock(&self.domain.descriptors);
        let target = &mut table.get(number)?.target;
        loop {
            match target {
                Target::EmptyInput => *target = open_empty_input()?,
                Target::Output(stream) => return Ok(Real::Output(*stream)),
                Target::Own(descriptor) => {
                    self.held.borrow_mut().push(Arc::clone(descriptor));
                    return Ok(Real::Own(descriptor.number()));
                }
            }
        }
    }

    /// Like [`hold`](Self::hold), but the host's streams count as closed.
    pub(super) fn hold_own(&self, number: i32) -> Result<usize, Errno> {
        match self.hold(number)? {
            Real::Own(real) => Ok(real),
            Real::Output(_) => Err(libc::EBADF),
        }
    }

    /// The file behind a real descriptor of this call.
    pub(super) fn held_file(&self, real: usize) -> Result<Arc<OpenFile>, Errno> {
        self.held.borrow().iter().find(|file| file.number() == real).cloned().ok_or(libc::EBADF)
    }

    /// Puts real descriptors in the place of the guest's numbers: 1 or 2 for the host's streams, and
    /// [`CLOSED`] for what is not open. -1, by which some calls mean no descriptor, stays.
    #[inline]
    pub(super) fn translate(&self, call: &Syscall) -> Syscall {
        let mut real = *call;
        let mut arguments = table::descriptor_arguments(call.number);
        while arguments != 0 {
            let argument = &mut real.args[arguments.trailing_zeros() as usize];
            if *argument as i32 != -1 {
                *argument = self.hold(*argument as i32).map_or(CLOSED as usize, Real::number);
            }
            arguments &= arguments - 1;
        }
        real
    }

    /// Whether a translated call has failed the policy for naming a number that is not open, which is
    /// the guest's own mistake and no refusal.
    #[cold]
    pub(super) fn names_closed_number(&self, call: &Syscall) -> bool {
        let arguments = table::descriptor_arguments(call.number);
        let is_closed = |real: i32| matches!(real, -1 | CLOSED);
        let switches = self.domain.sandbox.config.policy.switches;
        let owns = |real| is_own(real) || is_closed(real);
        // Linux looks at a first argument first. A later one may be there without being used.
        arguments & 1 != 0 && is_closed(call.args[0] as i32)
            || table::decide(call.number, &call.args, switches, owns).is_ok()
    }

    /// Gives the guest a new descriptor at its lowest free number. The real one must close on exec.
    pub(super) fn install(
        &self,
        descriptor: Descriptor,
        close_on_exec: bool,
    ) -> Result<usize, Errno> {
        let entry = Entry { target: own(descriptor)?, close_on_exec };
        lock(&self.domain.descriptors).insert(&entry, 0)
    }

    /// Gives the guest both descriptors or neither, and writes their numbers to `address`.
    pub(super) fn install_pair(
        &self,
        [first, second]: [Descriptor; 2],
        close_on_exec: bool,
        address: usize,
    ) -> Result<usize, Errno> {
        let entries = [own(first)?, own(second)?].map(|target| Entry { target, close_on_exec });
        let mut table = lock(&self.domain.descriptors);
        let numbers: Vec<_> = table.free(0).take(2).map(|number| number as i32).collect();
        let numbers = <[i32; 2]>::try_from(numbers).map_err(|_| libc::EMFILE)?;
        self.domain.memory.write_value(address, &numbers)?;
        for (number, entry) in numbers.into_iter().zip(&entries) {
            table.replace(number as usize, entry)?;
        }
        Ok(0)
    }

    /// Gives what is behind `number` another one, the first that is free from `lowest` on.
    pub(super) fn duplicate_from(
        &self,
        number: i32,
        lowest: usize,
        close_on_exec: bool,
    ) -> Result<usize, Errno> {
        let entry = self.copy_of(number, close_on_exec)?;
        let mut table = lock(&self.domain.descriptors);
        if lowest != 0 && lowest >= table.limit {
            return Err(libc::EINVAL);
        }
        table.insert(&entry, lowest)
    }

    fn copy_of(&self, number: i32, close_on_exec: bool) -> Result<Entry, Errno> {
        // Copies of the input must share one open file.
        self.hold(number)?;
        let target = lock(&self.domain.descriptors).get(number)?.target.clone();
        let target = match target {
            Target::Own(file) => Target::Own(Arc::new(file.duplicate()?)),
            other => other,
        };
        Ok(Entry { target, close_on_exec })
    }

    fn duplicate_to(&self, from: i32, to: i32, close_on_exec: bool) -> Result<usize, Errno> {
        let entry = self.copy_of(from, close_on_exec)?;
        let replaced = lock(&self.domain.descriptors).replace(to as usize, &entry)?;
        self.release(replaced);
        Ok(to as usize)
    }

    fn close(&self, number: i32) -> Result<usize, Errno> {
        let closed = lock(&self.domain.descriptors).remove(number)?;
        self.release([closed]);
        Ok(0)
    }

    fn close_range(&self, first: u32, last: u32, flags: u32) -> Result<usize, Errno> {
        if first > last || flags & !libc::CLOSE_RANGE_CLOEXEC != 0 {
            return Err(libc::EINVAL);
        }
        let mut table = lock(&self.domain.descriptors);
        let places = table.places(first as usize..=last as usize);
        if flags == libc::CLOSE_RANGE_CLOEXEC {
            places.flatten().for_each(|entry| entry.close_on_exec = true);
            return Ok(0);
        }
        let closed: Vec<_> = places.filter_map(Option::take).collect();
        drop(table);
        self.release(closed);
        Ok(0)
    }

    /// Closes what has left the table.
    fn release(&self, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            if let Target::Own(file) = entry.target {
                self.release_record_locks(&file);
                if Arc::strong_count(&file) > 1 {
                    lock(&self.domain.descriptors).count_until_closed(&file);
                }
            }
        }
    }

    fn closes_on_exec(&self, number: i32) -> Result<usize, Errno> {
        Ok(lock(&self.domain.descriptors).get(number)?.close_on_exec.into())
    }

    fn set_close_on_exec(&self, number: i32, close_on_exec: bool) -> Result<usize, Errno> {
        lock(&self.domain.descriptors).get(number)?.close_on_exec = close_on_exec;
        Ok(0)
    }

    /// Answers `call` if it only concerns the guest's table. It may then name any number, since it
    /// does nothing to what is behind it.
    #[inline]
    pub(super) fn serve_in_table(&self, call: &Syscall) -> Option<Result<usize, Errno>> {
        let [first, second, third, ..] = call.args.map(|argument| argument as i32);
        Some(match (call.number, second) {
            (libc::SYS_close, _) => self.close(first),
            (libc::SYS_close_range, _) if third as u32 & libc::CLOSE_RANGE_UNSHARE == 0 => {
                self.close_range(first as u32, second as u32, third as u32)
            }
            (libc::SYS_dup, _) => self.duplicate_from(first, 0, false),
            (libc::SYS_dup2, _) if first == second => {
                self.closes_on_exec(first).map(|_| first as usize)
            }
            (libc::SYS_dup2, _) => self.duplicate_to(first, second, false),
            (libc::SYS_dup3, _) if first == second || third & !libc::O_CLOEXEC != 0 => {
                Err(libc::EINVAL)
            }
            (libc::SYS_dup3, _) => self.duplicate_to(first, second, third != 0),
            (libc::SYS_fcntl, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => {
                self.duplicate_from(first, third as usize, second == libc::F_DUPFD_CLOEXEC)
            }
            (libc::SYS_fcntl, libc::F_GETFD) => self.closes_on_exec(first),
            (libc::SYS_fcntl, libc::F_SETFD) => {
                self.set_close_on_exec(first, third & libc::FD_CLOEXEC != 0)
            }
            (libc::SYS_ioctl, _) if second == libc::FIOCLEX as i32 => {
                self.set_close_on_exec(first, true)
            }
            (libc::SYS_ioctl, _) if second == libc::FIONCLEX as i32 => {
                self.set_close_on_exec(first, false)
            }
            (libc::SYS_fcntl, libc::F_GETFL) => {
                self.hold(first).and_then(|real| self.status_flags(real.number()))
            }
            _ => return None,
        })
    }

    /// `F_GETFL`.
    pub(super) fn status_flags(&self, real: usize) -> Result<usize, Errno> {
        let args = [real, libc::F_GETFL as usize, 0, 0, 0, 0];
        self.forward_once(&Syscall { number: libc::SYS_fcntl, args })
    }
}
