//! The broker's end of the socket to its worker.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use sandgate_core::os::descriptor::Descriptor;

use crate::protocol::broker::ToWorker;
use crate::wait;

/// About as long as a sleep and a wake-up would take.
pub const PATIENCE: Duration = Duration::from_micros(30);

pub struct Channel(pub OwnedFd);

impl Channel {
    /// Returns the worker's end too.
    pub fn new() -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(ours), theirs))
    }

    pub fn send(&self, message: ToWorker<'_>, descriptor: Option<BorrowedFd<'_>>) -> Result<()> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = SendAncillaryBuffer::new(&mut room);
        if descriptor.is_some() {
            rights.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let (head, bytes) = message.to_parts();
        let parts = [IoSlice::new(&head), IoSlice::new(bytes)];
        retry_on_intr(|| net::sendmsg(&self.0, &parts, &mut rights, SendFlags::NOSIGNAL)).map(drop)
    }

    /// Answers an `open`.
    pub fn send_file(&self, file: std::result::Result<Descriptor, i32>) -> Result<()> {
        match file {
            Ok(file) => {
                self.send(ToWorker::File, Some(file.as_fd()))?;
                drop(file);
                self.send(ToWorker::Closed, None)
            }
            Err(errno) => self.send(ToWorker::Failed(errno), None),
        }
    }

    /// Ends the traffic both ways. Returns whether messages may be left, which may hold descriptors.
    pub fn shut_down(&self) -> bool {
        // With credentials to pass, even an empty message can be told from the end.
        let peek = || {
            net::shutdown(&self.0, net::Shutdown::Both)?;
            net::sockopt::set_socket_passcred(&self.0, true)?;
            let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
            net::recvmsg(&self.0, &mut [], &mut RecvAncillaryBuffer::default(), flags)
        };
        !peek().is_ok_and(|peeked| !peeked.flags.contains(ReturnFlags::CTRUNC))
    }

    /// The message is empty once the worker has gone.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Result<(&'a [u8], Vec<OwnedFd>)> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut rights = RecvAncillaryBuffer::new(&mut room);
        let received = wait::eagerly(PATIENCE, Errno::AGAIN, |may_sleep| {
            let flags = if may_sleep { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
            let parts = &mut [IoSliceMut::new(buffer)];
            retry_on_intr(|| net::recvmsg(&self.0, parts, &mut rights, flags))
        })?;
        if received.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
            return Err(Errno::MSGSIZE);
        }
        let descriptors = rights.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        Ok((&buffer[..received.bytes], descriptors.flatten().collect()))
    }
}
