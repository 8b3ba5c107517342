//! Serves the calls that open descriptors, and hands on the others that need more than real numbers.

use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::lock;
use sandgate_core::policy::action::{DescriptorCall, SocketCall};
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};

use super::Monitor;
pub(super) use super::numbers::reserve_stdio;
use super::waiting::milliseconds;
use crate::x86::sys::descriptor::{self};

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
            D::SYS_flock => Ok(self.flock(call)?),
            D::SYS_eventfd => self.open(libc::SYS_eventfd2, [first, 0, 0, 0, 0, 0], 1),
            D::SYS_eventfd2 | D::SYS_timerfd_create | D::SYS_socket => self.open(number, args, 1),
            D::SYS_epoll_create if first as i32 <= 0 => Err(libc::EINVAL.into()),
            D::SYS_epoll_create => self.open(libc::SYS_epoll_create1, [0; 6], 0),
            D::SYS_inotify_init => self.open(libc::SYS_inotify_init1, [0; 6], 0),
            D::SYS_epoll_create1 | D::SYS_inotify_init1 => self.open(number, args, 0),
            D::SYS_socketpair => Ok(self.socket_pair(second as i32, third as i32, fourth)?),
            D::SYS_connect => Ok(self.connect(call)?),
            D::SYS_sendmsg => Ok(self.send_messages(SocketCall::SYS_sendmsg, call)?),
            D::SYS_sendmmsg => Ok(self.send_messages(SocketCall::SYS_sendmmsg, call)?),
            D::SYS_getsockopt => Ok(self.peer_credentials(call)?),
            D::SYS_accept => self.open(libc::SYS_accept4, [first, second, third, 0, 0, 0], 3),
            D::SYS_accept4 => self.open(number, args, 3),
            D::SYS_epoll_ctl => Ok(self.forward(call)?),
            D::SYS_poll => Ok(self.poll(first, second, milliseconds(third))?),
            D::SYS_ppoll => Ok(self.count_down(third, 1, |time| self.poll(first, second, time))?),
            D::SYS_select | D::SYS_pselect6 => {
                let unit = if which == D::SYS_select { 1000 } else { 1 };
                let select = |time| self.select(first, [second, third, fourth], time);
                Ok(self.count_down(fifth, unit, select)?)
            }
            D::SYS_epoll_pwait2 => {
                Ok(self.epoll_wait(first, second, third, self.read_time(fourth, 1)?)?)
            }
            D::SYS_epoll_wait | D::SYS_epoll_pwait => {
                Ok(self.epoll_wait(first, second, third, milliseconds(fourth))?)
            }
        }
    }

    /// `serve_in_table` has answered the commands that take no lock.
    fn serve_fcntl(&self, real: usize, command: i32, address: usize) -> SyscallResult {
        let command = match command {
            libc::F_OFD_GETLK => return Ok(self.ask_for_open_file(real, address)?),
            libc::F_GETLK => libc::F_OFD_GETLK,
            libc::F_SETLK => libc::F_OFD_SETLK,
            libc::F_SETLKW => libc::F_OFD_SETLKW,
            _ => return Err(libc::EINVAL.into()),
        };
        Ok(self.lock_records(real, command, address)?)
    }

    /// The numbers go through host memory, where no thread of the guest can swap them for the host's.
    fn pipe(&self, address: usize, flags: usize) -> SyscallResult {
        self.check_host_filter(libc::SYS_pipe2)?;
        let _reserved = reserve_stdio()?;
        let ends = descriptor::pipe(flags as i32 | libc::O_CLOEXEC)?;
        Ok(self.install_pair(ends, flags as i32 & libc::O_CLOEXEC != 0, address)?)
    }
}
