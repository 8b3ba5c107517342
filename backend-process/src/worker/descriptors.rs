//! Answers the host's requests about descriptors, between two turns of the guest's code.

use std::os::fd::RawFd;

use nix::sys::socket::MsgFlags;
use sandgate_core::policy::supervise::GuestThread;

use super::hidden::Hidden;
use super::state::WORKER;
use crate::sys::{process, signals, socket};

#[cold]
pub fn take() -> Option<RawFd> {
    let link = WORKER.get()?.config.descriptors.number(Hidden::Link);
    let (_, file) = socket::receive_one(link, &mut [0], MsgFlags::empty()).ok()?;
    Some(file?.leak() as RawFd)
}

#[cold]
pub fn offer(number: RawFd) -> Option<RawFd> {
    let worker = WORKER.get()?;
    worker.descriptor(number).ok().filter(|_| worker.is_open(number))?;
    signals::postponing(|| worker.offer_to_broker(number)).map(|()| number)
}

/// Only a process that may be dumped shows its descriptors to another without capabilities.
#[cold]
pub fn expose(is_exposed: bool) -> Option<RawFd> {
    process::set_dumpable(is_exposed).ok().map(|()| 0)
}
