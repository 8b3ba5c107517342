//! The state that a sandbox's fresh guests start from, and the call that makes it.
//!
//! The call is kept too. It runs again wherever the state is not at hand: after `shutdown`, in a
//! forked host, when a template may no longer be used, and for each guest that keeps its own.

use std::any::type_name;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::{Template, snapshot};
use sandgate_core::os::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{empty_call, encoded_call};
use super::runtime::SideRoom;
use super::{Function, Lease, Runtime};
use crate::backends::{ActiveBackend, RunningGuest};
use crate::pool::{SlotChoice, Ticket, Watch};
use crate::settings::Backend;
use crate::values::codec::Configured;
use crate::values::{Receiver, ReturnValue, ViaSerde};

struct SnapshotCall {
    /// Never 0, and no other has it.
    number: u64,
    function: Function,
    request: Vec<u8>,
    /// Takes the reply of a later run.
    check: fn(&mut Receiver<'_>) -> Outcome<()>,
}

/// What a snapshot's call has left.
enum KeptState {
    Template(SharedTemplate),
    /// A guest that returns to the state whenever it is rewound.
    Guest(Box<RunningGuest>),
}

#[derive(Clone)]
struct SharedTemplate {
    template: Arc<dyn Template>,
    backend: Arc<ActiveBackend>,
    number: u64,
}

pub struct Snapshots {
    /// The last that has succeeded. It has no lock, so a fork finds it whole.
    call: ArcSwapOption<SnapshotCall>,
    state: Mutex<Option<KeptState>>,
    /// Where those calls run. Its slot is also the right to change the snapshot.
    workshop: SideRoom,
}

impl Snapshots {
    /// A forked child's guests start from the snapshot of its `parent` too.
    pub fn new(parent: Option<&Self>) -> Self {
        let call = parent.and_then(|parent| parent.call.load_full()).into();
        Self { call, state: Mutex::default(), workshop: SideRoom::default() }
    }

    /// The number of the one in force, or 0.
    pub fn number(&self) -> u64 {
        self.call.load().as_ref().map_or(0, |call| call.number)
    }

    /// Frees the state. The next guest makes it again.
    pub fn release(&self) {
        self.replace_state(None);
    }

    fn replace_state(&self, state: Option<KeptState>) {
        // The old one ends outside the lock.
        let _old = std::mem::replace(&mut *lock(&self.state), state);
    }

    /// Returns `None` if the state has to be made again.
    fn spawn(&self, runtime: &Runtime) -> Outcome<Option<RunningGuest>> {
        let mut state = lock(&self.state);
        let shared = match state.take() {
            None => return Ok(None),
            Some(KeptState::Guest(guest)) => return Ok(Some(*guest)),
            Some(KeptState::Template(shared)) => {
                *state = Some(KeptState::Template(shared.clone()));
                shared
            }
        };
        drop(state);
        shared.spawn(runtime)
    }
}

impl KeptState {
    /// Has a guest serve a call, since the function's fork handlers have not run yet.
    fn tried_in(self, workshop: &mut Lease) -> Outcome<Self> {
        let (guest, template) = match self {
            // A guest of `none` forks nothing, and could not be rewound after the call.
            Self::Guest(ref guest) if guest.backend.kind != Backend::Mpk => return Ok(self),
            Self::Guest(guest) => (*guest, None),
            Self::Template(shared) => {
                (shared.spawn(workshop.owner())?.ok_or_else(lost_at_once)?, Some(shared))
            }
        };
        workshop.install(guest)?;
        empty_call(workshop)?;
        let mut guest = workshop.take_guest().expect("it has just run");
        match template {
            Some(shared) => Ok(Self::Template(shared)),
            None if guest.rewind() => Ok(Self::Guest(Box::new(guest))),
            None => Err(lost_at_once()),
        }
    }
}

impl SharedTemplate {
    fn spawn(&self, runtime: &Runtime) -> Outcome<Option<RunningGuest>> {
        Ok(self.template.spawn()?.map(|new| {
            let backend = Arc::clone(&self.backend);
            let mut guest = RunningGuest::new(backend, new, &runtime.settings);
            guest.snapshot = self.number;
            guest
        }))
    }
}

impl SnapshotCall {
    /// Runs it in a guest that starts from scratch, and leaves that in the `workshop`.
    fn run<R>(
        &self,
        workshop: &mut Lease,
        outer: Option<&Watch>,
        read: fn(&mut Receiver<'_>) -> Outcome<R>,
    ) -> Outcome<R> {
        workshop.install(
            workshop.owner().source.start_guest(|backend| backend.spawn_for_snapshot())?,
        )?;
        encoded_call(workshop, outer, &self.function, &self.request, read)
    }

    /// Returns no state if the function has returned `Err`.
    fn run_first<R: Serialize + DeserializeOwned>(
        &self,
        workshop: &mut Lease,
    ) -> Outcome<(R, Option<KeptState>)> {
        let result = self.run(workshop, None, receive::<R>)?;
        if is_err(&result)? {
            return Ok((result, None));
        }
        let state = self.keep_state(workshop, None)?.tried_in(workshop);
        let step = "no snapshot was kept: in the first guest from it";
        Ok((result, Some(state.map_err(|cause| during(step, cause))?)))
    }

    fn keep_state(&self, workshop: &mut Lease, outer: Option<&Watch>) -> Outcome<KeptState> {
        let template = super::limits::between_calls(workshop, outer, |guest| {
            if !guest.imports.is_empty() {
                return Err(snapshot::handles_left());
            }
            guest.instance.keep_state(&guest.mailbox)
        })?;
        let mut guest = workshop.take_guest().expect("it has just run");
        guest.snapshot = self.number;
        Ok(match template {
            None => KeptState::Guest(Box::new(guest)),
            Some(template) => KeptState::Template(SharedTemplate {
                template: template.into(),
                backend: guest.backend,
                number: self.number,
            }),
        })
    }
}

impl Runtime {
    /// Runs a request in a guest of its own, and has all later guests start from what it leaves.
    pub fn take_snapshot<R: Serialize + DeserializeOwned>(
        &self,
        function: Function,
        request: Vec<u8>,
    ) -> Outcome<R> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let snapshots = &self.source.snapshots;
        let room = snapshots.workshop.open(self);
        let mut workshop = room.acquire(SlotChoice::Slot(0))?;
        let number = NUMBERS.fetch_add(1, Relaxed);
        let call = SnapshotCall { number, function, request, check: refuse_err::<R> };
        let done = call.run_first(&mut workshop);
        workshop.end_guest();
        let (result, state) = done?;
        if state.is_some() {
            snapshots.replace_state(state);
            snapshots.call.store(Some(Arc::new(call)));
            drop(workshop);
            self.reset();
        }
        Ok(result)
    }

    /// Like [`Self::fresh_guest`], if that needs no program loaded and no function run.
    pub(super) fn forked_guest(&self) -> Outcome<Option<RunningGuest>> {
        match self.source.snapshots.number() {
            0 if self.source.has_fork_server() => self.fresh_guest(None).map(Some),
            0 => Ok(None),
            _ => self.source.snapshots.spawn(self),
        }
    }

    /// A guest that starts from the snapshot, if there is one. It has run no `setup`.
    pub(super) fn fresh_guest(&self, outer: Option<&Watch>) -> Outcome<RunningGuest> {
        let snapshots = &self.source.snapshots;
        if snapshots.number() == 0 {
            return self.source.start_guest(|backend| backend.spawn());
        }
        if let Some(guest) = snapshots.spawn(self)? {
            return Ok(guest);
        }
        let room = snapshots.workshop.open(self);
        let mut workshop = Lease::acquire(&*room, SlotChoice::Slot(0), Ticket::OWN_WORK, outer)?;
        // Another thread may have made it meanwhile.
        if let Some(guest) = snapshots.spawn(self)? {
            return Ok(guest);
        }
        snapshots.release();
        let call = snapshots.call.load_full().expect("a snapshot is only ever replaced");
        let state = (call.run(&mut workshop, outer, call.check))
            .and_then(|()| call.keep_state(&mut workshop, outer));
        workshop.end_guest();
        let name = &call.function.name;
        let state = state.map_err(|cause| {
            during(format_args!("before the call, making the snapshot again in {name}"), cause)
        })?;
        if let KeptState::Guest(guest) = state {
            return Ok(*guest);
        }
        snapshots.replace_state(Some(state));
        snapshots.spawn(self)?.ok_or_else(lost_at_once)
    }
}

fn lost_at_once() -> Box<Cause> {
    Cause::new(FaultKind::Unavailable, "the snapshot was lost as soon as it was made")
}

fn during(step: impl Display, mut cause: Box<Cause>) -> Box<Cause> {
    cause.text = format!("{step}: {}", cause.text).into();
    cause
}

fn receive<R: Serialize + DeserializeOwned>(reply: &mut Receiver<'_>) -> Outcome<R> {
    let result = <R as ReturnValue<Configured, ViaSerde>>::receive(reply)?;
    reply.end()?;
    Ok(result)
}

/// Nobody sees a later run's result, so its failure would leave half a state in silence.
fn refuse_err<R: Serialize + DeserializeOwned>(reply: &mut Receiver<'_>) -> Outcome<()> {
    match is_err(&receive::<R>(reply)?)? {
        true => Err(Cause::new(FaultKind::Unavailable, "it has returned `Err` this time")),
        false => Ok(()),
    }
}

/// Whether `result` is the `Err` of any `Result`, which its encoding begins by saying.
fn is_err<R: Serialize>(result: &R) -> Outcome<bool> {
    let family = |name: &'static str| name.split('<').next();
    if family(type_name::<R>()) != family(type_name::<Result<(), ()>>()) {
        return Ok(false);
    }
    let mut encoded = Vec::new();
    // Only the variant matters, so what serde-fast cannot carry inside it does not.
    let _ = serde_fast::encode_to_depth(result, &mut encoded, u32::MAX as usize);
    Ok(encoded.starts_with(&serde_fast::to_vec(&Err::<(), ()>(()))?))
}
