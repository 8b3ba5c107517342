//! The list as the linker gathers it, so that every copy of the program has the same.
//!
//! A `static` cannot be generic, so each function's entry is made in assembly.

use std::arch::asm;

use super::{Describe, Listed, describe};

// Keeps the section, and so its two symbols, in a program with no entry.
std::arch::global_asm!(
    ".pushsection sandgate_functions, \"awR\"",
    ".balign 8",
    ".quad 0",
    ".popsection"
);

unsafe extern "C" {
    static __start_sandgate_functions: usize;
    static __stop_sandgate_functions: usize;
}

fn all() -> &'static [Option<Describe>] {
    let (start, stop) =
        (&raw const __start_sandgate_functions, &raw const __stop_sandgate_functions);
    // SAFETY: the linker puts the symbols round the section, which holds only aligned words that
    // are 0 or the address of a `Describe`.
    unsafe {
        std::slice::from_raw_parts(
            start.cast(),
            (stop as usize - start as usize) / size_of::<Describe>(),
        )
    }
}

/// Puts a function in the list as the program is built. In a guest, returns its number there.
#[inline]
pub fn register<F: Listed>() -> usize {
    let entry: usize;
    macro_rules! with_address {
        ($($load:literal),*) => {
            asm!(
                ".pushsection sandgate_functions, \"awR\"",
                ".balign 8",
                "2: .quad {describe}",
                ".popsection",
                $($load,)*
                describe = sym describe::<F>,
                entry = out(reg) entry,
                options(nomem, nostack, preserves_flags),
            )
        };
    }
    // SAFETY: it only takes the address of the word that it adds to the section.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        with_address!("lea {entry}, [rip + 2b]");
        #[cfg(target_arch = "aarch64")]
        with_address!("adrp {entry}, 2b", "add {entry}, {entry}, :lo12:2b");
    }
    entry.wrapping_sub(all().as_ptr() as usize) / size_of::<Describe>()
}

pub fn get(number: usize) -> Option<Describe> {
    all().get(number).copied().flatten()
}
