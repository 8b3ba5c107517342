//! Serves signalfds.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::MAX_DESCRIPTORS;
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::Monitor;
use super::numbers::reserve_stdio;
use crate::x86::domain::{OpenFile, Target};
use crate::x86::sys::flag::Flag;
use crate::x86::sys::signal::PlainSiginfo;

/// A `struct signalfd_siginfo`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Record {
    signal: i32,
    errno: i32,
    code: i32,
    process: u32,
    user: u32,
    descriptor: i32,
    timer: u32,
    band: u32,
    overrun: u32,
    trap: u32,
    status: i32,
    integer: i32,
    pointer: u64,
    rest: [u64; 9],
}

const _: () = assert!(size_of::<Record>() == size_of::<libc::signalfd_siginfo>());

impl From<PlainSiginfo> for Record {
    fn from(info: PlainSiginfo) -> Self {
        let mut record = Self { signal: info.signal, code: info.code, ..Self::zeroed() };
        if info.code == libc::SI_TIMER {
            [record.timer, record.overrun] = info.ids();
        } else {
            [record.process, record.user] = info.ids();
        }
        if info.code < 0 {
            (record.integer, record.pointer) = (info.value() as i32, info.value());
        }
        record
    }
}

impl Monitor<'_> {
    /// `real` is -1 for a new one.
    pub(super) fn signalfd(&self, real: i32, mask: u64, flags: i32) -> Result<usize, Errno> {
        if flags & !(libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) != 0 {
            return Err(libc::EINVAL);
        }
        if real != -1 {
            let file = self.held_file(real as usize)?;
            self.signals().set_reader_mask(file.as_fd(), mask)?;
            let mut open = self.open_descriptors().into_iter();
            let found = open.find(|(_, descriptor)| descriptor.number() == real as usize);
            return found.map(|(number, _)| number).ok_or(libc::EBADF);
        }
        Flag::CALLS.into_iter().try_for_each(|number| self.check_host_filter(number))?;
        if !self.signals().has_room_for_reader() {
            let open = self.open_descriptors();
            let open: Vec<_> = open.iter().map(|(_, descriptor)| descriptor.as_fd()).collect();
            self.signals().retain_readers(&open);
        }
        let _reserved = reserve_stdio()?;
        let (flag, watcher) = Flag::with_watcher()?;
        let watcher = Descriptor::from(File::from(watcher));
        let status = (flags & libc::SFD_NONBLOCK) as usize;
        let args = [watcher.number(), libc::F_SETFL as usize, status, 0, 0, 0];
        self.forward_once(&Syscall { number: libc::SYS_fcntl, args })?;
        self.signals().add_reader(flag, mask)?;
        self.install(watcher, flags & libc::SFD_CLOEXEC != 0)
    }

    fn open_descriptors(&self) -> Vec<(usize, Arc<OpenFile>)> {
        let mut table = lock(&self.domain.descriptors);
        let own = |number| match &table.get(number as i32).ok()?.target {
            Target::Own(descriptor) => Some((number, Arc::clone(descriptor))),
            _ => None,
        };
        (0..MAX_DESCRIPTORS).filter_map(own).collect()
    }

    /// Serves a call that has failed with `EINVAL`, if it is a read of a signalfd.
    #[cold]
    pub(super) fn read_signalfd(&self, call: &Syscall) -> Result<usize, Errno> {
        let [number, address, size, ..] = call.args;
        if !matches!(call.number, libc::SYS_read | libc::SYS_readv) || size == 0 {
            return Err(libc::EINVAL);
        }
        let descriptor = self.held_file(self.hold_own(number as i32)?)?;
        let mask = self.signals().reader_mask(descriptor.as_fd())?;
        // A read may always return less, so the first buffer will do.
        let [address, size] = if call.number == libc::SYS_read {
            [address, size]
        } else {
            self.read_argument(address)?
        };
        let blocks = self.status_flags(descriptor.number())? as i32 & libc::O_NONBLOCK == 0;
        let mut done = 0;
        while size - done >= size_of::<Record>() && !self.domain.is_stopped() {
            let timeout = if blocks && done == 0 { None } else { Some(Duration::ZERO) };
            let written = self.await_one_of(mask, timeout).and_then(|info| {
                self.write(address.wrapping_add(done), bytemuck::bytes_of(&Record::from(info)))
            });
            match written {
                Ok(()) => done += size_of::<Record>(),
                Err(errno) if done == 0 => return Err(errno),
                Err(_) => break,
            }
        }
        if done == 0 { Err(libc::EINVAL) } else { Ok(done) }
    }
}
