//! Byte buffers that the host and its guests all map.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::fault::{Cause, Fault, FaultKind, Outcome};
use sandgate_core::guest;
use sandgate_core::os::read_once::copy_once;
use serde_fast::Error;

use crate::host::Sandbox;
use crate::values::{
    Argument, BuiltIn, Capability, GrantKind, Lender, Mut, Receiver, Ref, Sender, SharedBuffer,
    Visitor, one_way,
};

/// What a sandbox's guests may do with a [`Shared`] buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Read it.
    ReadOnly,
    /// Read and write it.
    ReadWrite,
}

/// A byte buffer that crosses without a copy, and outlives a fault.
///
/// Pass it as `&Shared` or `&mut Shared`. In the guest it dereferences to `[u8]`. A guest that has
/// been given it can reach it from then on, also between calls and in later ones.
///
/// In the host, [`write_at`](Self::write_at) and [`read_at`](Self::read_at) are always safe.
/// Dereferencing works while no sandbox may write the buffer, and panics otherwise.
///
/// If the future of an `async` call that borrowed the buffer has been dropped, the next write waits
/// until that call has been stopped. A forked child gets a copy of the buffer.
///
/// ```
/// use sandgate::{Fault, Shared, default_sandbox, sandboxed};
///
/// #[sandboxed]
/// fn invert(pixels: &mut Shared) {
///     pixels.iter_mut().for_each(|pixel| *pixel = !*pixel);
/// }
///
/// let mut pixels = Shared::new(default_sandbox!(), 1 << 20)?;
/// pixels.write_at(0, &[1, 2]);
/// invert(&mut pixels);
/// let mut start = [0; 3];
/// pixels.read_at(0, &mut start);
/// assert_eq!(start, [254, 253, 255]);
/// # Ok::<(), Fault>(())
/// ```
pub struct Shared {
    buffer: SharedBuffer,
}

impl Shared {
    /// A zeroed buffer of `len` bytes that `sandbox` may read and write.
    pub fn new(sandbox: &Sandbox, len: usize) -> Result<Self, Fault> {
        Self::granted(sandbox, len, Access::ReadWrite)
    }

    /// A zeroed buffer of `len` bytes that `sandbox` may only read.
    pub fn read_only(sandbox: &Sandbox, len: usize) -> Result<Self, Fault> {
        Self::granted(sandbox, len, Access::ReadOnly)
    }

    fn granted(sandbox: &Sandbox, len: usize, access: Access) -> Result<Self, Fault> {
        let failed =
            |kind: FaultKind, text: String| Cause::new(kind, text).at(&sandbox.settings.name, None);
        if guest::in_guest() {
            return Err(failed(FaultKind::Denied, "only the host can make a shared buffer".into()));
        }
        let mut buffer = SharedBuffer::new(len).map_err(|error| {
            failed(
                FaultKind::OutOfMemory,
                format!("cannot map a shared buffer of {len} bytes: {error}"),
            )
        })?;
        buffer.grant(sandbox.runtime().source.roster.clone(), access == Access::ReadWrite);
        Ok(Self { buffer })
    }

    /// Lets another sandbox use the buffer, or lets one write that could only read.
    ///
    /// # Panics
    /// In a guest, and on an attempt to take write access back: a guest may have the buffer mapped.
    pub fn grant(&mut self, sandbox: &Sandbox, access: Access) {
        let is_granted = grant(&mut self.buffer, sandbox, access);
        assert!(is_granted, "write access to a shared buffer cannot be taken back");
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// Whether the length is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffer.len() == 0
    }

    /// Copies `bytes` into the buffer at `offset`.
    ///
    /// # Panics
    /// If they do not fit.
    #[inline]
    #[track_caller]
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        self.end_abandoned_calls(true);
        // SAFETY: the range lies in the buffer, and `&mut self` rules out a view of it in `bytes`.
        unsafe { serde_fast::copy(bytes.as_ptr(), self.checked(offset, bytes.len()), bytes.len()) };
    }

    /// Fills `bytes` from the buffer at `offset`.
    ///
    /// # Panics
    /// If the buffer ends before that.
    #[inline]
    #[track_caller]
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: the range lies in the buffer, and `&self` rules out a `&mut` view of it in
        // `bytes`. Whatever bytes a guest races in are valid.
        unsafe { copy_once(self.checked(offset, bytes.len()), bytes.as_mut_ptr(), bytes.len()) };
    }

    /// The buffer, although a guest may be able to write it.
    ///
    /// # Safety
    /// No guest may write it while the slice lives. That trusts the guests not to have left a
    /// thread running that does.
    #[inline]
    pub unsafe fn as_slice_unchecked(&self) -> &[u8] {
        // SAFETY: the buffer's invariant covers the range, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(self.buffer.address() as *const u8, self.buffer.len()) }
    }

    /// The buffer, although a guest may be able to write it.
    ///
    /// # Safety
    /// As for [`as_slice_unchecked`](Self::as_slice_unchecked).
    #[inline]
    pub unsafe fn as_mut_slice_unchecked(&mut self) -> &mut [u8] {
        self.end_abandoned_calls(true);
        // SAFETY: the buffer's invariant covers the range, and the caller rules out other writes.
        unsafe {
            std::slice::from_raw_parts_mut(self.buffer.address() as *mut u8, self.buffer.len())
        }
    }

    #[inline]
    #[track_caller]
    fn checked(&self, offset: usize, count: usize) -> *mut u8 {
        assert!(
            offset <= self.buffer.len() && count <= self.buffer.len() - offset,
            "{count} bytes at {offset} lie outside a shared buffer of {}",
            self.buffer.len()
        );
        (self.buffer.address() + offset) as *mut u8
    }

    #[inline]
    #[track_caller]
    fn check_view(&self) {
        assert!(
            !self.buffer.has_writers(),
            "a guest can write this shared buffer; use read_at, write_at or an unchecked view"
        );
    }

    /// Ends the calls whose borrows would rule out this use, had their futures not gone.
    #[inline]
    fn end_abandoned_calls(&self, is_written: bool) {
        if cfg!(feature = "async") && self.buffer.was_lent.load(Relaxed) {
            #[cfg(feature = "async")]
            crate::host::future::loans::recall(self.buffer.address(), is_written);
            self.buffer.was_lent.store(!is_written, Relaxed);
        }
    }
}

/// Lets `sandbox` use the buffer. Returns false if that would take write access back.
pub fn grant(buffer: &mut SharedBuffer, sandbox: &Sandbox, access: Access) -> bool {
    let (roster, writable) = (&sandbox.runtime().source.roster, access == Access::ReadWrite);
    let is_narrower = !writable && buffer.access(&**roster).is_some_and(|(_, was)| was);
    if !is_narrower {
        buffer.grant(roster.clone(), writable);
    }
    !is_narrower
}

impl Deref for Shared {
    type Target = [u8];

    #[inline]
    #[track_caller]
    fn deref(&self) -> &[u8] {
        self.check_view();
        // SAFETY: in the host no guest can write it. In a guest, the caller waits for this call.
        unsafe { self.as_slice_unchecked() }
    }
}

impl DerefMut for Shared {
    #[inline]
    #[track_caller]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.check_view();
        // SAFETY: as for `deref`.
        unsafe { self.as_mut_slice_unchecked() }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").field("len", &self.buffer.len()).finish_non_exhaustive()
    }
}

/// Implements `Argument` for one way to pass a buffer.
macro_rules! argument {
    ($form:ident, written: $is_written:literal, $kind:ident, $($borrow:tt)*) => {
        impl<C> Argument<C, BuiltIn> for $form<'_, Shared> {
            const CAPABILITIES: usize = 1;
            // In a guest there is nothing to drop.
            type Held = ManuallyDrop<Shared>;
            one_way!();

            #[inline(always)]
            fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
                visit(Capability::Shared { buffer: &self.0.buffer, is_written: $is_written })
            }

            #[inline]
            fn send(&self, _: &mut Sender<'_>) -> Result<usize, Error> {
                self.0.end_abandoned_calls($is_written);
                Ok(0)
            }

            #[inline]
            fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error> {
                SharedBuffer::receive(receiver, GrantKind::$kind).map(|buffer| ManuallyDrop::new(Shared { buffer }))
            }

            #[inline]
            fn lend(held: Lender<Self::Held>) -> Self {
                $form($($borrow)* **held.lend())
            }
        }
    };
}

argument!(Ref, written: false, Shared, &);
argument!(Mut, written: true, WrittenShared, &mut);
