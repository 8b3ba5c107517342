//! The thread that serves a guest's calls.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use super::globals::GuestGlobals;
use super::{HostLink, SharedExchange, output, panic};
use crate::fault::{Cause, FaultKind, Outcome};
use crate::os::image;
use crate::protocol::frame::Frame;
use crate::protocol::{Mailbox, Request, ToGuest, ToHost};

thread_local! {
    /// Set on the thread that serves calls.
    static SERVING: Cell<*const Guest> = const { Cell::new(ptr::null()) };
}

/// Code that a `Call` names: it decodes the request, runs a body and ends with [`Guest::reply`].
/// The mailbox is the guest's own, and saves it a load.
///
/// Only the call loop may call one, since it trusts what the host has written for it.
pub type Entry = unsafe fn(&Guest, &Mailbox, Request) -> Outcome<()>;

/// Stands in for [`Guest::ask`], and ends with [`Guest::ask_directly`].
pub type Interceptor = fn(&Guest, Frame) -> Option<ToGuest>;

/// The state of the thread that serves calls.
pub struct Guest {
    /// The memory shared with the host.
    pub mailbox: &'static Mailbox,
    /// The first payload offset that no running call borrows from.
    pub free_offset: Cell<usize>,
    pub(super) globals: GuestGlobals,
    pub(super) exchange: fn(&Mailbox),
    pub(super) share_exchange: fn() -> SharedExchange,
    interceptor: Cell<Option<Interceptor>>,
    output: Option<output::Buffers>,
    extension: OnceCell<Box<dyn Any>>,
}

impl Guest {
    /// The guest whose calls this thread serves.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: only `run_call_loop_on_thread` sets the pointer, to a local of its own frame, and all
        // code that runs on this thread until it is cleared runs inside that frame.
        unsafe { SERVING.get().as_ref() }
    }

    /// Sends a [`ToHost`] in the middle of a call, and returns the host's next message.
    #[inline(always)]
    pub fn ask(&self, message: impl Into<Frame>) -> Option<ToGuest> {
        match self.interceptor.get() {
            None => self.ask_directly(message),
            Some(intercept) => intercept(self, message.into()),
        }
    }

    /// Has each [`Self::ask`] go through `interceptor`, or no longer.
    pub fn intercept(&self, interceptor: Option<Interceptor>) {
        self.interceptor.set(interceptor);
    }

    /// [`Self::ask`], past the interceptor.
    #[inline(always)]
    pub fn ask_directly(&self, message: impl Into<Frame>) -> Option<ToGuest> {
        let mailbox = self.mailbox;
        mailbox.post(message);
        (self.exchange)(mailbox);
        mailbox.message_from_host()
    }

    /// Flushes what a call has printed, and posts its reply. The host may be spinning on the header's
    /// cache line, so nothing slow may come between the post and the turn.
    #[inline]
    pub fn reply(&self, len: usize) {
        if let Some(output) = &self.output {
            output.flush();
        }
        self.mailbox.post(ToHost::Reply { len });
    }

    /// State that the layer above keeps in this guest. There is one such type.
    #[inline]
    pub fn extension<T: Any + Default>(&self) -> &T {
        self.extension
            .get_or_init(|| Box::<T>::default())
            .downcast_ref()
            .expect("a guest has one extension")
    }
}

/// Reports ready, then serves calls on this thread. It returns when the host has gone, or when a
/// call has failed; the crash log then says why.
///
/// # Safety
/// Only a host that runs this same image may post calls to `mailbox`: they name code to run.
pub unsafe fn run_call_loop_on_thread<L: HostLink>(mailbox: &'static Mailbox) {
    let (log, globals) = (mailbox.crash_log(), GuestGlobals::new::<L>(mailbox));
    mailbox.limit_depth(globals.config.max_depth);
    // No guest's objects are dropped when it is discarded.
    let guest = ManuallyDrop::new(Guest {
        mailbox,
        free_offset: Cell::new(0),
        globals,
        exchange: L::exchange,
        share_exchange: L::share_exchange,
        interceptor: Cell::new(None),
        output: L::HAS_OWN_STDOUT.then(output::Buffers::new),
        extension: OnceCell::new(),
    });
    let guest = &*guest;
    SERVING.set(guest);
    mailbox.post(ToHost::Ready);
    // The loop sits inside the `catch_unwind`, so a call pays nothing for it.
    let ended = catch_unwind(AssertUnwindSafe(move || -> Outcome<()> {
        let (mailbox, guest) = (mailbox, guest);
        let mut has_call = L::await_first_call(mailbox);
        while has_call {
            let Some((entry, request)) = mailbox.header().call() else {
                return Err(Cause::bad_reply("the guest was resumed without a call"));
            };
            guest.free_offset.set(request.payload().next_offset());
            let entry = image::base().wrapping_add(entry);
            // SAFETY: the host made the offset from an `Entry` in its own copy of this image, and
            // the request for that entry.
            unsafe { std::mem::transmute::<usize, Entry>(entry)(guest, mailbox, request) }?;
            panic::forget_caught(log);
            mailbox.pull_fence_back();
            has_call = L::await_call(mailbox);
        }
        Ok(())
    }));
    match &*ManuallyDrop::new(ended) {
        Ok(Ok(())) => {}
        Ok(Err(cause)) => {
            log.set_text(&cause.text);
            log.declare(cause.kind);
        }
        Err(payload) => {
            // `resume_unwind` skips the hook, and a body may have replaced it.
            if log.text.is_empty() {
                log.set_text(&format!("panicked: {}", panic::text_of(&**payload)));
            }
            log.declare(FaultKind::Panic);
        }
    }
    SERVING.set(ptr::null());
}
