//! The guest's half of a backend.

use crate::os::process;
use crate::protocol::Mailbox;

/// [`HostLink::exchange`] for any of a guest's threads, one at a time.
pub type SharedExchange = Box<dyn Fn(&Mailbox)>;

/// A guest's way to its host.
pub trait HostLink {
    /// Whether stdout's buffers are the guest's own, to be flushed after each call.
    const HAS_OWN_STDOUT: bool = true;

    /// Gives the host the turn, and returns when the host has posted a message.
    fn exchange(mailbox: &Mailbox);

    /// Lets every thread exchange during this call, until the result is dropped. The thread that
    /// serves calls both makes and drops it.
    fn share_exchange() -> SharedExchange;

    /// Like [`Self::exchange`], between calls. Returns false if the host has gone.
    #[inline(always)]
    fn await_call(mailbox: &Mailbox) -> bool {
        Self::exchange(mailbox);
        true
    }

    /// Like [`Self::await_call`], for the first call.
    fn await_first_call(mailbox: &Mailbox) -> bool {
        Self::await_call(mailbox)
    }

    /// Ends the guest, from any of its threads. The crash log says why.
    fn quit() -> ! {
        // Each backend turns this into the end of this guest alone.
        process::exit_now(1)
    }
}
