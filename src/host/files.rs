//! Passes a call's descriptors and directories to its guest, and takes back those that are lent.

use std::sync::Arc;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::fd::BorrowedFd;
use sandgate_core::os::opening::{can_connect_by_sending, datagram_family, is_internet};
use sandgate_core::policy::Switches;

use super::{Lease, limits};
use crate::backends::RunningGuest;
use crate::backends::loans::{examine, unexaminable};
use crate::pool::Watch;
use crate::values::{Capabilities, Capability, DirLocation, Grant};

/// Refuses a socket that would take the guest to addresses beyond its policy.
pub fn check_socket(lease: &mut Lease, file: BorrowedFd<'_>) -> Outcome<()> {
    let has_network = lease.owner().settings.grants.switches.contains(Switches::NETWORK);
    let can_address = has_network || lease.guest().instance.files().can_address_datagrams();
    if !can_address || !examine(file)?.is_socket() {
        return Ok(());
    }
    match datagram_family(file).map_err(unexaminable)? {
        None if !has_network && can_connect_by_sending(file).map_err(unexaminable)? => {
            let text = "this socket is not connected, and a sandbox with ipc-channel could connect it \
                        to any address; that needs allow_network";
            Err(Cause::new(FaultKind::Denied, text))
        }
        None => Ok(()),
        Some(family) if has_network && is_internet(family) => Ok(()),
        Some(_) => {
            let text = "this sandbox could send to any address through a datagram socket, because it \
                        has allow_network or ipc-channel; pass a stream or SOCK_SEQPACKET socket";
            Err(Cause::new(FaultKind::Denied, text))
        }
    }
}

/// Fills in the grants of a request that is otherwise complete, so that nothing is passed for a
/// call that cannot be encoded.
#[inline(never)]
pub fn pass_all(
    lease: &mut Lease,
    capabilities: Capabilities<'_>,
    outer: Option<&Watch>,
) -> Outcome<()> {
    limits::between_calls(lease, outer, |guest| {
        capabilities(&mut |capability| match capability {
            Capability::Descriptor { file, is_given: false } => guest.expect_back(file),
            _ => Ok(()),
        })?;
        let mut positions = 0..;
        capabilities(&mut |capability| {
            let position = positions.next().unwrap_or_default();
            let id = match capability {
                Capability::Descriptor { file, is_given } => guest.pass(file, is_given)?,
                Capability::Dir(DirLocation::Opened(dir)) => guest.lend_dir(dir)?,
                Capability::Dir(DirLocation::Lent(_)) => return Err(DirLocation::not_lent()),
                _ => return Ok(()),
            };
            let mut writer = guest.mailbox.writer(0);
            writer.claim(position * Grant::SIZE)?;
            Ok(Grant { kind: capability.kind(), id, len: 0 }.write(&mut writer)?)
        })
    })
}

/// Takes back what was lent for a call whose reply has come and is still unread. Returns whether
/// the guest may stay.
#[inline(never)]
pub fn take_back(lease: &mut Lease, outer: Option<&Watch>) -> Outcome<bool> {
    if lease.guest().is_transient {
        return Ok(false);
    }
    let taken = limits::between_calls(lease, outer, RunningGuest::take_back);
    lease.must_discard = true;
    let Err(cause) = taken else { return Ok(true) };
    // They would be stale before the caller had seen them.
    let guest = lease.guest();
    if guest.parts.handles.iter().any(|it| Arc::as_ptr(&it.token.home) == guest.home.as_ptr()) {
        let text = format!(
            "the result holds a handle, but its guest must be discarded: {}; pass a File or OwnedFd \
             by value for a guest to keep",
            cause.text
        );
        return Err(Box::new(Cause { text: text.into(), ..*cause }));
    }
    let sandbox = &*lease.owner().settings.name;
    tracing::warn!(target: "sandgate", sandbox, reason = %cause, "guest discarded to end a loan");
    Ok(false)
}
