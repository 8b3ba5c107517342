//! Makes a call for a caller that is somewhere else: in another guest, or in a future.
//!
//! The request and the reply pass through as bytes, and that caller validates the reply.

use std::collections::VecDeque;
use std::sync::Arc;

use sandgate_core::fault::Outcome;
use sandgate_core::host::HeldFile;
use sandgate_core::host::guest_files::Fetched;
use sandgate_core::os::fd::AsFd;
use sandgate_core::protocol::cursor::{Reader, Writer};
use sandgate_core::protocol::{Mailbox, Payload};

use super::call::call_on;
use super::{Function, Lease};
use crate::pool::{Slot, Watch};
use crate::values::{
    Caller, Capability, DirLocation, HandleLocation, OwnedToken, Receiver, Sender, SharedBuffer,
    Visitor, take_given,
};

/// The way to the real caller.
pub trait RemoteCaller {
    type Reply;

    /// Copies the request, without its grants.
    fn copy_request(&mut self, to: &mut Writer<'_>) -> Outcome<()>;
    fn copy_reply(&mut self, from: &mut Reader<'_>) -> Outcome<Self::Reply>;
    /// Runs its callback at `position` on `arguments` in the callee's mailbox, writes the result
    /// there and returns the length of that.
    fn run_callback(
        &self,
        position: usize,
        mailbox: &Mailbox,
        arguments: Payload,
    ) -> Outcome<usize>;
}

/// A capability that the real caller is known to hold.
pub enum HeldCapability {
    Handle { location: HandleLocation, is_moved: bool },
    Shared { buffer: SharedBuffer, is_written: bool },
    Callback,
    Descriptor { file: HeldFile, is_given: bool },
    Dir(DirLocation),
    Absent,
}

pub struct Forwarder<R> {
    pub remote: R,
    pub capabilities: Vec<HeldCapability>,
}

/// What the host keeps of a forwarded reply until the real caller has read it.
#[derive(Default)]
pub struct UnreadReply {
    pub handles: VecDeque<OwnedToken>,
    pub descriptors: VecDeque<Fetched>,
    /// The slot and epoch of the guest that replied.
    replier: Option<(Arc<Slot>, u64)>,
}

impl UnreadReply {
    /// The reply was invalid, so the guest that sent it is to be discarded.
    pub fn reject(&mut self) {
        self.replier.take().inspect(|(slot, epoch)| slot.mark_corrupt(*epoch));
    }
}

impl<R: RemoteCaller> Forwarder<R> {
    #[inline(always)]
    pub fn call_on(
        &mut self,
        lease: &mut Lease,
        function: &Function,
        outer: Option<&Watch>,
    ) -> Outcome<(R::Reply, UnreadReply)> {
        let (reply, unread) = call_on(lease, function, self, outer)?;
        let replier = Some((lease.slot().share(), lease.slot().epoch()));
        Ok((reply, UnreadReply { replier, ..unread }))
    }
}

impl<R: RemoteCaller> Caller for Forwarder<R> {
    type Output = (R::Reply, UnreadReply);
    const IS_DIRECT: bool = false;

    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        self.capabilities.iter().enumerate().try_for_each(|(position, held)| match *held {
            HeldCapability::Handle { ref location, is_moved } => {
                visit(Capability::Handle { location, is_moved })
            }
            HeldCapability::Shared { ref buffer, is_written } => {
                visit(Capability::Shared { buffer, is_written })
            }
            HeldCapability::Callback => visit(Capability::Callback(&|mailbox, arguments, _| {
                self.remote.run_callback(position, mailbox, arguments)
            })),
            HeldCapability::Descriptor { ref file, is_given } => {
                visit(Capability::Descriptor { file: file.as_fd(), is_given })
            }
            HeldCapability::Dir(ref location) => visit(Capability::Dir(location)),
            HeldCapability::Absent => visit(Capability::Absent),
        })
    }

    fn write(&mut self, sender: &mut Sender<'_>) -> Outcome<()> {
        self.remote.copy_request(&mut sender.writer)
    }

    fn close_given(&mut self) -> Outcome<()> {
        self.capabilities.iter_mut().try_for_each(|held| match held {
            HeldCapability::Descriptor { file, is_given: true } => take_given(file).map(drop),
            _ => Ok(()),
        })
    }

    fn read(&mut self, receiver: &mut Receiver<'_>) -> Outcome<Self::Output> {
        let reply = self.remote.copy_reply(&mut receiver.reader)?;
        let handles = receiver.handles.as_deref_mut().map(std::mem::take).unwrap_or_default();
        let descriptors =
            receiver.descriptors.as_deref_mut().map(std::mem::take).unwrap_or_default();
        Ok((reply, UnreadReply { handles, descriptors, replier: None }))
    }
}
