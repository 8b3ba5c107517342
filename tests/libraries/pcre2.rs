//! PCRE2 compiles patterns to machine code, and matches with that code alone.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use libraries::*;
use sandgate::Sandbox;

type Object = *mut c_void;

#[link(name = "pcre2-8")]
unsafe extern "C" {
    fn pcre2_compile_8(
        pattern: *const u8,
        len: usize,
        options: u32,
        error: &mut c_int,
        error_offset: &mut usize,
        context: Object,
    ) -> Object;
    fn pcre2_jit_compile_8(code: Object, options: u32) -> c_int;
    fn pcre2_match_data_create_8(pairs: u32, context: Object) -> Object;
    /// Unlike `pcre2_match`, it never falls back to the interpreter.
    fn pcre2_jit_match_8(
        code: Object,
        subject: *const u8,
        len: usize,
        start: usize,
        options: u32,
        found: Object,
        context: Object,
    ) -> c_int;
    fn pcre2_get_ovector_pointer_8(found: Object) -> *const [usize; 2];
    fn pcre2_match_data_free_8(found: Object);
    fn pcre2_code_free_8(code: Object);
}

const JIT_COMPLETE: u32 = 1;
const PATTERNS: [&str; 4] = [
    r"\b\w+@\w+\.(?:org|com)\b",
    r"(\d{4})-(\d\d)-(\d\d)",
    r"\((?:[^()]++|(?R))*\)",
    r"(?i)(\w)\1",
];
const TEXT: &str = "On 2024-02-29 (a leap day (really)) ann@example.org wrote to BOB@example.com.";

/// The matches, or PCRE2's reason for generating no code.
fn find_all(pattern: &str) -> Result<Vec<String>, c_int> {
    let mut matches = Vec::new();
    // SAFETY: each text comes with its length, and each object is used until it is freed. A match
    // fills the first pair of offsets.
    unsafe {
        let code = pcre2_compile_8(pattern.as_ptr(), pattern.len(), 0, &mut 0, &mut 0, null_mut());
        assert!(!code.is_null());
        let status = pcre2_jit_compile_8(code, JIT_COMPLETE);
        let found = pcre2_match_data_create_8(4, null_mut());
        let mut from = 0;
        while status == 0
            && pcre2_jit_match_8(code, TEXT.as_ptr(), TEXT.len(), from, 0, found, null_mut()) > 0
        {
            let [start, end] = *pcre2_get_ovector_pointer_8(found);
            matches.push(TEXT[start..end].to_owned());
            from = end;
        }
        pcre2_match_data_free_8(found);
        pcre2_code_free_8(code);
        if status == 0 { Ok(matches) } else { Err(status) }
    }
}

/// Each pattern's code goes where the last one's has run.
fn search((): ()) -> Result<Vec<Vec<String>>, c_int> {
    PATTERNS.into_iter().map(find_all).collect()
}

fn main() {
    let outside = search(());
    let counts: Vec<usize> = outside.as_ref().unwrap().iter().map(Vec::len).collect();
    assert_eq!(counts, [2, 1, 1, 2]);

    static WITH_JIT: Sandbox = sandbox("PCRE2").allow_jit();
    static WITHOUT: Sandbox = sandbox("without JIT");
    assert_gives(&WITH_JIT, search, &outside);
    assert_needs("allow_jit", &WITHOUT, search, &outside);
}
