//! Takes over a guest from its `.init_array` hook, so that it never reaches `main`.

use std::ffi::{c_char, c_int};

use crate::os::image;

/// A function in `.init_array`. glibc passes it `argc`, `argv` and `envp`. musl leaves whatever is
/// in those registers, so they may only be passed on to other constructors.
pub type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);

/// What the loader passed to the hook.
#[derive(Clone, Copy)]
pub struct Startup {
    /// The hook's own slot in `.init_array`.
    pub slot: &'static Constructor,
    /// `argc`, `argv` and `envp`.
    pub arguments: (c_int, *const *const c_char, *const *const c_char),
}

impl Startup {
    /// Runs the constructors that come after the hook, as the loader would have.
    ///
    /// # Safety
    /// Call it once, from the hook, and never return to the loader.
    pub unsafe fn run_remaining_constructors(self) {
        let (argc, argv, envp) = self.arguments;
        let first = std::ptr::from_ref(self.slot) as usize + size_of::<Constructor>();
        for slot in (first..end_of_constructors()).step_by(size_of::<Constructor>()) {
            // SAFETY: the slots up to the array's end hold constructors that have not run yet.
            unsafe { (slot as *const Constructor).read()(argc, argv, envp) };
        }
    }
}

// Only executables are sure to define the symbol, so it is weak, which Rust cannot say.
std::arch::global_asm!(
    ".weak __init_array_end",
    ".hidden __init_array_end",
    ".pushsection .data.rel.ro.sandgate_init_array_end, \"aw\"",
    ".balign 8",
    ".globl sandgate_init_array_end",
    ".hidden sandgate_init_array_end",
    "sandgate_init_array_end: .quad __init_array_end",
    ".popsection",
);

fn end_of_constructors() -> usize {
    const DT_INIT_ARRAY: usize = 25;
    const DT_INIT_ARRAYSZ: usize = 27;
    unsafe extern "C" {
        safe static sandgate_init_array_end: usize;
    }
    let Some(dynamic) = image::segments().iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)
    else {
        return sandgate_init_array_end;
    };
    let start = (image::bias() + dynamic.p_vaddr as usize) as *const [usize; 2];
    // SAFETY: the dynamic segment is loaded, and is an array of tag and value pairs.
    let entries = unsafe {
        std::slice::from_raw_parts(start, dynamic.p_memsz as usize / size_of::<[usize; 2]>())
    };
    let value = |wanted: usize| {
        entries.iter().find(|[tag, _]| *tag == wanted).map_or(0, |[_, value]| *value)
    };
    image::bias() + value(DT_INIT_ARRAY) + value(DT_INIT_ARRAYSZ)
}
