//! Serves the calls that open descriptors, and hands on the others that need more than real numbers.

use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::lock;
use sandgate_core::policy::action::DescriptorCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};

use super::Monitor;
pub(super) use super::numbers::reserve_stdio;
use super::waiting::milliseconds;
use crate::x86::sys::descriptor::{self, FileLock, lock_open_file};

impl Monitor<'_> {
    /// Forwards a call that returns a new descriptor, and has flags with `O_CLOEXEC` in argument `at`.
    /// That flag is added, to keep the descriptor from the programs that the host starts.
    fn open(&self, number: i64, mut args: [usize; 6], at: usize) -> SyscallResult {
        let close_on_exec = args[at] as i32 & libc::O_CLOEXEC != 0;
        args[at] |= libc::O_CLOEXEC as usize;
        // A connection must not be accepted only to be dropped.
        lock(&self.domain.descriptors).free(0).next().ok_or(libc::EMFILE)?;
        let _reserved = reserve_stdio()?;
        let opened = self.forward(&Syscall { number, args })?;
        // SAFETY: the call has just made the descriptor.
        Ok(self.install(unsafe { Descriptor::own(opened) }, close_on_exec)?)
    }

    /// `call` has real descriptors.
    #[inline]
    pub(super) fn serve_descriptor_call(
        &self,
        which: DescriptorCall,
        call: &Syscall,
    ) -> SyscallResult {
        use DescriptorCall as D;
        let Syscall { number, args } = *call;
        let [first, second, third, fourth, fifth, _] = args;
        match which {
            // `serve_in_table` has answered these.
            D::SYS_close | D::SYS_dup | D::SYS_dup2 | D::SYS_dup3 => Err(libc::EBADF.into()),
            D::SYS_fcntl => self.serve_fcntl(first, second as i32, third),
            D::SYS_pipe => self.pipe(first, 0),
            D::SYS_pipe2 => self.pipe(first, second),
            D::SYS_eventfd2 | D::SYS_socket => self.open(number, args, 1),
            D::SYS_epoll_create1 => self.open(number, args, 0),
            D::SYS_accept => self.open(libc::SYS_accept4, [first, second, third, 0, 0, 0], 3),
            D::SYS_accept4 => self.open(number, args, 3),
            D::SYS_epoll_ctl => Ok(self.forward(call)?),
            D::SYS_poll => Ok(self.poll(first, second, milliseconds(third))?),
            D::SYS_ppoll => Ok(self.poll(first, second, self.read_time(third, 1)?)?),
            D::SYS_select => {
                Ok(self.select(first, [second, third, fourth], self.read_time(fifth, 1000)?)?)
            }
            D::SYS_pselect6 => {
                Ok(self.select(first, [second, third, fourth], self.read_time(fifth, 1)?)?)
            }
            D::SYS_epoll_wait | D::SYS_epoll_pwait => {
                Ok(self.epoll_wait(first, second, third, milliseconds(fourth))?)
            }
        }
    }

    fn serve_fcntl(&self, descriptor: usize, command: i32, argument: usize) -> SyscallResult {
        match command {
            libc::F_GETLK => self.lock_file(descriptor, libc::F_OFD_GETLK, argument),
            libc::F_SETLK => self.lock_file(descriptor, libc::F_OFD_SETLK, argument),
            libc::F_SETLKW => self.lock_file(descriptor, libc::F_OFD_SETLKW, argument),
            libc::F_OFD_GETLK | libc::F_OFD_SETLK | libc::F_OFD_SETLKW => {
                Ok(self.forward(&Syscall {
                    number: libc::SYS_fcntl,
                    args: [descriptor, command as usize, argument, 0, 0, 0],
                })?)
            }
            _ => Err(libc::EINVAL.into()),
        }
    }

    /// A classic lock belongs to the process, so it would exclude neither the host nor other guests.
    /// One that belongs to the open file does, and goes when the guest is discarded.
    fn lock_file(&self, descriptor: usize, command: i32, address: usize) -> SyscallResult {
        let mut request: FileLock = self.domain.memory.read_value(address)?;
        request.process = 0;
        self.uninterrupted(|| lock_open_file(descriptor, command, &mut request))?;
        if command == libc::F_OFD_GETLK {
            self.domain.memory.write_value(address, &request)?;
        }
        Ok(0)
    }

    /// The numbers go through host memory, where no thread of the guest can swap them for the host's.
    fn pipe(&self, address: usize, flags: usize) -> SyscallResult {
        self.check_host_filter(libc::SYS_pipe2)?;
        let _reserved = reserve_stdio()?;
        let ends = descriptor::pipe(flags as i32 | libc::O_CLOEXEC)?;
        Ok(self.install_pair(ends, flags as i32 & libc::O_CLOEXEC != 0, address)?)
    }
}
