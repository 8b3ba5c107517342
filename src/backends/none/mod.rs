//! The `none` backend: the guest's call loop on a thread of the host, with no protection at all.
//!
//! Messages, handles and callbacks work as on any backend. Statics are the host's own.

mod files;
mod guest;

use std::sync::Arc;
use std::thread::Builder;

use sandgate_core::fault::{Cause, Location, Outcome, Termination};
use sandgate_core::host::{
    Backend, Config, Control, GuestFiles, Instance, SharedMemory, Template, diagnose,
};
use sandgate_core::os::mapping::{Mapping, page_size};
use sandgate_core::os::signals::without_signals;
use sandgate_core::os::{checkers, cpus};
use sandgate_core::protocol::mailbox::{self, FIRST_VIEW, Mailbox};
use sandgate_core::protocol::{CallFlags, StderrTail};

use self::files::SharedTable;
use self::guest::Turn;

pub struct Unprotected(pub Config);

impl Backend for Unprotected {
    fn spawn(&self) -> Outcome<(Mailbox, Box<dyn Instance>)> {
        let failed = |error: std::io::Error| Cause::unavailable("map the guest's memory", error);
        let limit = self.0.guest.max_message;
        let size = mailbox::size_for(limit);
        let mailbox = new_mailbox(size, limit).map_err(failed)?;
        let theirs = mailbox.twin().map_err(failed)?;
        mailbox.set_guest_config(&self.0.guest);
        let (turn, guests_turn) = Turn::pair();
        let mut thread = GuestThread { turn, files: SharedTable::default() };
        let builder = Builder::new().name("sandgate guest".into()).stack_size(self.0.stack_size);
        // One of std's threads, so that a stack overflow is reported as it is outside a sandbox.
        let run = move || guest::run_call_loop(&theirs, guests_turn);
        cpus::unpinned(|| without_signals(|| builder.spawn(run)))
            .map_err(|error| Cause::unavailable("start the guest's thread", error))?;
        thread.run(&mailbox)?;
        Ok((mailbox, Box::new(thread)))
    }

    fn flags(&self) -> CallFlags {
        CallFlags::empty()
    }

    fn report(&self) -> Vec<String> {
        vec![
            "NOTHING IS ENFORCED: functions run in the host, and no limit or policy below applies"
                .into(),
        ]
    }
}

fn new_mailbox(size: usize, limit: usize) -> std::io::Result<Mailbox> {
    if let Some(viewer) = checkers::memory_under_valgrind(size)? {
        return Ok(Mailbox::new(viewer(FIRST_VIEW)?, size, limit).with_viewer(Arc::new(viewer)));
    }
    let view = Mapping::start_of_shared_anonymous(size, FIRST_VIEW, (0, page_size()))?;
    Ok(Mailbox::new(view, size, limit))
}

struct GuestThread {
    turn: Turn,
    files: SharedTable,
}

impl Instance for GuestThread {
    fn run(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        if self.turn.pass() {
            return Ok(());
        }
        Err(diagnose(
            Termination::Exit(1),
            mailbox.crash_log(),
            &StderrTail::default(),
            Location::Unknown,
        ))
    }

    fn rewind(&mut self, _: &Mailbox) -> bool {
        false
    }

    /// The statics are the host's, so there is nothing to copy. The function runs again in each later
    /// guest, which so has its thread-local state too.
    fn keep_state(&mut self, _: &Mailbox) -> Outcome<Option<Box<dyn Template>>> {
        Ok(None)
    }

    unsafe fn copy_out(&mut self, _: usize, _: *mut u8, _: usize) -> bool {
        false
    }

    fn map(&mut self, _: &Mailbox, memory: &SharedMemory, _: bool) -> Outcome<usize> {
        Ok(memory.view().start() as usize)
    }

    fn unmap(&mut self, _: &Mailbox, _: usize, _: usize) -> Outcome<()> {
        Ok(())
    }

    fn files(&mut self) -> &mut dyn GuestFiles {
        &mut self.files
    }

    fn control(&self) -> Arc<dyn Control> {
        Arc::new(Unwatched)
    }
}

struct Unwatched;

impl Control for Unwatched {
    fn stop(&self) {}

    fn resident_bytes(&self) -> Outcome<usize> {
        Ok(0)
    }
}
