//! Maps more of a mailbox when a message needs that, and gives it back after a large call.

use std::io;
use std::mem::ManuallyDrop;

use super::{FIRST_VIEW, Mailbox, PAYLOADS_AT};
use crate::os::mapping::{LARGEST_PAGE, MUST_POPULATE, Mapping, NO_ACCESS, READ_WRITE};

/// Pages past this are given back after each call.
const RETAINED: usize = 32 << 20;

// Views and fences end at multiples of `FIRST_VIEW`, so on a page of any size.
const _: () =
    assert!(FIRST_VIEW.is_multiple_of(LARGEST_PAGE) && RETAINED.is_multiple_of(FIRST_VIEW));

impl Mailbox {
    /// Makes payload offsets below `end` accessible.
    #[cold]
    pub(crate) fn reach(&self, end: usize, for_writing: bool) -> io::Result<()> {
        let needed = end.saturating_add(PAYLOADS_AT);
        if needed > self.size {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (old, new) =
            (self.reached.get() + PAYLOADS_AT, needed.next_multiple_of(FIRST_VIEW).min(self.size));
        if new <= old {
            return Ok(());
        }
        self.widen(new)?;
        if self.is_fenced.get() {
            self.with_widest(|view| view.protect(old..new, READ_WRITE))?;
        }
        if MUST_POPULATE || for_writing || self.populates_to_read {
            // After a failure, the pages that it did get would be missed elsewhere.
            self.with_widest(|view| {
                view.populate(old, new - old).inspect_err(|_| _ = view.free_from(old))
            })?;
        }
        self.reached.set(new - PAYLOADS_AT);
        Ok(())
    }

    /// Maps at least `size` bytes.
    pub(super) fn widen(&self, size: usize) -> io::Result<()> {
        let mapped = self.with_widest(Mapping::size);
        if size <= mapped {
            return Ok(());
        }
        let roomy = self.another_view(size.max(2 * mapped).min(self.size));
        let view = roomy.or_else(|_| self.another_view(size))?;
        if self.is_fenced.get() {
            view.protect(self.reached.get() + PAYLOADS_AT..view.size(), NO_ACCESS)?;
        }
        self.payloads.set(view.start() as usize + PAYLOADS_AT);
        self.wider.borrow_mut().push(view);
        Ok(())
    }

    pub(super) fn with_widest<R>(&self, work: impl FnOnce(&Mapping) -> R) -> R {
        work(self.wider.borrow().last().unwrap_or(&self.first))
    }

    /// Access to what has been reached so far, with no cell in common with `self`. It cannot grow.
    ///
    /// # Safety
    /// It may be used only until the running call ends, since views stay no longer than that.
    pub(crate) unsafe fn alias(&self) -> ManuallyDrop<Self> {
        // SAFETY: the mapping is never dropped, and by the caller's promise `self` has it while it is used.
        let first = unsafe { Mapping::own(self.first.start() as usize, self.first.size()) };
        let alias = ManuallyDrop::new(Self::new(first, self.reached() + PAYLOADS_AT, self.limit));
        alias.payloads.set(self.payloads.get());
        alias.reached.set(self.reached());
        alias
    }

    /// Unmaps all but the first view.
    ///
    /// # Safety
    /// No call may be running, since one can borrow from any view.
    pub unsafe fn narrow(&self) {
        self.payloads.set(self.first.start() as usize + PAYLOADS_AT);
        self.reached.set(FIRST_VIEW - PAYLOADS_AT);
        self.wider.borrow_mut().clear();
    }

    /// Gives back the memory of a large call. The host calls it between calls.
    #[inline]
    pub fn trim(&self) {
        if self.reached.get() > RETAINED {
            self.give_back();
        }
    }

    #[cold]
    fn give_back(&self) {
        // Failure costs only memory, and the next large call tries again.
        let _ = self.with_widest(|view| view.free_from(RETAINED));
        self.reached.set(RETAINED - PAYLOADS_AT);
    }

    /// Call it in a guest that goes on from a snapshot, with a mailbox that the host has scrubbed.
    pub fn forget_reach(&self) {
        self.reached.set(FIRST_VIEW - PAYLOADS_AT);
    }

    /// Closes what the host is about to give back. The guest calls it when it has written a reply.
    #[inline]
    pub(crate) fn pull_fence_back(&self) {
        if self.reached.get() > RETAINED {
            self.close_large_part();
        }
    }

    #[cold]
    fn close_large_part(&self) {
        let open = RETAINED..self.reached.replace(RETAINED - PAYLOADS_AT) + PAYLOADS_AT;
        if self.is_fenced.get() {
            // It splits no mapping. If it fails all the same, the next large call tries again.
            let _ = self.with_widest(|view| view.protect(open, NO_ACCESS));
        }
    }
}
