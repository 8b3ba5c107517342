//! A body with a bug that only Valgrind notices, for the `none` backend.

fn read_past(bytes: Vec<u8>) -> usize {
    let block = Box::into_raw(Box::new([0u8; 16]));
    // SAFETY: it is not. glibc's smallest block has 24 bytes, so nothing else comes of it.
    unsafe {
        std::hint::black_box(*block.cast::<u8>().add(16));
        drop(Box::from_raw(block));
    }
    bytes.len()
}

pub fn overflow() {
    let sandbox = crate::sandbox("auto").build();
    // More than the mailbox has mapped at first.
    assert_eq!(sandbox.call(read_past, vec![7; 3 << 20]).unwrap(), 3 << 20);
}
