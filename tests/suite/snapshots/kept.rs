//! What a snapshot keeps, and when it is in force.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::harness::*;

static VALUE: AtomicU32 = AtomicU32::new(0);

fn add(amount: u32) -> u32 {
    VALUE.fetch_add(amount, SeqCst) + amount
}

both_backends!(
    #[test]
    fn every_later_guest_starts_from_what_the_function_left() {
        sandboxes!(SB);
        assert_eq!(SB.call(add, 5).unwrap(), 5);
        assert_eq!(SB.snapshot(add, 100).unwrap(), 100);
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        assert_eq!(SB.call(add, 1).unwrap(), 102);
        crash(&SB);
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        SB.reset();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        SB.shutdown();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
    }
);
