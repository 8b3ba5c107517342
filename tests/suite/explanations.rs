//! A fault says what happened and where, and a guest cannot misuse its text.

use std::hint::black_box;

use sandgate_fixtures::bugs::{self, WILD_ADDRESS};

use crate::harness::*;
use crate::probes::system_call;

/// Writes to stderr past the test harness's capture, and aborts.
fn last_words(text: String) {
    system_call(libc::SYS_write, &[2, text.as_ptr() as usize, text.len()]).unwrap();
    std::process::abort()
}

/// The message without its backtrace.
fn headline(fault: Fault) -> String {
    fault.to_string().split("\nguest backtrace:").next().unwrap().to_owned()
}

both_backends!(
    #[test]
    fn a_memory_fault_names_address_access_program_and_symbol() {
        sandboxes!(SB);
        // SAFETY: these run in a guest, where a bad address is a fault.
        let (write, read) = unsafe {
            (SB.call(|()| bugs::write_wild(), ()), SB.call(|()| bugs::read_at(WILD_ADDRESS), ()))
        };
        let program = std::env::current_exe().unwrap();
        for (fault, access, symbol) in [
            (write.unwrap_err(), "write", "bug_write_"),
            (read.unwrap_err(), "read", "bug_read_at"),
        ] {
            assert_eq!(fault.address(), Some(WILD_ADDRESS));
            let text = headline(fault);
            assert_mentions(&text, &format!("invalid {access} at {WILD_ADDRESS:#x}"));
            assert_mentions(&text, &format!(" in {symbol}"));
            assert_mentions(&text, &format!("({}+0x", program.file_name().unwrap().display()));
        }
    }

    #[test]
    fn a_fault_in_a_library_names_it() {
        unsafe extern "C" {
            fn rand_r(seed: *mut u32) -> i32;
        }
        sandboxes!(SB);
        // SAFETY: this runs in a guest, where a bad address is a fault.
        let seed = |()| unsafe { rand_r(black_box(WILD_ADDRESS) as *mut u32) };
        // musl is a part of the program.
        let file = if IS_MUSL { "suite-" } else { "libc.so.6+0x" };
        assert_mentions(headline(SB.call(seed, ()).unwrap_err()), &format!(" in rand_r ({file}"));
    }

    #[test]
    fn the_last_lines_on_stderr_come_with_the_fault_and_with_no_later_one() {
        alone!();
        sandboxes!(SB);
        let fault = SB.call(last_words, "one\ntwo\nthree\nfour\n".into()).unwrap_err();
        assert!(headline(fault).ends_with("last on stderr: two | three | four"));
        let next = headline(SB.call(last_words, String::new()).unwrap_err());
        assert!(!next.contains("stderr:"), "{next}");
    }

    #[test]
    fn a_guests_text_is_escaped_and_bounded() {
        alone!();
        sandboxes!(SB);
        let hostile = "\x1b[2J\r\u{202e}".repeat(10_000);
        let panic = |text: String| -> () { panic!("{text}") };
        for fault in [SB.call(last_words, hostile.clone()), SB.call(panic, hostile)] {
            let text = headline(fault.unwrap_err());
            assert_mentions(&text, r"\u{1b}[2J\r\u{202e}");
            assert!(text.is_ascii() && !text.contains(char::is_control), "{text:?}");
            assert!(text.len() < 4096, "{}", text.len());
        }
    }
);
