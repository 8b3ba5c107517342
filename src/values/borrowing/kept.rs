//! The buffers that an argument borrows from.

use std::cell::Cell;
use std::mem::ManuallyDrop;

/// Buffers whose bytes neither move nor change while this lives.
pub struct Kept(Vec<Vec<u8>>);

thread_local! {
    /// What the innermost [`Kept::during`] has so far. It has no destructor to register in a guest.
    static CURRENT: Cell<Option<ManuallyDrop<Kept>>> = const { Cell::new(None) };
}

/// Puts the outer collection back, also after a panic.
struct Restore(Option<ManuallyDrop<Kept>>);

impl Drop for Restore {
    fn drop(&mut self) {
        drop(CURRENT.replace(self.0.take()).map(ManuallyDrop::into_inner));
    }
}

impl Kept {
    /// Collects what `decode` gives to [`keep`].
    #[inline]
    pub fn during<R>(decode: impl FnOnce() -> R) -> (R, Self) {
        let _outer = Restore(CURRENT.replace(Some(ManuallyDrop::new(Self(Vec::new())))));
        let decoded = decode();
        (decoded, ManuallyDrop::into_inner(CURRENT.take().expect("it was set above")))
    }
}

/// Whether [`keep`] may be called.
#[inline]
pub fn is_collecting() -> bool {
    let current = CURRENT.take();
    let is_collecting = current.is_some();
    CURRENT.set(current);
    is_collecting
}

/// Returns where `bytes` stay for as long as the current [`Kept`] lives.
#[inline]
pub fn keep(bytes: Vec<u8>) -> *const [u8] {
    let mut current = CURRENT.take().expect("only an argument that is being received borrows");
    let place = std::ptr::slice_from_raw_parts(bytes.as_ptr(), bytes.len());
    current.0.push(bytes);
    CURRENT.set(Some(current));
    place
}
