//! What the host keeps for one running guest.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::guest_files::Fetched;
use sandgate_core::host::{Instance, NewGuest, SharedMemory, with_forwarded_logs};
use sandgate_core::os::fork;
use sandgate_core::protocol::{CallFlags, Mailbox};
use serde_fast::Run;

use super::ActiveBackend;
use super::loans::Loans;
use crate::settings::Settings;
use crate::values::{Home, OwnedToken};

pub struct RunningGuest {
    pub instance: Box<dyn Instance>,
    pub mailbox: Mailbox,
    /// The flags of a call from the host.
    pub flags: CallFlags,
    /// Copies of settings, which a call finds quicker here.
    pub has_limits: bool,
    pub is_transient: bool,
    max_calls: u64,
    /// How many it has served.
    pub calls: u64,
    /// What the handles to its objects share.
    pub home: Weak<Home>,
    /// What [`Instance::nanoseconds_run`] last said.
    pub nanoseconds_run: Option<u64>,
    pub parts: ReplyParts,
    /// The handles that this guest holds to objects of other sandboxes, by the numbers it knows.
    pub imports: HashMap<usize, OwnedToken>,
    pub next_import: usize,
    pub loans: Loans,
    /// The number of the last `setup` that it has run.
    pub last_setup: u64,
    /// The number of the snapshot that it starts from, or 0.
    pub snapshot: u64,
    /// Whether it has been rewound, and has run nothing since.
    pub is_rewound: bool,
    buffers: Vec<MappedBuffer>,
    /// The process that it belongs to.
    pub generation: u64,
    pub backend: Arc<ActiveBackend>,
}

/// The parts of a reply that have arrived ahead of it.
#[derive(Default)]
pub struct ReplyParts {
    pub runs: VecDeque<Run>,
    pub run_bytes: usize,
    pub handles: VecDeque<OwnedToken>,
    pub descriptors: VecDeque<Fetched>,
}

impl ReplyParts {
    /// Ends a reply. Dropping a stray handle would need a maintenance call, in which a guest could
    /// leave the next.
    #[inline]
    pub fn finish(&mut self) -> Outcome<()> {
        /// The room that is kept after a reply of very many rows.
        const KEPT_RUNS: usize = 4096;
        self.run_bytes = 0;
        if self.runs.capacity() > KEPT_RUNS {
            self.runs.shrink_to(KEPT_RUNS);
        }
        if self.handles.is_empty() && self.descriptors.is_empty() {
            Ok(())
        } else {
            Err(Cause::bad_reply("a handle or descriptor that the reply does not hold"))
        }
    }
}

struct MappedBuffer {
    memory: Weak<SharedMemory>,
    writable: bool,
    address: usize,
    size: usize,
}

impl RunningGuest {
    pub fn new(
        backend: Arc<ActiveBackend>,
        (mailbox, instance): NewGuest,
        settings: &Settings,
    ) -> Self {
        let (parts, imports, next_import, last_setup, buffers) = Default::default();
        mailbox.limit_depth(settings.max_depth);
        let mut guest = Self {
            nanoseconds_run: instance.nanoseconds_run(),
            instance: with_forwarded_logs(instance),
            mailbox,
            flags: backend.flags,
            has_limits: true,
            is_transient: false,
            max_calls: 0,
            calls: 0,
            home: Weak::new(),
            parts,
            imports,
            next_import,
            loans: Loans::default(),
            last_setup,
            snapshot: 0,
            is_rewound: false,
            buffers,
            generation: fork::generation(),
            backend,
        };
        guest.follow(settings);
        guest
    }

    /// Takes on the settings of the sandbox or session that it is to serve.
    pub fn follow(&mut self, settings: &Settings) {
        (self.has_limits, self.is_transient) = (settings.has_limits(), settings.transient);
        self.max_calls =
            if settings.transient { 1 } else { settings.max_calls.unwrap_or(u64::MAX) };
    }

    #[inline(always)]
    pub fn has_served_enough(&self) -> bool {
        self.calls >= self.max_calls
    }

    pub fn has_live_handles(&self) -> bool {
        self.home.strong_count() != 0
    }

    /// Gives the guest the turn. Returns the length of its reply, if it came back with that.
    #[inline(always)]
    pub fn resume(&mut self) -> Outcome<Option<usize>> {
        self.instance.run(&self.mailbox)?;
        Ok(self.mailbox.header().reply())
    }

    /// Returns false if the guest has to be replaced instead.
    pub fn rewind(&mut self) -> bool {
        (self.parts, self.imports, self.last_setup, self.calls, self.home) = Default::default();
        self.loans = Loans::default();
        self.is_rewound = true;
        // A fresh guest must not find the buffers of earlier calls.
        self.instance.rewind(&self.mailbox)
            && self.buffers.drain(..).all(|mapped| {
                self.instance.unmap(&self.mailbox, mapped.address, mapped.size).is_ok()
            })
    }

    /// Whether another thread may end it later, now that it is done with.
    pub fn retire(&mut self) -> bool {
        self.parts.descriptors.clear();
        self.buffers.is_empty() && self.instance.retire(&self.mailbox)
    }

    /// The guest's address of a shared buffer, if that has been mapped.
    #[inline]
    pub fn address_of(&self, memory: &Arc<SharedMemory>, writable: bool) -> Option<usize> {
        let is_it = |mapped: &&MappedBuffer| {
            mapped.memory.as_ptr() == Arc::as_ptr(memory) && mapped.writable == writable
        };
        self.buffers.iter().find(is_it).map(|mapped| mapped.address)
    }

    pub fn map(&mut self, memory: &Arc<SharedMemory>, writable: bool) -> Outcome<usize> {
        let address = self.instance.map(&self.mailbox, memory, writable)?;
        self.buffers.push(MappedBuffer {
            memory: Arc::downgrade(memory),
            writable,
            address,
            size: memory.view().size(),
        });
        Ok(address)
    }

    /// Whether the guest has `memory` mapped at `address`.
    pub fn has_mapped(&self, memory: &Arc<SharedMemory>, address: usize) -> bool {
        self.buffers.iter().any(|mapped| {
            mapped.memory.as_ptr() == Arc::as_ptr(memory) && mapped.address == address
        })
    }

    pub fn has_dropped_buffers(&self) -> bool {
        self.buffers.iter().any(|mapped| mapped.memory.strong_count() == 0)
    }

    pub fn unmap_dropped_buffers(&mut self) -> Outcome<()> {
        let mut dropped = self.buffers.extract_if(.., |mapped| mapped.memory.strong_count() == 0);
        dropped
            .try_for_each(|mapped| self.instance.unmap(&self.mailbox, mapped.address, mapped.size))
    }
}
