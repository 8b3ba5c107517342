//! The Boehm collector finds each thread's stack, stops the threads with signals, frees what is
//! garbage and keeps what is not.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{ptr, thread};

use libraries::*;
use sandgate::Sandbox;
use serde::{Deserialize, Serialize};

type Finalizer = extern "C" fn(*mut Node, *mut c_void);

#[link(name = "gc")]
unsafe extern "C" {
    fn GC_init();
    fn GC_allow_register_threads();
    fn GC_get_stack_base(base: &mut [usize; 2]) -> c_int;
    fn GC_register_my_thread(base: &[usize; 2]) -> c_int;
    fn GC_unregister_my_thread() -> c_int;
    fn GC_malloc(size: usize) -> *mut Node;
    fn GC_register_finalizer(
        object: *mut Node,
        finalizer: Finalizer,
        data: *mut c_void,
        old_finalizer: *mut Finalizer,
        old_data: *mut *mut c_void,
    );
    fn GC_gcollect();
    fn GC_invoke_finalizers() -> c_int;
}

const THREADS: usize = 3;
const NODES: usize = 2000;
const COLLECTIONS: usize = 4;

#[repr(C)]
struct Node {
    next: *mut Node,
    value: usize,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Findings {
    sums: Vec<usize>,
    freed_most_garbage: bool,
}

static FINALIZED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count_finalized(_: *mut Node, _: *mut c_void) {
    FINALIZED.fetch_add(1, Relaxed);
}

/// Builds a list that only this thread's stack leads to, among as much garbage, and adds it up.
///
/// # Safety
/// The collector knows this thread.
unsafe fn sum_across_collections() -> usize {
    let mut head = ptr::null_mut();
    let mut sum = 0;
    // SAFETY: each node is as large as asked, and the collector keeps those that `head` leads to.
    unsafe {
        for value in 1..=NODES {
            let [node, garbage] = [(); 2].map(|()| GC_malloc(size_of::<Node>()));
            node.write(Node { next: head, value });
            head = node;
            let none = ptr::null_mut::<c_void>();
            GC_register_finalizer(garbage, count_finalized, none, none.cast(), none.cast());
            if value % (NODES / COLLECTIONS) == 0 {
                GC_gcollect();
            }
        }
        while let Some(node) = head.as_ref() {
            sum += node.value;
            head = node.next;
        }
    }
    sum
}

fn sum_on_new_thread() -> usize {
    let mut base = [0; 2];
    // SAFETY: the thread is registered for as long as it uses the collector.
    unsafe {
        assert_eq!(GC_get_stack_base(&mut base), 0);
        assert_eq!(GC_register_my_thread(&base), 0);
        let sum = sum_across_collections();
        GC_unregister_my_thread();
        sum
    }
}

fn collect((): ()) -> Findings {
    // SAFETY: `GC_init` comes first, on the main thread, and registers it.
    unsafe {
        GC_init();
        GC_allow_register_threads();
        let threads = [(); THREADS].map(|()| thread::spawn(sum_on_new_thread));
        let mut sums = vec![sum_across_collections()];
        sums.extend(threads.map(|thread| thread.join().unwrap()));
        GC_gcollect();
        GC_invoke_finalizers();
        // A conservative collector may take any word for a pointer, and so keep a few.
        Findings { freed_most_garbage: FINALIZED.load(Relaxed) > sums.len() * NODES * 9 / 10, sums }
    }
}

fn main() {
    let outside = collect(());
    let sums = vec![NODES * (NODES + 1) / 2; THREADS + 1];
    assert_eq!(outside, Findings { sums, freed_most_garbage: true });

    static GC: Sandbox = sandbox("Boehm GC");
    assert_gives(&GC, collect, &outside);
}
