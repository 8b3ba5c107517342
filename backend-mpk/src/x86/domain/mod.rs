//! What all threads of one guest share, and the means to stop them.

mod open_file;
mod record_locks;
pub mod signals;
mod descriptors;
mod fresh_descriptors;
mod files;
mod process;
mod process_id;
mod handover;

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandgate_core::fault::{Cause, Outcome, Termination};
use sandgate_core::host::{Control, GuestRefusals, LogInbox};
use sandgate_core::os::lock;
use sandgate_core::os::memory_files::MemoryFiles;
use sandgate_core::os::threads::{self, Thread};
use sandgate_core::policy::Switches;
use sandgate_core::policy::files::FileState;
use sandgate_core::protocol::StderrTail;

pub use self::descriptors::{DescriptorTable, Entry, Target};
use self::files::Files;
pub use self::fresh_descriptors::FreshDescriptors;
use self::handover::Handover;
pub use self::open_file::OpenFile;
pub use self::process::Counted;
use self::process::Process;
use self::process::time_of_thread;
use self::process_id::ProcessId;
use self::signals::GuestSignals;
use super::abi::UnwindRegisters;
use super::gate::{self, GateExit, GuestContext, GuestMemory};
use super::keys;
use super::memory::AddressSpace;
use super::memory::usage::MemoryMeter;
use super::sandbox::MpkSandbox;
use super::signals::kick;
use super::thread::ThreadBlock;

/// How long a kick is given before it is repeated.
pub const KICK_INTERVAL: Duration = Duration::from_micros(200);

/// How a thread of the guest ended it.
#[derive(Clone, Copy)]
pub struct TerminationRecord {
    pub termination: Termination,
    /// The thread as it was then, for a backtrace.
    pub thread: Option<(GuestContext, UnwindRegisters)>,
}

impl TerminationRecord {
    /// One that leaves no stack to unwind.
    pub fn without_thread(termination: Termination) -> Self {
        Self { termination, thread: None }
    }
}

/// Why a guest's thread no longer runs.
pub enum ThreadOutcome {
    /// It has posted a message.
    Message,
    /// The main thread is to change host threads, and then to get this result of its system call.
    Moves(usize),
    /// Just this thread has ended, in good order.
    Exited,
    /// It has ended the guest.
    Terminated(TerminationRecord),
}

/// One guest's protection domain: its rights, memory, descriptors and threads.
pub struct Domain {
    pub stop: AtomicBool,
    /// The host thread that is running the guest's main thread, or 0.
    pub calling_thread: AtomicI32,
    pub rights: u32,
    pub memory: GuestMemory,
    /// The pages of the stubs that rewritten system calls return to.
    pub stubs: Range<usize>,
    pub process_id: ProcessId,
    pub process: Process,
    pub loading: AtomicBool,
    pub space: Mutex<AddressSpace>,
    /// Kept apart from `space`, whose lock a measurement must not wait for.
    meter: Option<Arc<MemoryMeter>>,
    pub memory_files: MemoryFiles,
    pub descriptors: Mutex<DescriptorTable>,
    pub files: Files,
    /// Whether it may have a socket, whose timeouts the monitor must then keep.
    pub has_sockets: AtomicBool,
    /// Whether it may have one from the host, on which descriptors could arrive.
    pub has_passed_sockets: AtomicBool,
    /// The host threads that run the guest's other threads, with their ids.
    pub threads: Mutex<Vec<(i32, Thread)>>,
    /// The first termination since the last rewind.
    pub termination: Mutex<Option<TerminationRecord>>,
    pub signals: GuestSignals,
    pub handover: Handover,
    pub stderr: StderrTail,
    /// Takes the place of the host's stderr, if the sandbox forwards logs.
    pub logs: Option<Arc<LogInbox>>,
    pub refusals: GuestRefusals,
    pub sandbox: Arc<MpkSandbox>,
}

impl Domain {
    pub fn new(sandbox: &Arc<MpkSandbox>, space: AddressSpace) -> Arc<Self> {
        Arc::new(Self {
            stop: AtomicBool::new(false),
            calling_thread: AtomicI32::new(0),
            rights: keys::guest_rights(
                Some(sandbox.key.number()),
                sandbox.machine.signal_key,
                sandbox.host_readable,
            ),
            memory: space.memory(),
            stubs: space.stubs.pages(),
            process_id: ProcessId::new(),
            process: Process::new(space.stack_size()),
            loading: AtomicBool::new(true),
            meter: space.meter.clone(),
            memory_files: MemoryFiles::default(),
            space: Mutex::new(space),
            descriptors: DescriptorTable::new(sandbox.config.policy.allows(Switches::NETWORK))
                .into(),
            files: Files::default(),
            has_sockets: sandbox.config.policy.allows(Switches::NETWORK).into(),
            has_passed_sockets: AtomicBool::new(false),
            threads: Mutex::default(),
            termination: Mutex::default(),
            signals: GuestSignals::new(sandbox.config.policy.allows(Switches::FAULT_HANDLERS)),
            handover: Handover::default(),
            stderr: StderrTail::default(),
            logs: LogInbox::new(&sandbox.config),
            refusals: GuestRefusals::new(&sandbox.config.refusals),
            sandbox: Arc::clone(sandbox),
        })
    }

    /// Runs a thread of this guest until it comes back, after a check that hot paths cannot afford.
    #[allow(unsafe_code)] // enters the guest
    pub fn enter(&self, block: &ThreadBlock, context: &mut GuestContext) -> GateExit {
        assert!(context.rights == self.rights && self.memory.holds(context.fs, 0));
        // SAFETY: the rights are this guest's, and FS lies in the arena that `self` keeps.
        unsafe { gate::enter(block, context, 0, &self.stop) }
    }

    /// Sets the stop flag. Keeps `record` if it is the first, and returns the earlier one if not.
    pub fn terminate(&self, record: TerminationRecord) -> Option<TerminationRecord> {
        let mut first = lock(&self.termination);
        let earlier = *first;
        first.get_or_insert(record);
        self.stop.store(true, SeqCst);
        earlier
    }

    /// Kicks every thread that may be running the guest, but `except`. Returns whether there was one.
    pub fn kick(&self, except: i32) -> bool {
        let threads = lock(&self.threads);
        let running = threads.iter().filter(|(_, thread)| !thread.is_finished()).map(|(id, _)| *id);
        running
            .chain([self.calling_thread.load(SeqCst)])
            .filter(|id| *id != 0 && *id != except)
            .map(kick)
            .count()
            != 0
    }

    /// Ends the guest's other threads and its timers, and waits for them. The caller's thread must not be
    /// running its main thread.
    pub fn end_threads(&self) {
        if lock(&self.threads).is_empty() {
            return self.end_courier();
        }
        self.stop.store(true, SeqCst);
        while self.kick(0) {
            threads::sleep(KICK_INTERVAL);
        }
        for (_, thread) in std::mem::take(&mut *lock(&self.threads)) {
            thread.join();
        }
        self.end_courier();
    }

    pub fn file_state(self: &Arc<Self>) -> Arc<FileState> {
        self.files.get_or_init(|| {
            let (sandbox, domain) = (&self.sandbox, Arc::downgrade(self));
            FileState::new(&sandbox.config.policy, Arc::clone(&sandbox.directory), move || {
                let Some(domain) = domain.upgrade() else { return };
                domain.terminate(TerminationRecord::without_thread(Termination::TempDirOverrun));
                domain.kick(0);
            })
        })
    }

    pub fn processor_time(&self, counted: Counted) -> Duration {
        let main = || self.process.time_of_main_thread(self.calling_thread.load(Relaxed));
        match counted {
            Counted::Thread(id) if id == self.process_id.get() => main(),
            Counted::Thread(id) => time_of_thread(id).unwrap_or_default(),
            Counted::Guest => main() + self.process.time_of_other_threads(),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

impl Control for Domain {
    fn stop(&self) {
        self.stop.store(true, SeqCst);
        self.kick(0);
    }

    fn resident_bytes(&self) -> Outcome<usize> {
        let failed = |error: io::Error| Cause::unavailable("measure the guest's memory", error);
        let meter =
            self.meter.as_ref().ok_or_else(|| failed(io::Error::other("it has no limit")))?;
        let in_files = self.memory_files.bytes().map_err(failed)?;
        Ok(meter.measure(in_files).map_err(failed)? + in_files)
    }

    /// A thread that has ended stays in the list until another starts.
    fn may_have_run(&self) -> bool {
        self.threads.try_lock().map_or(true, |threads| !threads.is_empty())
    }

    fn can_work_while_idle(&self) -> bool {
        self.may_have_run()
    }
}
