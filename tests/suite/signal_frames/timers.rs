//! A guest's timers and pending signals outlast a call, and cost its host little.

use std::thread;

use libc::SIGALRM;

use super::*;
use crate::harness::*;

both_backends!(
    #[test]
    fn a_signal_between_calls_is_not_lost() {
        sandboxes!(SB.timeout(LONG));
        let arm = |is_handled: bool| {
            if is_handled {
                handle(SIGALRM, libc::SA_RESETHAND, count_signal);
            }
            system_call(libc::SYS_setitimer, &[0, [0, 0, 0, 20_000usize].as_ptr() as usize])
                .unwrap();
        };
        let count = || SB.call(|()| COUNT.load(SeqCst), ());
        SB.call(arm, true).unwrap();
        wait_until("the handler has run", || count().unwrap() == 1);
        let mut fault = SB.call(arm, false).err();
        wait_until("the signal has ended the guest", || {
            fault = fault.take().or_else(|| count().err());
            fault.is_some()
        });
        assert_eq!(fault.unwrap().signal(), Some(SIGALRM));
    }

    #[test]
    fn a_guests_timer_interrupts_nothing_of_the_hosts_and_goes_with_it() {
        alone!();
        sandboxes!(SB.timeout(LONG));
        assert_works(&SB);
        let threads = Usage::now().threads;
        SB.call(|()| (handle(SIGALRM, libc::SA_RESTART, count_signal), tick_every(100)).1, ())
            .unwrap();
        while SB.call(|()| COUNT.load(SeqCst), ()).unwrap() < scaled(2000) {
            let nap = [0, 1000usize];
            assert_eq!(system_call(libc::SYS_nanosleep, &[nap.as_ptr() as usize]), Ok(0));
        }
        assert_eq!(COUNT.load(SeqCst), 0);
        crash(&SB);
        // `SIGALRM` would now be fatal.
        SB.call(|()| thread::sleep(Duration::from_millis(20)), ()).unwrap();
        assert!(BACKEND != Backend::Mpk || Usage::now().threads <= threads);
    }
);

/// What a guest leaves in the host's memory and descriptors is bounded. A worker has the kernel's limits.
#[test]
fn the_monitor_keeps_only_so_much_for_a_guests_signals() {
    const BACKEND: Backend = Backend::Mpk;
    sandboxes!(SB.timeout(LONG));
    let flood = |()| {
        let first_error = |attempt: &dyn Fn() -> Answer| (0..10_000).find_map(|_| attempt().err());
        let (own, mut id) = (std::process::id() as usize, 0i32);
        let id = &raw mut id as usize;
        let reader =
            || system_call(libc::SYS_signalfd4, &[usize::MAX, &raw const WORD as usize, 8]);
        block(!0);
        [
            first_error(&|| system_call(libc::SYS_tgkill, &[own, own, 40])),
            first_error(&|| system_call(libc::SYS_timer_create, &[0, 0, id])),
            first_error(&|| reader().and_then(|number| system_call(libc::SYS_close, &[number]))),
            first_error(&reader),
        ]
    };
    let expected = [Some(libc::EAGAIN), Some(libc::EAGAIN), None, Some(libc::EMFILE)];
    assert_eq!(SB.call(flood, ()).unwrap(), expected);
}
