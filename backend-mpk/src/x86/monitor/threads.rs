//! Serves the calls that concern a thread. A guest's thread is a host thread that stays in the guest.

use std::sync::{Arc, mpsc};

use sandgate_core::fault::Termination;
use sandgate_core::os::threads::{sleep, spawn_with_stack};
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::action::ThreadCall;
use sandgate_core::policy::supervise::{Syscall, SyscallError, SyscallResult};

use super::{Monitor, serve_syscalls};
use crate::x86::domain::{Domain, KICK_INTERVAL, TerminationRecord, ThreadOutcome};
use crate::x86::gate::GuestContext;
use crate::x86::thread::{self, ThreadBlock};

/// The host's threads count against the same limits.
const MOST_THREADS: usize = 1024;
/// The monitor's own stack. The guest brings another.
const HOST_STACK: usize = 256 << 10;

impl Monitor<'_> {
    #[inline]
    pub(super) fn serve_thread_call(
        &self,
        which: ThreadCall,
        call: &Syscall,
        site: usize,
        context: &GuestContext,
    ) -> SyscallResult {
        use ThreadCall as T;
        let [first, second, ..] = call.args;
        let process_id = self.domain.process_id.get() as usize;
        match which {
            // The main thread moves between host threads, so it has the process's id, as usual.
            T::SYS_getpid => Ok(process_id),
            T::SYS_gettid | T::SYS_set_tid_address => {
                Ok(if self.is_main { process_id } else { self.block.thread_id as usize })
            }
            // The kernel would write to these areas later, with the host's rights.
            T::SYS_set_robust_list => Ok(self.set_robust_list(first, second)?),
            T::SYS_rseq | T::SYS_restart_syscall => Err(libc::ENOSYS.into()),
            T::SYS_clock_gettime | T::SYS_clock_getres => Ok(self.read_clock(call)?),
            T::SYS_getrusage => Ok(self.read_usage(call)?),
            T::SYS_times => Ok(self.read_ticks(call)?),
            T::SYS_futex => Ok(self.serve_futex(call)?),
            T::SYS_clone if first as i32 & libc::CLONE_THREAD == 0 => Err(libc::EPERM.into()),
            T::SYS_clone => self.spawn(call, site, context),
            T::SYS_nanosleep => Ok(self.sleep(libc::CLOCK_MONOTONIC, first, second)?),
            T::SYS_clock_nanosleep => Ok(self.sleep_on_clock(call)?),
        }
    }

    fn spawn(&self, call: &Syscall, site: usize, parent: &GuestContext) -> SyscallResult {
        let [flags, sp, id_for_parent, id_to_clear, fs, _] = call.args;
        if !self.domain.memory.holds(fs, 0) {
            return Err(SyscallError::Terminate(Termination::Denied(call.number)));
        }
        let wanted = |flag: i32, address: usize| (flags as i32 & flag != 0).then_some(address);
        let (id_for_parent, id_to_clear) = (
            wanted(libc::CLONE_PARENT_SETTID, id_for_parent),
            wanted(libc::CLONE_CHILD_CLEARTID, id_to_clear),
        );
        // glibc's `clone` keeps all that the child needs on the child's stack.
        let mut context = *parent;
        (context.sp, context.resume_at, context.fs) = (sp, site, fs);

        let mask = self.signals().thread(self.key()).mask();
        if self.is_only_thread() {
            lock(&self.domain.space).prepare_for_threads();
        }

        let id = spawn_listed(
            self.domain,
            move |domain, id| {
                domain.lock_signals(id).add_thread(id, mask);
                let _ =
                    id_for_parent.map(|address| domain.memory.write(address, &id.to_ne_bytes()));
            },
            move |domain, block| run_thread(domain, block, context, id_to_clear),
        )?;
        self.review_place();
        Ok(id as usize)
    }
}

/// Starts a host thread that stops with the guest. Returns its id, once it has run `prepare` on that.
pub(super) fn spawn_listed(
    domain: &Arc<Domain>,
    prepare: impl FnOnce(&Arc<Domain>, i32) + Send + 'static,
    run: impl FnOnce(&Arc<Domain>, &ThreadBlock) + Send + 'static,
) -> Result<i32, Errno> {
    // Held until the thread is listed, so that none can escape a stop.
    let mut threads = lock(&domain.threads);
    for (_, finished) in threads.extract_if(.., |(_, thread)| thread.is_finished()) {
        finished.join();
    }
    if threads.len() >= MOST_THREADS || domain.is_stopped() {
        return Err(libc::EAGAIN);
    }
    let (domain, (started, id)) = (Arc::clone(domain), mpsc::sync_channel(1));
    let thread = spawn_with_stack(c"sandgate guest", HOST_STACK, move || {
        let Ok(block) = thread::prepared(&domain.sandbox.machine) else { return };
        prepare(&domain, block.thread_id);
        let _ = started.send(block.thread_id);
        run(&domain, block);
    });
    let (thread, id) = (thread.map_err(|_| libc::EAGAIN)?, id.recv().map_err(|_| libc::EAGAIN)?);
    threads.push((id, thread));
    Ok(id)
}

/// Runs a thread that the guest has started, to its end.
fn run_thread(
    domain: &Arc<Domain>,
    block: &ThreadBlock,
    mut context: GuestContext,
    id_to_clear: Option<usize>,
) {
    domain.process.start_thread(block.thread_id);
    let outcome = loop {
        let exit = domain.enter(block, &mut context);
        match serve_syscalls(domain, block, &mut context, exit, false) {
            ThreadOutcome::Message => {}
            outcome => break outcome,
        }
        if let Err(termination) = domain.handover.post(&domain.stop) {
            break ThreadOutcome::Terminated(TerminationRecord::without_thread(termination));
        }
    };
    let monitor = Monitor::new(domain, block, false);
    monitor.signals().remove_thread(block.thread_id);
    let record = match outcome {
        ThreadOutcome::Exited => {
            domain.process.end_thread(block.thread_id);
            return id_to_clear.map_or((), |address| monitor.clear_thread_id(address));
        }
        ThreadOutcome::Message | ThreadOutcome::Moves(_) => {
            unreachable!("messages have been answered, and only the main thread moves")
        }
        ThreadOutcome::Terminated(record) if record.termination == Termination::Stopped => return,
        ThreadOutcome::Terminated(record) => record,
    };
    // Only the first goes on kicking, or two would wait for each other.
    if domain.terminate(record).is_none() {
        domain.kick(block.thread_id);
        // The pause also lets a caller that was just entering become visible.
        sleep(KICK_INTERVAL);
        while domain.kick(block.thread_id) {
            sleep(KICK_INTERVAL);
        }
    }
}
