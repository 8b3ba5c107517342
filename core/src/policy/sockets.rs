//! Carries out the calls whose rule says [`Sockets`](super::action::Action::Sockets).
//!
//! Each becomes a call that the table allows outright, and that cannot make a socket pair reach an
//! address whatever memory holds. So the checks here only decide what the user is told. Nothing
//! allocates or locks.

use super::action::SocketCall;
use super::refusal::RefusedCall;
use super::supervise::{GuestThread, Syscall};
use crate::os::Errno;

/// The longest address that the kernel takes. A local socket rejects it, and the network's ignore
/// the padding.
pub const NETWORK_ADDRESS_SIZE: usize = size_of::<libc::sockaddr_storage>();
const _: () = assert!(NETWORK_ADDRESS_SIZE > size_of::<libc::sockaddr_un>());

/// A stream sends no more than this of a message in several parts, and no datagram is as long.
const LARGEST_GATHERED: usize = 16 << 20;
const MOST_PARTS: usize = libc::UIO_MAXIOV as usize;
const WORD: usize = size_of::<usize>();

/// A guest thread that can be given memory for the length of a call.
pub trait SocketCaller: GuestThread {
    /// Runs `work` with the address of `len` zero bytes, more than none, in the guest's memory.
    fn with_scratch(
        &self,
        len: usize,
        work: impl FnOnce(usize) -> Result<usize, Errno>,
    ) -> Result<usize, Errno>;
}

/// Carries out `call`, whose descriptor is a real one.
pub fn carry_out(
    which: SocketCall,
    call: &Syscall,
    caller: &impl SocketCaller,
) -> Result<usize, Errno> {
    let [_, second, third, fourth, ..] = call.args;
    match which {
        SocketCall::SYS_bind => bind(call, caller),
        SocketCall::SYS_sendmsg => send_message(call, second, third, caller).map(|(len, _)| len),
        SocketCall::SYS_sendmmsg => {
            let count = (third as u32 as usize).min(MOST_PARTS);
            for index in 0..count {
                let header = second.wrapping_add(index * size_of::<libc::mmsghdr>());
                let sent =
                    send_message(call, header, fourth, caller).and_then(|(len, is_whole)| {
                        let place = header.wrapping_add(size_of::<libc::msghdr>());
                        caller.write(place, &(len as u32).to_ne_bytes()).map(|()| is_whole)
                    });
                match sent {
                    Ok(true) => {}
                    // The next would land in the middle of this one.
                    Ok(false) => return Ok(index + 1),
                    Err(errno) => return if index == 0 { Err(errno) } else { Ok(index) },
                }
            }
            Ok(count)
        }
    }
}

/// Turns down a call that would take a socket pair beyond its peer. No setting allows that.
pub fn refuse(call: &Syscall, caller: &impl GuestThread) -> Errno {
    caller.refused(RefusedCall::new(call.number, libc::EACCES, None));
    libc::EACCES
}

/// The address of a `bind` or `connect`, at the length that only the network takes.
#[inline(never)] // keeps what it has to clean up out of the frames that a cancellation unwinds
pub fn padded_address(
    call: &Syscall,
    caller: &impl GuestThread,
) -> Result<[u8; NETWORK_ADDRESS_SIZE], Errno> {
    /// An IPv6 address may lack its scope.
    const SHORTEST_IPV6: usize = std::mem::offset_of!(libc::sockaddr_in6, sin6_scope_id);
    let [_, address, len, ..] = call.args;
    let (mut padded, len) = ([0; NETWORK_ADDRESS_SIZE], len as u32 as usize);
    caller.read(address, padded.get_mut(..len).ok_or(libc::EINVAL)?)?;
    let shortest = match u16::from_ne_bytes([padded[0], padded[1]]).into() {
        libc::AF_UNIX => return Err(refuse(call, caller)),
        libc::AF_INET6 => SHORTEST_IPV6,
        // It ends a connection.
        libc::AF_UNSPEC if call.number == libc::SYS_connect => size_of::<libc::sa_family_t>(),
        _ => size_of::<libc::sockaddr_in>(),
    };
    if len < shortest { Err(libc::EINVAL) } else { Ok(padded) }
}

fn bind(call: &Syscall, caller: &impl SocketCaller) -> Result<usize, Errno> {
    let (socket, padded) = (call.args[0], padded_address(call, caller)?);
    caller.with_scratch(padded.len(), |scratch| {
        caller.write(scratch, &padded)?;
        caller.forward(&Syscall { args: [socket, scratch, padded.len(), 0, 0, 0], ..*call })
    })
}

fn read_words<const N: usize>(
    caller: &impl GuestThread,
    address: usize,
) -> Result<[usize; N], Errno> {
    let mut words = [[0; WORD]; N];
    caller.read(address, words.as_flattened_mut())?;
    Ok(words.map(usize::from_ne_bytes))
}

/// Sends the bytes of the `msghdr` at `header` with one `sendto`, so that a datagram stays whole.
/// Returns how many have gone, and whether that is all of them.
fn send_message(
    call: &Syscall,
    header: usize,
    flags: usize,
    caller: &impl SocketCaller,
) -> Result<(usize, bool), Errno> {
    let [name, name_len, parts, count, _, control_len] = read_words(caller, header)?;
    if name != 0 && name_len as u32 != 0 || control_len != 0 || flags as i32 & libc::MSG_OOB != 0 {
        return Err(refuse(call, caller));
    }
    if count > MOST_PARTS {
        return Err(libc::EMSGSIZE);
    }
    let part = |index: usize| match read_words(caller, parts.wrapping_add(index * 2 * WORD))? {
        [_, len] if len > isize::MAX as usize => Err(libc::EINVAL),
        [address, len] => Ok((address, len)),
    };
    let send = |(address, len)| {
        let args = [call.args[0], address, len, flags, 0, 0];
        caller.forward(&Syscall { number: libc::SYS_sendto, args })
    };
    let wanted = (0..count)
        .try_fold(0usize, |sum, index| part(index).map(|(_, len)| sum.saturating_add(len)))?;
    let total = wanted.min(LARGEST_GATHERED);
    let gather_and_send = |scratch| {
        let mut filled = 0;
        for index in 0..count {
            // Another thread may have made it longer since.
            let (address, len) = part(index).map(|(at, len)| (at, len.min(total - filled)))?;
            copy(caller, address, scratch + filled, len)?;
            filled += len;
        }
        send((scratch, filled))
    };
    let sent = match (count, total) {
        (1, _) => send(part(0)?),
        (_, 0) => send((0, 0)),
        _ => caller.with_scratch(total, gather_and_send),
    }?;
    Ok((sent, sent >= wanted))
}

fn copy(caller: &impl GuestThread, from: usize, to: usize, len: usize) -> Result<(), Errno> {
    let mut buffer = [0; 1024];
    for offset in (0..len).step_by(buffer.len()) {
        let size = buffer.len().min(len - offset);
        caller.read(from.wrapping_add(offset), &mut buffer[..size])?;
        caller.write(to + offset, &buffer[..size])?;
    }
    Ok(())
}
