//! Tells glibc where a worker's main stack is. Collectors and runtimes ask it, with
//! `pthread_getattr_np` or through `__libc_stack_end`, and would otherwise hear of the server's.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::{io, ptr, slice};

use sandgate_core::os::mapping::{READ_WRITE, page_size};
use sandgate_core::os::syscall;

use crate::sys::guest_calls::try_to_write;

unsafe extern "C" {
    static mut __libc_stack_end: usize;
}

/// Call it in the server, on the thread that forks. glibc's answers then hold only for the workers.
pub fn declare_stack(stack: &Range<usize>) -> io::Result<()> {
    if let Some(old) = stack_of_started_thread() {
        correct_descriptor(&old, stack);
    }
    set_end(stack.end - size_of::<u128>())
}

/// For the first thread, glibc looks this address up in `/proc/self/maps`.
fn set_end(end: usize) -> io::Result<()> {
    let variable = &raw mut __libc_stack_end;
    let page = (variable as usize / page_size() * page_size()) as *mut libc::c_void;
    // SAFETY: glibc only reads the variable once the program runs, and any value is valid. If its
    // page is not writable, the loader has made it read-only after relocation, as it is again after.
    unsafe {
        let is_protected = !try_to_write(variable as usize);
        if is_protected {
            syscall::check(libc::mprotect(page, page_size(), READ_WRITE))?;
        }
        variable.write_volatile(end);
        if is_protected {
            syscall::check(libc::mprotect(page, page_size(), libc::PROT_READ))?;
        }
    }
    Ok(())
}

/// This thread's stack, if `pthread_create` made it. A fork of the host may come from such a thread.
fn stack_of_started_thread() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once the first call has filled them in.
    let descriptor = unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        libc::pthread_self() as usize
    };
    Some(start as usize..start as usize + size).filter(|stack| stack.contains(&descriptor))
}

/// Such a thread's descriptor lies at the top of its stack, and holds that block's start, size and
/// guard size in a row. No function sets them and their offset is private, so they are found by value.
fn correct_descriptor(old: &Range<usize>, new: &Range<usize>) {
    // SAFETY: the descriptor lies in `old`, which is mapped and writable, above every frame. Only
    // this thread uses it, and calls nothing of glibc's while the slice lives.
    let words = unsafe {
        let descriptor = libc::pthread_self() as usize;
        slice::from_raw_parts_mut(descriptor as *mut usize, (old.end - descriptor) / 8)
    };
    let describes_old = |fields: &[usize]| {
        fields[0].wrapping_add(fields[1]) == old.end
            && fields[0].wrapping_add(fields[2]) == old.start
    };
    if let Some(at) = words.windows(3).position(describes_old) {
        let guard = words[at + 2];
        (words[at], words[at + 1]) = (new.start - guard, new.len() + guard);
    }
}
