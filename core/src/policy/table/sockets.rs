//! The calls on sockets.
//!
//! Without the network, a guest's only sockets are pairs, and no call that can name an address
//! reaches the kernel. With it, a filter cannot tell a pair from a network socket. Pairs are then
//! of the kinds that stay connected for life, and a worker's `bind` and `connect` take only a length
//! that they reject.

use libc::*;

use super::Check::*;
use super::Rule;
use crate::policy::Switches;
use crate::policy::sockets::NETWORK_ADDRESS_SIZE;

const NETWORK: super::Check = Switch(Switches::NETWORK);
const LOCAL: super::Check = OneOf(0, &[AF_UNIX]);
const GENERIC: super::Check = OneOf(1, &[SOL_SOCKET]);
/// The bits of a socket's type that are not flags.
const KIND: i32 = 0xf;

/// Those beyond the first 16, which run from `SO_DEBUG` to `SO_REUSEPORT`.
const PAIR_OPTIONS: &[i32] = &[
    SO_RCVLOWAT,
    SO_SNDLOWAT,
    SO_RCVTIMEO,
    SO_SNDTIMEO,
    SO_TIMESTAMP,
    SO_ACCEPTCONN,
    SO_PROTOCOL,
    SO_DOMAIN,
    SO_PEEK_OFF,
];

pub const RULES: &[Rule] = rules! {
    "TCP and UDP; other local sockets than pairs could reach the user's other programs":
        Descriptors [NETWORK, OneOf(0, &[AF_INET, AF_INET6]), Bits(1, 0xc, 0), NotAll(1, SOCK_RAW), OneOf(2, &[0, IPPROTO_TCP, IPPROTO_UDP])]
        else EACCES => SYS_socket.
    "event loops wake themselves through a pair": Descriptors [LOCAL, Bits(1, KIND, SOCK_STREAM)] else EACCES => SYS_socketpair.
    "one that keeps messages apart": Descriptors [LOCAL, Bits(1, KIND, SOCK_SEQPACKET)] else EACCES => SYS_socketpair.
    "a datagram pair could send to any local address, with the calls that the network needs":
        Refuse [NETWORK] else EACCES => SYS_socketpair.
    "without those it cannot": Descriptors [LOCAL, Bits(1, KIND, SOCK_DGRAM)] else EACCES => SYS_socketpair.

    "they name no address, and no descriptor from outside can be on its way": Allow [Own(0)] else EBADF =>
        SYS_recvfrom SYS_recvmsg SYS_recvmmsg SYS_shutdown SYS_getsockname SYS_getpeername.
    "sending to the peer, but no urgent data, whose code in the kernel has been a way out of other sandboxes":
        Allow [Own(0), Null(4), Bits(3, MSG_OOB, 0)] else EACCES => SYS_sendto.
    "the network; a pair heeds no address here, and cannot listen": Allow [NETWORK, Own(0)] else EACCES => SYS_sendto SYS_listen.
    "the network; a pair is connected already": Descriptors [NETWORK, Own(0)] else EACCES =>
        SYS_connect SYS_accept SYS_accept4 SYS_sendmsg SYS_sendmmsg.
    "a filter cannot see a message's address or descriptors, so only its bytes are sent":
        Sockets [Own(0)] else EBADF => SYS_sendmsg SYS_sendmmsg.
    "no local address is this long": Allow [NETWORK, Own(0), OneOf(2, &[NETWORK_ADDRESS_SIZE as i32])] else EACCES => SYS_bind.
    "so a network address is padded": Sockets [NETWORK, Own(0)] else EACCES => SYS_bind.

    "the first gives a pair an address, and the others name a descriptor":
        Refuse [GENERIC, OneOf(2, &[SO_PASSCRED, SO_ATTACH_BPF, SO_ATTACH_REUSEPORT_EBPF])] else EACCES => SYS_setsockopt.
    "the peer's process id is the guest's own": Descriptors [Own(0), GENERIC, OneOf(2, &[SO_PEERCRED])] else EACCES => SYS_getsockopt.
    "the network's options": Allow [NETWORK, Own(0), Bits(2, !63, 0)] else EACCES => SYS_setsockopt SYS_getsockopt.
    "and those numbered 64 to 71": Allow [NETWORK, Own(0), Bits(2, !7, 64)] else EACCES => SYS_setsockopt SYS_getsockopt.
    "buffer sizes, errors and the like": Allow [Own(0), GENERIC, Bits(2, !15, 0)] else EACCES => SYS_setsockopt SYS_getsockopt.
    "timeouts, and what kind of socket it is": Allow [Own(0), GENERIC, OneOf(2, PAIR_OPTIONS)] else EACCES => SYS_setsockopt SYS_getsockopt.
    "some newer ones make a descriptor for a process": Refuse [GENERIC] else EACCES => SYS_setsockopt SYS_getsockopt.
    "a protocol's own options": Allow [NETWORK, Own(0)] else EACCES => SYS_setsockopt SYS_getsockopt.
};
