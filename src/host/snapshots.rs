//! The state that a sandbox's fresh guests start from, and the call that makes it.
//!
//! The call is kept too. It runs again wherever the state is not at hand: after `shutdown`, in a
//! forked host, when a template may no longer be used, and for each guest that keeps its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
use once_cell::race::OnceBox;
use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::{Template, snapshot};
use sandgate_core::os::lock;

use super::call::encoded_call;
use super::{Function, Lease, Runtime};
use crate::backends::{ActiveBackend, RunningGuest};
use crate::pool::{SlotChoice, Watch};
use crate::values::Receiver;

struct SnapshotCall {
    /// Never 0, and no other has it.
    number: u64,
    function: Function,
    /// Encoded by serde-fast, whatever the sandbox's codec.
    request: Vec<u8>,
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
    /// Has one slot, in which those calls run with no timeout.
    workshop: OnceBox<Runtime>,
}

impl Snapshots {
    /// A forked child's guests start from the snapshot of its `parent` too.
    pub fn new(parent: Option<&Self>) -> Self {
        let call = parent.and_then(|parent| parent.call.load_full()).into();
        Self { call, state: Mutex::default(), workshop: OnceBox::new() }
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
        let SharedTemplate { template, backend, number } = match state.take() {
            None => return Ok(None),
            Some(KeptState::Guest(guest)) => return Ok(Some(*guest)),
            Some(KeptState::Template(shared)) => {
                *state = Some(KeptState::Template(shared.clone()));
                shared
            }
        };
        drop(state);
        Ok(template.spawn()?.map(|new| {
            let mut guest = RunningGuest::new(backend, new, &runtime.sandbox.settings);
            guest.snapshot = number;
            guest
        }))
    }
}

impl SnapshotCall {
    /// Runs it in a guest that starts from scratch, and leaves the `workshop` empty.
    fn run<R>(
        &self,
        workshop: &mut Lease,
        outer: Option<&Watch>,
        read: fn(&mut Receiver<'_>) -> Outcome<R>,
    ) -> Outcome<(R, KeptState)> {
        let done = (workshop.owner().start_guest(|backend| backend.spawn_for_snapshot()))
            .and_then(|guest| workshop.install(guest))
            .and_then(|()| encoded_call(workshop, outer, &self.function, &self.request, read))
            .and_then(|result| Ok((result, self.keep_state(workshop, outer)?)));
        workshop.end_guest();
        done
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
    /// Also the right to change the snapshot. Unlike a mutex, a pool's queue sees deadlocks.
    fn enter_workshop(&'static self, outer: Option<&Watch>) -> Outcome<Lease> {
        let workshop = self.source.snapshots.workshop.get_or_init(|| self.on_the_side(1, None));
        Lease::acquire(workshop, SlotChoice::Slot(0), outer)
    }

    /// Runs a request in a guest of its own, and has all later guests start from what it leaves.
    pub fn take_snapshot<R>(
        &'static self,
        function: Function,
        request: Vec<u8>,
        read: fn(&mut Receiver<'_>) -> Outcome<R>,
    ) -> Outcome<R> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let (snapshots, mut workshop) = (&self.source.snapshots, self.enter_workshop(None)?);
        let call = SnapshotCall { number: NUMBERS.fetch_add(1, Relaxed), function, request };
        let (result, state) = call.run(&mut workshop, None, read)?;
        snapshots.replace_state(Some(state));
        snapshots.call.store(Some(Arc::new(call)));
        drop(workshop);
        self.reset();
        Ok(result)
    }

    /// A guest that starts from the snapshot, if there is one. It has run no `setup`.
    pub(super) fn fresh_guest(&'static self, outer: Option<&Watch>) -> Outcome<RunningGuest> {
        let snapshots = &self.source.snapshots;
        if snapshots.number() == 0 {
            return self.start_guest(|backend| backend.spawn());
        }
        if let Some(guest) = snapshots.spawn(self)? {
            return Ok(guest);
        }
        let mut workshop = self.enter_workshop(outer)?;
        // Another thread may have made it meanwhile.
        if let Some(guest) = snapshots.spawn(self)? {
            return Ok(guest);
        }
        snapshots.release();
        let call = snapshots.call.load_full().expect("a snapshot is only ever replaced");
        let ((), state) = call.run(&mut workshop, outer, |_| Ok(())).map_err(|mut cause| {
            let (name, text) = (&call.function.name, &cause.text);
            cause.text =
                format!("before the call, making the snapshot again in {name}: {text}").into();
            cause
        })?;
        if let KeptState::Guest(guest) = state {
            return Ok(*guest);
        }
        snapshots.replace_state(Some(state));
        snapshots.spawn(self)?.ok_or_else(|| {
            Cause::new(FaultKind::Unavailable, "the snapshot was lost as soon as it was made")
        })
    }
}
