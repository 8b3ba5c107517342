//! Serves socket pairs, and keeps a socket's timeouts.
//!
//! No descriptor ever travels over a local socket: its numbers would be the host's.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sandgate_core::os::Errno;
use sandgate_core::policy::action::{MemoryCall, SocketCall};
use sandgate_core::policy::sockets::{self, SocketCaller};
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::Monitor;
use super::numbers::reserve_stdio;
use crate::x86::sys::descriptor::{
    SocketTimeout, socket_family, socket_kind, socket_pair, socket_timeout,
};

fn is_of_the_network(socket: usize) -> Result<bool, Errno> {
    Ok(matches!(socket_family(socket)?, libc::AF_INET | libc::AF_INET6))
}

impl SocketCaller for Monitor<'_> {
    fn with_scratch(
        &self,
        len: usize,
        work: impl FnOnce(usize) -> Result<usize, Errno>,
    ) -> Result<usize, Errno> {
        let rights = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
        let map = Syscall { number: libc::SYS_mmap, args: [0, len, rights, flags, usize::MAX, 0] };
        let scratch = self.serve_memory_call(MemoryCall::SYS_mmap, &map).or(Err(libc::ENOMEM))?;
        let result = work(scratch);
        let unmap = Syscall { number: libc::SYS_munmap, args: [scratch, len, 0, 0, 0, 0] };
        let _ = self.serve_memory_call(MemoryCall::SYS_munmap, &unmap);
        result
    }
}

impl Monitor<'_> {
    pub(super) fn serve_socket_call(
        &self,
        which: SocketCall,
        call: &Syscall,
    ) -> Result<usize, Errno> {
        sockets::carry_out(which, call, self)
    }

    /// The numbers go through host memory, where no thread of the guest can swap them for the host's.
    pub(super) fn socket_pair(
        &self,
        kind: i32,
        protocol: i32,
        address: usize,
    ) -> Result<usize, Errno> {
        self.check_host_filter(libc::SYS_socketpair)?;
        self.domain.has_sockets.store(true, Relaxed);
        let _reserved = reserve_stdio()?;
        let ends = socket_pair(kind | libc::SOCK_CLOEXEC, protocol)?;
        self.install_pair(ends, kind & libc::SOCK_CLOEXEC != 0, address)
    }

    /// A pair could not connect, but its errno would tell which addresses exist.
    pub(super) fn connect(&self, call: &Syscall) -> Result<usize, Errno> {
        if is_of_the_network(call.args[0])? {
            self.forward(call)
        } else {
            Err(sockets::refuse(call, self))
        }
    }

    /// The network's sockets ignore the descriptors in a message.
    pub(super) fn send_messages(&self, which: SocketCall, call: &Syscall) -> Result<usize, Errno> {
        if is_of_the_network(call.args[0])? {
            self.forward(call)
        } else {
            self.serve_socket_call(which, call)
        }
    }

    #[inline]
    pub(super) fn may_receive_descriptors(&self, call: &Syscall) -> bool {
        matches!(call.number, libc::SYS_recvmsg | libc::SYS_recvmmsg)
            && self.domain.has_passed_sockets.load(Relaxed)
            && self
                .check_host_filter(libc::SYS_getsockopt)
                .and_then(|()| is_of_the_network(call.args[0]))
                != Ok(true)
    }

    /// Leaves the kernel no room for control messages, so that it closes any descriptor in them.
    #[cold]
    pub(super) fn receive_without_control(&self, call: &Syscall) -> Result<usize, Errno> {
        let (memory, is_one) = (self.domain.memory, call.number == libc::SYS_recvmsg);
        let count = if is_one { 1 } else { (call.args[2] as u32).min(libc::UIO_MAXIOV as u32) };
        let first = call.args[1].wrapping_add(offset_of!(libc::msghdr, msg_controllen));
        let places =
            (0..count as usize).map(|at| first.wrapping_add(at * size_of::<libc::mmsghdr>()));
        let rooms = places.map(|place| Ok((place, memory.read_value::<usize>(place)?)));
        let rooms = rooms.collect::<Result<Vec<_>, Errno>>()?;
        rooms.iter().try_for_each(|(place, _)| memory.write_value(*place, &0usize))?;
        let result = self.forward(call);
        let filled = result.map_or(0, |count| if is_one { 1 } else { count });
        rooms.iter().skip(filled).try_for_each(|(place, room)| memory.write_value(*place, room))?;
        result
    }

    /// `SO_PEERCRED`, whose first field is a process id.
    pub(super) fn peer_credentials(&self, call: &Syscall) -> Result<usize, Errno> {
        let [.., credentials, len, _] = call.args;
        let memory = self.domain.memory;
        self.forward(call)?;
        if memory.read_value::<u32>(len)? >= 4 && memory.read_value::<i32>(credentials)? != 0 {
            memory.write_value(credentials, &self.process_id())?;
        }
        Ok(0)
    }

    /// Whether the guest's `number` is a socket that carries messages rather than a stream.
    pub(super) fn is_message_socket(&self, number: i32) -> bool {
        let kind = self.check_host_filter(libc::SYS_getsockopt).and_then(|()| self.hold(number));
        kind.and_then(|real| socket_kind(real.number())).is_ok_and(|kind| kind != libc::SOCK_STREAM)
    }

    /// Forwards a call that may be on a socket. The kernel starts a timeout afresh when an
    /// interrupted call is repeated. Here it is never early, and late by less than its own length.
    pub(super) fn forward_with_socket_timeout(&self, call: &Syscall) -> Result<usize, Errno> {
        let start = Instant::now();
        self.uninterrupted(|| match self.forward_once(call) {
            Err(libc::EINTR) if self.timeout_of(call).is_some_and(|it| start.elapsed() >= it) => {
                Err(if call.number == libc::SYS_connect { libc::EINPROGRESS } else { libc::EAGAIN })
            }
            result => result,
        })
    }

    #[cold]
    pub(super) fn timeout_of(&self, call: &Syscall) -> Option<Duration> {
        use libc::*;
        #[allow(non_upper_case_globals)]
        let option = match call.number {
            SYS_read | SYS_readv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg
            | SYS_accept | SYS_accept4 => SocketTimeout::Receive,
            SYS_write | SYS_writev | SYS_pwritev2 | SYS_sendfile | SYS_sendto | SYS_sendmsg
            | SYS_sendmmsg | SYS_connect => SocketTimeout::Send,
            _ => return None,
        };
        self.check_host_filter(SYS_getsockopt).ok()?;
        socket_timeout(call.args[0], option).ok().filter(|timeout| !timeout.is_zero())
    }
}
