//! One guest: its start, its turns, its fault and its rewind.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sandgate_core::fault::{Cause, FaultKind, Outcome, Termination};
use sandgate_core::host::{
    Control, GuestFiles, Instance, LogInbox, SharedMemory, Template, diagnose,
};
use sandgate_core::os::mapping::{self, Mapping, READ_WRITE};
use sandgate_core::os::{Errno, image, lock};
use sandgate_core::policy::MAX_DESCRIPTORS;
use sandgate_core::policy::process::InheritedState;
use sandgate_core::protocol::mailbox::{self, FIRST_VIEW};
use sandgate_core::protocol::{Mailbox, ToHost};

use super::abi::{BootInfo, UnwindRegisters};
use super::coverage::GuestCounters;
use super::domain::signals::InheritedSignals;
use super::domain::{DescriptorTable, Domain, FreshDescriptors, TerminationRecord, ThreadOutcome};
use super::gate::{self, GateExit, GuestContext};
use super::guest::{HAS_SNAPSHOT, resume_as_child, sandgate_unwind};
use super::memory::snapshot::Snapshot;
use super::memory::{AddressSpace, GIB};
use super::monitor;
use super::passing::Passing;
use super::sandbox::MpkSandbox;
use super::sys::failed;
use super::thread::{self, ThreadBlock};
use super::{leftovers, loader};
use crate::elf::PAGE;

/// The most that a guest may add to the commit charge under strict overcommit.
const LARGEST_COMMITTED_MAILBOX: usize = 65 << 20;

pub struct MpkInstance {
    domain: Arc<Domain>,
    main: GuestContext,
    /// The first address of the guest's copy of the program.
    program: usize,
    /// `None` if a constructor left a thread running or made shared memory.
    fresh: Option<FreshState>,
    /// How many files it had mapped when it was last fresh.
    file_mappings: u64,
    passing: Passing,
    /// Present in an instrumented build.
    counters: Option<Arc<GuestCounters>>,
}

/// What a rewind goes back to: the guest as it had started, or as a snapshot's function left it.
struct FreshState {
    memory: Snapshot,
    main: GuestContext,
    descriptors: FreshDescriptors,
    signals: InheritedSignals,
    process: InheritedState,
}

impl MpkInstance {
    pub fn boot(sandbox: &Arc<MpkSandbox>) -> Outcome<(Mailbox, Self)> {
        thread::prepared(&sandbox.machine)?;
        let mut space = AddressSpace::new(sandbox)?;
        let max_message = sandbox.config.guest.max_message;
        let size = mailbox::size_for(max_message);
        if size > LARGEST_COMMITTED_MAILBOX && mapping::is_overcommit_strict() {
            let text = "under strict overcommit the kernel would charge each guest's whole mailbox to the host; lower max_message to 16 MiB";
            return Err(Cause::new(FaultKind::Unavailable, text));
        }
        // Each side has its own view, so the host can write a call without opening the guest's key.
        let view = Mapping::start_of_shared_anonymous(size, FIRST_VIEW, (mailbox::hot_size(), GIB))
            .and_then(Mapping::keep_from_children)
            // A dump would allocate and write all its gigabytes.
            .and_then(Mapping::keep_from_dumps);
        let view = view.map_err(|error| Cause::unavailable("map the mailbox", error))?;
        let at = space.map_mailbox(&view, size).map_err(failed("map the guest's mailbox"))?;
        let mailbox = Mailbox::new(view, size, max_message);
        mailbox.set_guest_config(&sandbox.config.guest);

        let (leave, host_rights) =
            (gate::sandgate_leave as *const () as usize, sandbox.machine.host_rights() as usize);
        let start = loader::load(
            &mut space,
            sandbox,
            BootInfo { mailbox: at, mailbox_size: size, max_message, leave, host_rights },
        )?;
        let domain = Domain::new(sandbox, space);
        // Until the guest sets its FS, any address in its arena marks the thread as a guest's.
        let main = GuestContext::new(start.sp, start.entry, start.sp, domain.rights);
        let passing = Passing::new(&domain);
        let (program, fresh, counters) = (start.program, None, None);
        let mut guest = Self { domain, main, program, fresh, file_mappings: 0, passing, counters };
        guest.run(&mailbox).map_err(|cause| Cause::unavailable("start the guest", cause))?;
        if mailbox.message_from_guest().ok() != Some(ToHost::Ready) {
            return Err(Cause::unavailable("start the guest", "it did not report ready"));
        }
        guest.counters = GuestCounters::of(&guest.domain, program);
        guest.finish_loading()?;
        Ok((mailbox, guest))
    }

    fn finish_loading(&mut self) -> Outcome<()> {
        let alone = lock(&self.domain.threads).is_empty();
        let mut space = lock(&self.domain.space);
        space.loading = false;
        self.file_mappings = space.file_mappings;
        self.domain.loading.store(false, SeqCst);
        if alone && !space.has_shared_memory {
            // Every guest from the snapshot must start alike.
            let process = InheritedState::default();
            self.domain.process.inherit(self.domain.process_id.get(), &process);
            lock(&self.domain.descriptors).limit = MAX_DESCRIPTORS;
            self.domain.end_courier();
            let signals = self.domain.signals.for_child();
            self.domain.signals.inherit(&signals);
            let flag = self.in_guest(HAS_SNAPSHOT.as_ptr() as usize);
            self.domain.memory.write(flag, &[1]).map_err(failed("take the guest's snapshot"))?;
            self.domain.process_id.await_fork();
            let memory =
                space.save_start(self.main.sp).map_err(failed("take the guest's snapshot"))?;
            let descriptors = FreshDescriptors::shared(&lock(&self.domain.descriptors));
            self.domain.files.keep_as_fresh();
            self.fresh =
                Some(FreshState { memory, main: self.main, descriptors, signals, process });
        }
        Ok(())
    }

    /// Call it before the guest's memory is saved or thrown away.
    fn end_threads_and_collect_counts(&self) {
        self.domain.end_threads();
        self.counters.as_ref().inspect(|counters| counters.collect());
    }

    /// Saves a guest between two calls, whose other threads have ended. It must be rewound next.
    fn save_state(&self) -> Result<FreshState, Errno> {
        let (domain, mut main) = (&self.domain, self.main);
        main.sp = main.sp.wrapping_sub(size_of::<usize>());
        domain.memory.write_value(main.sp, &main.resume_at)?;
        main.resume_at = self.in_guest(resume_as_child as *const () as usize);

        let descriptors = FreshDescriptors::reopened(&lock(&domain.descriptors))?;
        let memory = lock(&domain.space).save_state(main.sp)?;
        domain.files.keep_as_fresh();
        domain.process_id.become_parent();
        let process = domain.process.for_child(domain.process_id.get());
        Ok(FreshState { memory, main, descriptors, signals: domain.signals.for_child(), process })
    }

    fn restore(&mut self, mailbox: &Mailbox) -> Result<(), Errno> {
        self.end_threads_and_collect_counts();
        let domain = &self.domain;
        let fresh = self.fresh.as_mut().ok_or(libc::ENOTRECOVERABLE)?;
        if fresh.memory.needs_prepared_thread() && thread::existing().is_none() {
            thread::prepared(&domain.sandbox.machine).map_err(|_| libc::ENOMEM)?;
        }
        let mut space = lock(&domain.space);
        space.passed = Default::default();
        space.restore(&mut fresh.memory)?;
        let opened = space.rewind_mailbox()?;
        self.file_mappings = space.file_mappings;
        drop(space);
        mailbox.scrub(opened).map_err(|_| libc::ENOMEM)?;
        fresh.descriptors.restore(&mut lock(&domain.descriptors))?;
        domain.signals.inherit(&fresh.signals);
        domain.files.rewind();
        domain.handover.reset();
        self.main = fresh.main;
        domain.process_id.await_fork();
        domain.process.inherit(domain.process_id.get(), &fresh.process);
        domain.memory_files.release_unused();
        *lock(&domain.termination) = None;
        domain.stderr.clear();
        domain.stop.store(false, SeqCst);
        Ok(())
    }

    /// The guest's copy of what the host's program has at `address`.
    fn in_guest(&self, address: usize) -> usize {
        self.program + (address - image::base())
    }

    #[cold]
    fn run_on_new_thread(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        thread::prepared(&self.domain.sandbox.machine)?;
        self.run(mailbox)
    }

    /// Deals with a guest that has come back with something other than a message.
    #[inline(never)]
    fn run_monitor(
        &mut self,
        block: &ThreadBlock,
        exit: GateExit,
        mailbox: &Mailbox,
    ) -> Outcome<()> {
        let outcome = monitor::serve_syscalls(&self.domain, block, &mut self.main, exit, true);
        self.finish_turn(outcome, mailbox)
    }

    /// Runs a guest to which signals may come at any time, or may have come since its last turn.
    #[inline(never)]
    fn run_with_signals(&mut self, block: &ThreadBlock, mailbox: &Mailbox) -> Outcome<()> {
        let outcome = monitor::run_main_thread(&self.domain, block, &mut self.main);
        self.finish_turn(outcome, mailbox)
    }

    #[inline]
    fn finish_turn(&mut self, outcome: ThreadOutcome, mailbox: &Mailbox) -> Outcome<()> {
        self.domain.depart();
        match outcome {
            ThreadOutcome::Message => Ok(()),
            outcome => self.go_on_after(outcome, mailbox),
        }
    }

    /// Gives the turn to a guest whose main thread is with a stand-in.
    #[cold]
    fn run_with_stand_in(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        self.await_stand_in().map_or(Ok(()), |outcome| self.go_on_after(outcome, mailbox))
    }

    /// Returns `None` for a message. If the main thread comes back first, it goes on here.
    fn await_stand_in(&mut self) -> Option<ThreadOutcome> {
        let (outcome, main) = self.domain.handover.pass_turn()?;
        self.domain.handover.has_stand_in.store(false, SeqCst);
        self.main = main;
        let ThreadOutcome::Moves(result) = outcome else { return Some(outcome) };
        let block = thread::existing().expect("the thread has been prepared for this turn");
        let outcome = monitor::resume_main_thread(&self.domain, block, &mut self.main, result);
        self.domain.depart();
        Some(outcome)
    }

    /// Takes the turn to its end, after the main thread has left this one with `outcome`.
    #[cold]
    fn go_on_after(&mut self, mut outcome: ThreadOutcome, mailbox: &Mailbox) -> Outcome<()> {
        let record = loop {
            match outcome {
                ThreadOutcome::Message => return Ok(()),
                ThreadOutcome::Exited => {
                    break TerminationRecord::without_thread(Termination::Exit(0));
                }
                ThreadOutcome::Terminated(record) => break record,
                ThreadOutcome::Moves(result) => {
                    match monitor::start_stand_in(&self.domain, self.main, result) {
                        Ok(()) => outcome = self.await_stand_in().unwrap_or(ThreadOutcome::Message),
                        Err(_) if self.domain.is_stopped() => {
                            break TerminationRecord::without_thread(Termination::Stopped);
                        }
                        Err(errno) => return Err(failed("start a thread for the guest")(errno)),
                    }
                }
            }
        };
        Err(self.stop_and_diagnose(record, mailbox))
    }

    #[cold]
    fn stop_and_diagnose(&mut self, record: TerminationRecord, mailbox: &Mailbox) -> Box<Cause> {
        let record = self.domain.terminate(record).unwrap_or(record);
        self.domain.end_threads();
        let wants_backtrace = self.domain.sandbox.config.guest.backtraces
            && mailbox.crash_log().frames().next().is_none();
        if let (true, Some((context, registers))) = (wants_backtrace, record.thread) {
            self.take_backtrace(context, registers);
        }
        let space = lock(&self.domain.space);
        let locate = |address| space.locate(address);
        let cause = diagnose(record.termination, mailbox.crash_log(), &self.domain.stderr, locate);
        Box::new(Cause { refusals: self.domain.refusals.take_lines(), ..*cause })
    }

    /// Lets the guest's own unwinder walk the stack of the thread that ended. It writes into the
    /// crash log, and stops at its first fault, or at a system call.
    fn take_backtrace(&self, context: GuestContext, registers: UnwindRegisters) -> Option<()> {
        const STACK: usize = 64 << 10;
        let block = thread::existing()?;
        let mut space = lock(&self.domain.space);
        let stack = space.find_free(STACK, PAGE).ok()?;
        space.map(&stack, READ_WRITE, None).ok()?;
        drop(space);
        let sp = stack.end - size_of::<UnwindRegisters>();
        self.domain.memory.write_value(sp, &registers).ok()?;
        let unwind = self.in_guest(sandgate_unwind as *const () as usize);
        self.domain.stop.store(false, SeqCst);
        self.domain.calling_thread.store(block.thread_id, SeqCst);
        let mut context = GuestContext::new(sp, unwind, context.fs, context.rights);
        // The unwinder's first use ends a `pthread_once`, which wakes nobody here.
        for _ in 0..4 {
            let exit = self.domain.enter(block, &mut context);
            if !matches!(exit, GateExit::Syscall(call, _) if call.number == libc::SYS_futex) {
                break;
            }
        }
        // The walk's own crash must not explain a later fault.
        block.interruption.set(None);
        self.domain.calling_thread.store(0, SeqCst);
        Some(())
    }
}

impl Instance for MpkInstance {
    #[inline(always)]
    fn run(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        let Some(block) = thread::existing() else { return self.run_on_new_thread(mailbox) };
        let domain = &*self.domain;
        domain.stderr.forget_earlier_calls(mailbox);
        domain.refusals.forget_earlier_calls(mailbox);
        if domain.handover.has_stand_in.load(Relaxed) {
            return self.run_with_stand_in(mailbox);
        }
        domain.calling_thread.store(block.thread_id, Relaxed);
        if domain.signals.has_courier() {
            return self.run_with_signals(block, mailbox);
        }
        // SAFETY: `boot` made the context with the guest's rights, and the monitor keeps its FS in the arena.
        match unsafe { gate::enter(block, &mut self.main, 0, &domain.stop) } {
            GateExit::Message => {
                domain.calling_thread.store(0, Relaxed);
                Ok(())
            }
            exit => self.run_monitor(block, exit, mailbox),
        }
    }

    fn run_while(&mut self, mailbox: &Mailbox, answer: &mut dyn FnMut() -> bool) -> Outcome<()> {
        loop {
            self.run(mailbox)?;
            if !answer() {
                return Ok(());
            }
        }
    }

    fn rewind(&mut self, mailbox: &Mailbox) -> bool {
        self.restore(mailbox).is_ok()
    }

    fn keep_state(&mut self, mailbox: &Mailbox) -> Outcome<Option<Box<dyn Template>>> {
        leftovers::refuse_threads(&self.domain)?;
        // Another thread may have faulted since the reply.
        if self.domain.is_stopped() {
            let stopped = TerminationRecord::without_thread(Termination::Stopped);
            return Err(self.stop_and_diagnose(stopped, mailbox));
        }
        self.end_threads_and_collect_counts();
        leftovers::refuse_shared_state(&self.domain)?;
        self.fresh = None;
        self.fresh = Some(self.save_state().map_err(failed("keep the snapshot"))?);
        self.restore(mailbox).map_err(failed("start a guest from the snapshot"))?;
        Ok(None)
    }

    fn retire(&mut self, _: &Mailbox) -> bool {
        self.domain.end_threads();
        // A mapping keeps its file's locks in force.
        if lock(&self.domain.space).file_mappings != self.file_mappings {
            return false;
        }
        // Its locks and connections end now. Only its memory waits for the rewind.
        *lock(&self.domain.descriptors) = DescriptorTable::new(false);
        true
    }

    unsafe fn copy_out(&mut self, from: usize, to: *mut u8, len: usize) -> bool {
        // SAFETY: the caller vouches for `to`.
        thread::existing()
            .is_some_and(|block| unsafe { self.domain.memory.read_raw(block, from, to, len) })
    }

    fn map(&mut self, _: &Mailbox, memory: &SharedMemory, writable: bool) -> Outcome<usize> {
        let mut space = lock(&self.domain.space);
        let range = space
            .find_free_for_buffer(memory.view().size())
            .map_err(failed("find room for the shared buffer"))?;
        space.pin(&range, memory.view(), writable).map_err(failed("map the shared buffer"))?;
        Ok(range.start)
    }

    fn unmap(&mut self, _: &Mailbox, address: usize, size: usize) -> Outcome<()> {
        lock(&self.domain.space)
            .unpin(&(address..address + size))
            .map_err(failed("unmap a shared buffer"))
    }

    fn files(&mut self) -> &mut dyn GuestFiles {
        &mut self.passing
    }

    fn control(&self) -> Arc<dyn Control> {
        Arc::clone(&self.domain) as Arc<dyn Control>
    }

    fn log_inbox(&self) -> Option<Arc<LogInbox>> {
        self.domain.logs.clone()
    }
}

impl Drop for MpkInstance {
    fn drop(&mut self) {
        self.end_threads_and_collect_counts();
    }
}
