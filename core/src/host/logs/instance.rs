//! Wraps a guest that forwards its logs, so that no other guest's turns pay for that.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::level_filters::LevelFilter;

use super::LogInbox;
use crate::fault::Outcome;
use crate::host::{Control, GuestFiles, Instance, SharedMemory, Template};
use crate::protocol::Mailbox;

/// Has `instance` emit its logs after each turn, if it has an inbox for them.
pub fn with_forwarded_logs(instance: Box<dyn Instance>) -> Box<dyn Instance> {
    match instance.log_inbox() {
        Some(inbox) => Box::new(Forwarding { instance, logs: Logs { inbox, is_in_call: false } }),
        None => instance,
    }
}

struct Forwarding {
    instance: Box<dyn Instance>,
    /// Dropped second, when the guest can log no more.
    logs: Logs,
}

struct Logs {
    inbox: Arc<LogInbox>,
    is_in_call: bool,
}

impl Logs {
    fn before_turn(&mut self, mailbox: &Mailbox) {
        if !self.is_in_call && mailbox.begins_new_work() {
            self.flush();
            self.is_in_call = true;
            self.inbox.note_caller();
            mailbox.log_interest().announce(LevelFilter::current());
        }
    }

    fn after_turn(&mut self, outcome: &Outcome<()>, mailbox: &Mailbox) {
        // A guest that takes its reply back and goes on gets no second allowance.
        if self.is_in_call && (outcome.is_err() || mailbox.header().reply().is_some()) {
            self.flush();
        } else {
            self.inbox.emit_allowed(self.is_in_call);
        }
    }

    fn flush(&mut self) {
        self.inbox.emit_all(mem::take(&mut self.is_in_call));
    }

    /// A guest is discarded in destructors, where a subscriber's panic would abort or lose the slot.
    fn flush_at_end(&mut self) {
        if catch_unwind(AssertUnwindSafe(|| self.flush())).is_err() {
            self.inbox.clear();
        }
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.flush_at_end();
    }
}

#[deny(clippy::missing_trait_methods, reason = "a default would hide the backend's own")]
impl Instance for Forwarding {
    fn run(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        self.logs.before_turn(mailbox);
        let outcome = self.instance.run(mailbox);
        self.logs.after_turn(&outcome, mailbox);
        outcome
    }

    fn nanoseconds_run(&self) -> Option<u64> {
        self.instance.nanoseconds_run()
    }

    fn run_while(&mut self, mailbox: &Mailbox, answer: &mut dyn FnMut() -> bool) -> Outcome<()> {
        let outcome = self.instance.run_while(mailbox, &mut || {
            self.logs.inbox.emit_allowed(self.logs.is_in_call);
            answer()
        });
        self.logs.after_turn(&outcome, mailbox);
        outcome
    }

    fn rewind(&mut self, mailbox: &Mailbox) -> bool {
        let is_rewound = self.instance.rewind(mailbox);
        self.logs.flush_at_end();
        self.logs.inbox.is_stopped.store(false, Relaxed);
        is_rewound
    }

    fn keep_state(&mut self, mailbox: &Mailbox) -> Outcome<Option<Box<dyn Template>>> {
        self.instance.keep_state(mailbox)
    }

    fn retire(&mut self, mailbox: &Mailbox) -> bool {
        let is_retired = self.instance.retire(mailbox);
        self.logs.flush_at_end();
        is_retired
    }

    fn is_overexposed(&self) -> bool {
        self.instance.is_overexposed()
    }

    #[allow(unsafe_code)] // the trait declares it so
    unsafe fn copy_out(&mut self, from: usize, to: *mut u8, len: usize) -> bool {
        // SAFETY: the two have the same precondition.
        unsafe { self.instance.copy_out(from, to, len) }
    }

    fn map(&mut self, mailbox: &Mailbox, memory: &SharedMemory, writable: bool) -> Outcome<usize> {
        self.instance.map(mailbox, memory, writable)
    }

    fn unmap(&mut self, mailbox: &Mailbox, address: usize, size: usize) -> Outcome<()> {
        self.instance.unmap(mailbox, address, size)
    }

    fn files(&mut self) -> &mut dyn GuestFiles {
        self.instance.files()
    }

    fn control(&self) -> Arc<dyn Control> {
        Arc::new(NotesStop(self.instance.control(), Arc::clone(&self.logs.inbox)))
    }

    fn log_inbox(&self) -> Option<Arc<LogInbox>> {
        None
    }
}

/// Tells the inbox that its caller is in a hurry.
struct NotesStop(Arc<dyn Control>, Arc<LogInbox>);

#[deny(clippy::missing_trait_methods, reason = "a default would hide the backend's own")]
impl Control for NotesStop {
    fn stop(&self) {
        self.1.is_stopped.store(true, Relaxed);
        self.0.stop();
    }

    fn resident_bytes(&self) -> Outcome<usize> {
        self.0.resident_bytes()
    }

    fn may_have_run(&self) -> bool {
        self.0.may_have_run()
    }

    fn can_work_while_idle(&self) -> bool {
        self.0.can_work_while_idle()
    }
}
