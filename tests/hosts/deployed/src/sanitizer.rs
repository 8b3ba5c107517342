//! C that has AddressSanitizer, in a Rust program that has not.

use sandgate::FaultKind;

unsafe extern "C" {
    fn write_at(index: usize) -> i32;
}

pub fn overflow() {
    let sandbox = crate::sandbox("auto").build();
    // SAFETY: it ends at most the guest.
    let write = |index| unsafe { write_at(index) };
    assert_eq!(sandbox.call(write, 15).unwrap(), 7);
    let fault = sandbox.call(write, 16).unwrap_err();
    // `ASAN_OPTIONS` has chosen the code.
    assert_eq!((fault.kind(), fault.exit_code()), (FaultKind::Exit, Some(42)), "{fault}");
    assert_eq!(sandbox.call(write, 15).unwrap(), 7);
}
