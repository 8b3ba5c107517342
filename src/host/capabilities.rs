//! Checks a call's capabilities, and turns them into what the guest gets for them.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::SharedMemory;
use sandgate_core::os::fork;

use super::{Function, Lease, Placement, Runtime, files, limits};
use crate::pool::{SlotChoice, Watch};
use crate::values::{Caller, Capability, Grant, HandleLocation, Home, Token};

/// A callback's number holds its position among the capabilities in this many bits, and above them
/// the number of its call.
const POSITION_BITS: u32 = 10;

/// The position of the callback with this number. It is out of range if that is another call's.
#[inline(always)]
pub fn callback_position(number: usize, call: u64) -> usize {
    number ^ (call as usize) << POSITION_BITS
}

/// The runtime that a call's handles lead to, if that is not `named` and the call may go there.
#[inline(always)]
pub fn home_elsewhere(
    named: &Runtime,
    function: &Function,
    caller: &impl Caller,
) -> Option<Arc<Runtime>> {
    let mut found = None;
    if function.capabilities != 0 {
        // What is wrong with a capability is found again later.
        let _ = caller.capabilities(&mut |capability| {
            if let Capability::Handle { location: HandleLocation::Host(token), .. } = capability
                && !std::ptr::addr_eq(&*token.home.owner, named)
            {
                found = Runtime::of(&token.home).filter(|home| {
                    function.placement == Placement::Handles || std::ptr::eq(home.root(), named)
                });
            }
            Ok(())
        });
    }
    found
}

impl Runtime {
    /// The one whose guest `home` is, unless that is a forked host's parent's.
    pub(super) fn of(home: &Home) -> Option<Arc<Self>> {
        let owner: Arc<dyn Any + Send + Sync> = home.owner.clone();
        owner.downcast::<Self>().ok().filter(|runtime| runtime.generation == fork::generation())
    }
}

impl Lease<'_> {
    /// What the handles to this guest's objects share.
    pub(super) fn home(&mut self) -> Arc<Home> {
        let (slot, epoch) = (self.index, self.slot().epoch());
        self.guest().home.upgrade().filter(|home| home.epoch == epoch).unwrap_or_else(|| {
            let home = Arc::new(Home { owner: self.owner().share(), slot, epoch });
            self.slot().epoch_with_handles.store(epoch, Relaxed);
            self.guest().home = Arc::downgrade(&home);
            home
        })
    }
}

/// The instances that will do for a call: any, or the one that its handles belong to.
#[inline(always)]
pub fn wanted_slot(
    runtime: &Runtime,
    function: &Function,
    caller: &impl Caller,
) -> Outcome<SlotChoice> {
    let mut wanted = SlotChoice::Any;
    if function.capabilities != 0 {
        caller.capabilities(&mut |capability| {
            if let Capability::Handle { location, .. } = capability {
                let home = &token(location)?.home;
                if !std::ptr::addr_eq(&*home.owner, runtime)
                    || home.epoch != runtime.pool.slots[home.slot].epoch()
                {
                    return Err(stale());
                }
                wanted = SlotChoice::Slot(home.slot);
            }
            Ok(())
        })?;
    }
    Ok(wanted)
}

/// Writes the grants of call number `call` at the start of the mailbox. Returns how many there are,
/// and whether some wait for [`files::pass_all`].
#[inline(always)]
pub fn write_grants(
    lease: &mut Lease,
    caller: &impl Caller,
    call: u64,
    outer: Option<&Watch>,
) -> Outcome<(usize, bool)> {
    let (mut granted, mut has_files) = (0, false);
    each_capability(
        caller,
        #[inline(always)]
        |capability| {
            let grant =
                grant(lease, capability, (call as usize) << POSITION_BITS | granted, outer)?;
            let mut writer = lease.guest().mailbox.writer(0);
            writer.claim(granted * Grant::SIZE)?;
            granted += 1;
            has_files |= matches!(capability, Capability::Descriptor { .. } | Capability::Dir(_));
            Ok(grant.write(&mut writer)?)
        },
    )?;
    Ok((granted, has_files))
}

/// Takes the closure by value, because only there can it have an attribute.
#[inline(always)]
fn each_capability(
    caller: &impl Caller,
    mut visit: impl FnMut(Capability<'_>) -> Outcome<()>,
) -> Outcome<()> {
    caller.capabilities(&mut visit)
}

#[inline(always)]
fn grant(
    lease: &mut Lease,
    capability: Capability<'_>,
    callback_number: usize,
    outer: Option<&Watch>,
) -> Outcome<Grant> {
    let (id, len) = match capability {
        Capability::Handle { location, .. } => {
            let token = token(location)?;
            if (token.home.slot, token.home.epoch) != (lease.index, lease.slot().epoch()) {
                return Err(stale());
            }
            (token.id, 0)
        }
        Capability::Shared { buffer, is_written } => {
            let access = buffer
                .access(&*lease.owner().source.roster)
                .filter(|(_, writable)| *writable || !is_written);
            let (memory, writable) = access.ok_or_else(not_granted)?;
            let mapped = lease.guest().address_of(memory, writable);
            (mapped.map_or_else(|| map(lease, memory, writable, outer), Ok)?, buffer.len())
        }
        Capability::Callback(_) => (callback_number, 0),
        Capability::Descriptor { file, .. } => files::check_socket(lease, file).and(Ok((0, 0)))?,
        Capability::Dir(_) | Capability::Absent => (0, 0),
    };
    Ok(Grant { kind: capability.kind(), id, len })
}

#[cold]
fn map(
    lease: &mut Lease,
    memory: &Arc<SharedMemory>,
    writable: bool,
    outer: Option<&Watch>,
) -> Outcome<usize> {
    limits::between_calls(lease, outer, |guest| guest.map(memory, writable))
}

#[inline]
fn token(location: &HandleLocation) -> Outcome<&Token> {
    if let HandleLocation::Host(token) = location { Ok(token) } else { Err(stale()) }
}

#[cold]
fn stale() -> Box<Cause> {
    Cause::new(
        FaultKind::StaleHandle,
        "the handle's instance has been discarded, or is not the one that this call goes to",
    )
}

#[cold]
fn not_granted() -> Box<Cause> {
    Cause::new(
        FaultKind::Denied,
        "the shared buffer has not been granted to this sandbox for this use",
    )
}
