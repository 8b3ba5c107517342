//! Tells musl where a worker's main stack is. Collectors and runtimes ask it, with
//! `pthread_getattr_np`, and would otherwise hear of the server's.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::{io, ptr};

/// In a thread's descriptor, the top and the size of its stack lie this far behind its `errno`.
const BEHIND_ERRNO: usize = 36;

/// Call it in the server, on the thread that forks. musl's answers then hold only for the workers.
///
/// No function sets the bounds and their offset is private, so musl is asked whether it has them now.
pub fn declare_stack(stack: &Range<usize>) -> io::Result<()> {
    // SAFETY: the descriptor is writable and goes on for 100 bytes behind these. Only this thread
    // uses it. If they are other fields, they are back before anything but the question reads them.
    unsafe {
        let fields = libc::__errno_location().byte_add(BEHIND_ERRNO).cast::<[usize; 2]>();
        let before = fields.read_unaligned();
        fields.write_unaligned([stack.end, stack.len()]);
        if reported_stack().as_ref() != Some(stack) {
            fields.write_unaligned(before);
        }
    }
    Ok(())
}

fn reported_stack() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read only once the first call has filled them in. They own nothing.
    let is_known = unsafe {
        libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0
            && libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size) == 0
    };
    is_known.then(|| start as usize..(start as usize).wrapping_add(size))
}
