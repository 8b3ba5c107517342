//! libffi makes closures, which C then calls as plain functions.

use std::ffi::{c_int, c_uint, c_void};
use std::{mem, ptr};

use libraries::*;
use sandgate::Sandbox;

/// Room for an `ffi_cif`, and the size to ask for an `ffi_closure`.
type Room = [usize; 16];
type Body = unsafe extern "C" fn(*const Room, &mut i64, &[&&i32; 2], &i32);
type Comparison = unsafe extern "C" fn(*const c_void, *const c_void) -> c_int;

#[link(name = "ffi")]
unsafe extern "C" {
    static ffi_type_sint32: c_void;
    static ffi_type_pointer: c_void;
    fn ffi_prep_cif(
        signature: *mut Room,
        abi: c_int,
        count: c_uint,
        result: *const c_void,
        arguments: *const *const c_void,
    ) -> c_int;
    fn ffi_closure_alloc(size: usize, code: &mut *mut c_void) -> *mut c_void;
    fn ffi_prep_closure_loc(
        closure: *mut c_void,
        signature: *const Room,
        body: Body,
        data: *const i32,
        code: *mut c_void,
    ) -> c_int;
    fn ffi_closure_free(closure: *mut c_void);
}

const DEFAULT_ABI: c_int = if cfg!(target_arch = "x86_64") { 2 } else { 1 };

unsafe extern "C" fn by_remainder(
    _: *const Room,
    order: &mut i64,
    pair: &[&&i32; 2],
    modulus: &i32,
) {
    let [left, right] = pair.map(|&&number| (number % modulus, number));
    *order = left.cmp(&right) as i64;
}

/// Sorts by each of several closures that are alive at once. `None` if there is no memory for one.
fn sort((): ()) -> Option<Vec<Vec<i32>>> {
    static MODULI: [i32; 3] = [3, 5, 7];
    let arguments = [&raw const ffi_type_pointer; 2];
    let mut signature = Room::default();
    let signature = &raw mut signature;
    let mut closures = Vec::new();
    // SAFETY: the signature is that of `Comparison`, and `qsort` passes what `by_remainder` expects.
    // The signature and its types outlive the closures.
    unsafe {
        let result = &raw const ffi_type_sint32;
        assert_eq!(ffi_prep_cif(signature, DEFAULT_ABI, 2, result, arguments.as_ptr()), 0);
        for modulus in &MODULI {
            let mut code = ptr::null_mut();
            let closure = ffi_closure_alloc(size_of::<Room>(), &mut code);
            if closure.is_null() {
                return None;
            }
            assert_eq!(ffi_prep_closure_loc(closure, signature, by_remainder, modulus, code), 0);
            closures.push((closure, mem::transmute::<*mut c_void, Comparison>(code)));
        }
        let sorted = closures.into_iter().map(|(closure, compare)| {
            let mut numbers: Vec<i32> = (0..8).collect();
            libc::qsort(
                numbers.as_mut_ptr().cast(),
                numbers.len(),
                size_of::<i32>(),
                Some(compare),
            );
            ffi_closure_free(closure);
            numbers
        });
        Some(sorted.collect())
    }
}

fn main() {
    let outside = sort(());
    assert_eq!(outside.as_ref().unwrap()[0], [0, 3, 6, 1, 4, 7, 2, 5]);

    static WITH_JIT: Sandbox = sandbox("libffi").allow_jit();
    static WITHOUT: Sandbox = sandbox("without JIT");
    assert_gives(&WITH_JIT, sort, &outside);
    assert_needs("allow_jit", &WITHOUT, sort, &outside);
}
