//! What a backend provides. Everything else is written once, above these traits.

use std::sync::Arc;

use super::{GuestFiles, LogInbox, RefusalLog, SharedMemory};
use crate::fault::Outcome;
use crate::policy::Policy;
use crate::policy::temp_dir::{TempDir, TempStorage};
use crate::protocol::{CallFlags, GuestConfig, Mailbox};

/// What a backend is asked to run.
#[derive(Clone, Debug)]
pub struct Config {
    /// The sandbox's name.
    pub name: String,
    /// What each guest is told.
    pub guest: GuestConfig,
    /// The size of a guest's main stack, a multiple of a page.
    pub stack_size: usize,
    /// What a guest may ask of the kernel.
    pub policy: Policy,
    /// Where what the policy refuses is noted.
    pub refusals: Arc<RefusalLog>,
}

/// A guest that has just started.
pub type NewGuest = (Mailbox, Box<dyn Instance>);

/// Makes the guests of one sandbox.
pub trait Backend: Send + Sync {
    /// Starts a guest, and returns it when it is ready for a call.
    fn spawn(&self) -> Outcome<NewGuest>;

    /// Like [`Self::spawn`], for a guest that will be asked to [keep its state](Instance::keep_state).
    fn spawn_for_snapshot(&self) -> Outcome<NewGuest> {
        self.spawn()
    }

    /// The flags that its guests support.
    fn flags(&self) -> CallFlags;

    /// What is enforced and what is not, a sentence each.
    fn report(&self) -> Vec<String>;

    /// What holds its guests' own `/tmp`.
    fn temp_storage(&self) -> TempStorage {
        TempDir::storage()
    }
}

/// One guest. Dropping it ends it, and all of its threads.
pub trait Instance: Send {
    /// Gives the guest the turn, and returns when it has posted a message or has ended.
    fn run(&mut self, mailbox: &Mailbox) -> Outcome<()>;

    /// About how long all its turns have taken, if the backend keeps count. Asking is cheaper than
    /// reading the clock, and the answer leaves out short waits for a CPU.
    fn nanoseconds_run(&self) -> Option<u64> {
        None
    }

    /// Runs the guest again for as long as `answer` posts an answer to its message and returns true.
    ///
    /// A backend that switches stacks overrides this. Staying in one frame keeps the processor's
    /// return predictor in step with a guest that is deep in a call.
    fn run_while(&mut self, mailbox: &Mailbox, answer: &mut dyn FnMut() -> bool) -> Outcome<()> {
        self.run(mailbox)?;
        while answer() {
            self.run(mailbox)?;
        }
        Ok(())
    }

    /// Returns the guest to its state at the start, leaving nothing of earlier calls but its
    /// shared buffers. Returns false if it has to be replaced instead.
    fn rewind(&mut self, mailbox: &Mailbox) -> bool;

    /// Between calls: makes the guest's state the one that fresh guests start from, or refuses with
    /// one of the causes in [`snapshot`](super::snapshot). After an error the guest is dropped.
    ///
    /// With `None` it is kept in place: the guest is as after [`Self::rewind`], which returns here from
    /// now on. Otherwise the guest serves no more calls, and is only to be dropped.
    fn keep_state(&mut self, _mailbox: &Mailbox) -> Outcome<Option<Box<dyn Template>>> {
        Err(crate::fault::Cause::unavailable(
            "keep a snapshot",
            "the guest was not started for one",
        ))
    }

    /// Whether a guest that is done with can change nothing outside itself any more, so that
    /// another thread may drop it later. It has no shared buffers.
    fn retire(&mut self, _mailbox: &Mailbox) -> bool {
        false
    }

    /// Whether hostile code has had too many guesses at its layout, so that it must not be handed out.
    fn is_overexposed(&self) -> bool {
        false
    }

    /// Copies `len` of the guest's bytes. Returns false if they are not its own or not readable.
    ///
    /// # Safety
    /// `to` must be writable for `len` bytes.
    #[allow(unsafe_code)] // `to` is not initialised yet
    unsafe fn copy_out(&mut self, from: usize, to: *mut u8, len: usize) -> bool;

    /// Maps a shared buffer between calls, and returns its address in the guest.
    fn map(&mut self, mailbox: &Mailbox, memory: &SharedMemory, writable: bool) -> Outcome<usize>;

    /// Undoes [`Self::map`], between calls.
    fn unmap(&mut self, mailbox: &Mailbox, address: usize, size: usize) -> Outcome<()>;

    /// The means to pass it descriptors and directories.
    fn files(&mut self) -> &mut dyn GuestFiles;

    /// The means to watch and stop this guest from another thread.
    fn control(&self) -> Arc<dyn Control>;

    /// Where its logs wait for someone to emit them, if its sandbox forwards them.
    fn log_inbox(&self) -> Option<Arc<LogInbox>> {
        None
    }
}

/// Makes guests that start from one guest's state.
pub trait Template: Send + Sync {
    /// Like [`Backend::spawn`]. `None` means that the state is lost or may no longer be used.
    fn spawn(&self) -> Outcome<Option<NewGuest>>;
}

/// Watches and stops a guest that another thread is running.
pub trait Control: Send + Sync {
    /// Makes the current or next [`Instance::run`] fail. A stop can race with a blocking call, so
    /// repeat it until the run has ended. It must not wait: one thread watches every sandbox.
    fn stop(&self);

    /// The memory that the guest really uses, or why that cannot be measured. It must not wait either.
    fn resident_bytes(&self) -> Outcome<usize>;

    /// Whether an idle guest may have run since this was last asked. It is far cheaper than
    /// measuring the guest, and errs towards true.
    fn may_have_run(&self) -> bool {
        true
    }

    /// Whether a guest that has been measured since its last call could do any work before its next.
    fn can_work_while_idle(&self) -> bool {
        true
    }
}
