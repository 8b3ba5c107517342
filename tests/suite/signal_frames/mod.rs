//! A guest's signal frames keep all its registers, and a forged one gains it nothing.
#![cfg(target_arch = "x86_64")]

mod fault_handlers;
mod forgeries;
mod interruptions;
mod timers;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, ptr};

use libc::ucontext_t;

use crate::probes::*;

const LONG: Duration = Duration::from_secs(100);
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

static COUNT: AtomicUsize = AtomicUsize::new(0);
/// What a test passes to its handler, or gets from it.
static WORD: AtomicUsize = AtomicUsize::new(0);

type Handler = extern "C" fn(i32, &libc::siginfo_t, &mut ucontext_t);

fn handle(signal: i32, flags: i32, handler: Handler) {
    // SAFETY: all zeros are a valid action, and the handlers here are fit for their signals.
    unsafe {
        let (sa_sigaction, sa_flags) = (handler as usize, flags | libc::SA_SIGINFO);
        let action = libc::sigaction { sa_sigaction, sa_flags, ..mem::zeroed() };
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

extern "C" fn count_signal(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
    COUNT.fetch_add(1, SeqCst);
}

fn raise(signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
}

fn block(set: u64) {
    let args = [libc::SIG_BLOCK as usize, &raw const set as usize, 0, 8];
    system_call(libc::SYS_rt_sigprocmask, &args).unwrap();
}

/// Sends `SIGALRM` at this interval. Zero stops it.
fn tick_every(microseconds: usize) {
    let schedule = [0, microseconds, 0, microseconds];
    system_call(libc::SYS_setitimer, &[0, schedule.as_ptr() as usize]).unwrap();
}

fn use_signal_stack(bottom: usize, size: usize) {
    system_call(libc::SYS_sigaltstack, &[[bottom, 0, size].as_ptr() as usize]).unwrap();
}

fn host_pages(count: usize) -> &'static [u8] {
    let pages = map(count * PAGE, READ_WRITE).unwrap() as *mut u8;
    // SAFETY: the pages are new, and never unmapped.
    unsafe {
        pages.write_bytes(7, count * PAGE);
        std::slice::from_raw_parts(pages, count * PAGE)
    }
}
