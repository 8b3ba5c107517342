//! The thread that stands in for a guest.

use std::cell::RefCell;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use sandgate_core::guest::{self, HostLink, SharedExchange};
use sandgate_core::os::lock;
use sandgate_core::protocol::Mailbox;

/// One side's means to pass the turn.
pub struct Turn {
    give: Sender<()>,
    take: Receiver<()>,
}

impl Turn {
    pub fn pair() -> (Self, Self) {
        let ((to_one, at_one), (to_other, at_other)) = (channel(), channel());
        (Self { give: to_other, take: at_one }, Self { give: to_one, take: at_other })
    }

    /// Returns false if the other side has gone.
    pub fn pass(&self) -> bool {
        self.give.send(()).is_ok() && self.take.recv().is_ok()
    }
}

thread_local! {
    static GUESTS_TURN: RefCell<Option<Arc<Mutex<Turn>>>> = const { RefCell::new(None) };
}

struct OnThread;

impl HostLink for OnThread {
    const HAS_OWN_STDOUT: bool = false;

    fn exchange(mailbox: &Mailbox) {
        if !Self::await_call(mailbox) {
            Self::quit()
        }
    }

    fn share_exchange() -> SharedExchange {
        // Weak, since the host learns of the guest's end when the turn is dropped.
        let turn = GUESTS_TURN.with_borrow(|turn| turn.as_ref().map(Arc::downgrade));
        Box::new(move |_| {
            if !turn.as_ref().and_then(Weak::upgrade).is_some_and(|turn| lock(&turn).pass()) {
                Self::quit()
            }
        })
    }

    fn await_call(_: &Mailbox) -> bool {
        GUESTS_TURN.with_borrow(|turn| turn.as_ref().is_some_and(|turn| lock(turn).pass()))
    }

    /// The thread stays for good: others that the body started may borrow from its frames.
    fn quit() -> ! {
        drop(GUESTS_TURN.take());
        loop {
            thread::park();
        }
    }
}

pub fn run_call_loop(mailbox: &Mailbox, turn: Turn) {
    if turn.take.recv().is_ok() {
        GUESTS_TURN.set(Some(Arc::new(turn.into())));
        // SAFETY: only sandgate's host holds the other view of the mailbox. Once the loop has
        // returned, this thread is no guest and nothing refers to the mailbox.
        unsafe { guest::run_call_loop_on_thread::<OnThread>(&*std::ptr::from_ref(mailbox)) };
        drop(GUESTS_TURN.take());
    }
}
