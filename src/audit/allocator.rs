//! Remembers where the host's live allocations were made.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use sandgate_core::guest::in_guest;
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::lock;

use super::site::Stack;

/// The live allocations, by their first address.
static BLOCKS: PerProcess<Mutex<BTreeMap<usize, Block>>> = PerProcess::new();

thread_local! {
    static IS_UNTRACKED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone)]
pub struct Block {
    pub size: usize,
    pub stack: Stack,
}

/// Runs `work`, which must not unwind, and leaves what it allocates out of the records.
pub fn untracked<R>(work: impl FnOnce() -> R) -> R {
    let before = IS_UNTRACKED.replace(true);
    let result = work();
    IS_UNTRACKED.set(before);
    result
}

/// The live allocation that holds `address`.
pub fn find(address: usize) -> Option<Block> {
    let blocks = lock(BLOCKS.existing()?);
    let (start, block) = blocks.range(..=address).next_back()?;
    (address - start < block.size).then(|| block.clone())
}

/// Whether the program's allocator is a [`TrackingAllocator`].
pub fn is_installed() -> bool {
    drop(std::hint::black_box(Box::new(0u8)));
    BLOCKS.existing().is_some()
}

/// Keeps the records' own allocations, and a guest's, out of the records. A target without backends
/// has no audit, and its thread-local variables may allocate.
fn if_tracked<R>(work: impl FnOnce() -> Option<R>) -> Option<R> {
    if !cfg!(has_backends) || in_guest() || IS_UNTRACKED.get() { None } else { untracked(work) }
}

fn remember(start: *mut u8, size: usize) -> *mut u8 {
    if !start.is_null() {
        if_tracked(|| insert(start, Block { size, stack: Stack::capture() }));
    }
    start
}

fn insert(start: *mut u8, block: Block) -> Option<Block> {
    lock(BLOCKS.get()).insert(start.addr(), block)
}

/// Call it before the memory is freed: after that, another thread may get the same address.
fn forget(start: *mut u8) -> Option<Block> {
    if_tracked(|| lock(BLOCKS.existing()?).remove(&start.addr()))
}

/// A global allocator that lets an [`AuditReport`](crate::AuditReport) name allocation sites.
///
/// It walks the stack and takes a lock at each of the host's allocations, so install it only for
/// an audit. In a guest it just passes calls on.
///
/// ```
/// use sandgate::TrackingAllocator;
/// use std::alloc::System;
///
/// #[global_allocator]
/// static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(System);
/// ```
#[derive(Debug, Default)]
pub struct TrackingAllocator<A = System>(A);

impl<A> TrackingAllocator<A> {
    /// Wraps the allocator that does the work.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

// SAFETY: each method passes its arguments to the inner allocator and returns that one's result.
// The records hold addresses only as numbers, and keeping them does not unwind.
unsafe impl<A: GlobalAlloc> GlobalAlloc for TrackingAllocator<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that the inner allocator needs.
        remember(unsafe { self.0.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`.
        remember(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        forget(start);
        // SAFETY: as for `alloc`; the memory came from the inner allocator.
        unsafe { self.0.dealloc(start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let block = forget(start);
        // SAFETY: as for `dealloc`.
        let moved = unsafe { self.0.realloc(start, layout, size) };
        let (start, size) = if moved.is_null() { (start, layout.size()) } else { (moved, size) };
        // A buffer that grows keeps the site that made it.
        if_tracked(|| insert(start, Block { size, ..block? }));
        moved
    }
}
