//! Moves a worker's main thread among the CPUs that it was given.

use std::sync::Arc;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::worker_process::WorkerProcess;
use crate::protocol::PinState;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Place {
    Anywhere,
    On(usize),
    AwayFrom(usize),
}

pub struct Affinity {
    /// `None` if it may not be moved.
    process: Option<Arc<WorkerProcess>>,
    /// What was last asked for, and whether the worker is there.
    place: (Place, bool),
    pin: Option<Box<Pin>>,
}

struct Pin {
    /// What the worker had before.
    given: CpuSet,
    now: CpuSet,
}

impl Affinity {
    pub fn new(process: Option<Arc<WorkerProcess>>) -> Self {
        Self { process, place: (Place::Anywhere, true), pin: None }
    }

    pub fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }

    /// Returns whether the worker is there. If it cannot be, it is anywhere.
    #[inline]
    pub fn put(&mut self, place: Place, state: &PinState) -> bool {
        if self.place.0 != place {
            let moved = self.move_to(place);
            if moved.is_none() {
                self.pin = None;
            }
            self.place = (place, moved == Some(true));
            state.announce(self.is_pinned());
        }
        self.place.1
    }

    /// Moves a worker that is pinned, and will have no further turn.
    pub fn bring_along(&mut self, cpu: usize) {
        if self.is_pinned() && self.place.0 != Place::On(cpu) {
            self.move_to(Place::On(cpu));
        }
    }

    #[cold]
    fn move_to(&mut self, place: Place) -> Option<bool> {
        let id = self.process.as_ref()?.live_id()?;
        let found = sched_getaffinity(id).ok()?;
        // Whoever else has changed it, such as `taskset`, has the last word.
        let given = self.pin.take().filter(|pin| pin.now == found).map_or(found, |pin| pin.given);
        let wanted = place.among(given);
        let now = wanted.unwrap_or(given);
        if now != found {
            sched_setaffinity(id, &now).ok()?;
        }
        self.pin = (now != given).then(|| Box::new(Pin { given, now }));
        Some(wanted.is_some())
    }
}

impl Place {
    /// Those of `cpus` that it stands for, if any.
    fn among(self, mut cpus: CpuSet) -> Option<CpuSet> {
        match self {
            Self::Anywhere => {}
            Self::On(cpu) => {
                cpus.is_set(cpu).ok().filter(|is_set| *is_set)?;
                cpus = CpuSet::new();
                cpus.set(cpu).ok()?;
            }
            Self::AwayFrom(cpu) => cpus.unset(cpu).ok()?,
        }
        (cpus != CpuSet::new()).then_some(cpus)
    }
}
