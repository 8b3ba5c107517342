//! `Start::Fork`, the ipc-channel transport and the `none` backend.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use sandgate::Start;

use crate::harness::*;

const BACKEND: Backend = Backend::Process;

#[test]
fn a_forked_guest_sees_the_host_as_it_was_at_the_start_also_after_a_fault() {
    alone!();
    static VALUE: AtomicU32 = AtomicU32::new(0);
    sandboxes!(SB.start(Start::Fork));
    // Where mpk works, this puts its signal wrappers in the memory that is forked.
    sandgate::default_sandbox!().warm_up().unwrap();
    VALUE.store(7, SeqCst);
    SB.warm_up().unwrap();
    VALUE.store(8, SeqCst);
    let next = || SB.call(|()| VALUE.fetch_add(10, SeqCst), ()).unwrap();
    assert_eq!((next(), next()), (7, 17));
    assert_eq!(kind_of(SB.call::<(), ()>(|()| std::process::abort(), ())), FaultKind::Abort);
    assert_eq!((next(), VALUE.load(SeqCst)), (7, 8));
}

#[test]
fn a_forked_guest_cannot_use_the_hosts_descriptors() {
    alone!();
    sandboxes!(SB.start(Start::Fork));
    let file = File::open("/dev/zero").unwrap();
    let read = |number| {
        // SAFETY: the guest is discarded before anything else could use the number.
        unsafe { File::from_raw_fd(number) }.read(&mut [0]).map_err(|error| error.raw_os_error())
    };
    assert_eq!(SB.call(read, file.as_raw_fd()).unwrap(), Err(Some(libc::EBADF)));
}

#[cfg(any(feature = "ipc-channel", feature = "none"))]
/// Runs every kind of message through a sandbox, before and after a fault.
macro_rules! exercise {
    ($sandbox:ident) => {
        use sandgate::{Callback, Handle, Shared};

        #[sandboxed(in = $sandbox)]
        fn mix(
            bytes: &[u8],
            counts: &mut [u32],
            buffer: &mut Shared,
            double: Callback<'_, u32, u32>,
        ) -> Result<(Handle<u32>, Vec<u8>), Fault> {
            assert!(sandgate::in_guest());
            counts[1] = double.call(counts[0]);
            buffer[0] += 1;
            Ok((Handle::new(counts[1]), bytes.iter().rev().copied().collect()))
        }

        #[sandboxed(in = $sandbox)]
        fn value(handle: &Handle<u32>) -> Result<u32, Fault> {
            Ok(handle.with(|value| *value))
        }

        let mut buffer = Shared::new(&$sandbox, 1).unwrap();
        for (round, len) in [0, 100, 3 << 20].into_iter().enumerate() {
            let (bytes, mut counts): (Vec<u8>, _) =
                ((0..len).map(|index| index as u8).collect(), [21, 0]);
            let (handle, reversed) =
                mix(&bytes, &mut counts, &mut buffer, Callback::new(&mut |n| 2 * n)).unwrap();
            assert!(reversed.iter().eq(bytes.iter().rev()));
            let mut calls = [0];
            buffer.read_at(0, &mut calls);
            assert_eq!((counts, value(&handle).unwrap(), calls), ([21, 42], 42, [round as u8 + 1]));

            let fault = $sandbox.call::<(), ()>(|()| panic!("planted"), ()).unwrap_err();
            assert_eq!(fault.kind(), FaultKind::Panic);
            assert_mentions(fault, "planted");
            assert_eq!(kind_of(value(&handle)), FaultKind::StaleHandle);
        }
        assert!(!sandgate::in_guest());
    };
}

#[cfg(feature = "ipc-channel")]
mod ipc_channel {
    use sandgate::{Threat, Transport};

    use super::*;

    #[test]
    fn every_kind_of_message_crosses() {
        sandboxes!(SB.transport(Transport::IpcChannel));
        exercise!(SB);
        assert_mentions(SB.report(), "transport: ipc-channel");
    }

    #[test]
    fn a_timeout_ends_a_call() {
        sandboxes!(
            SB.transport(Transport::IpcChannel).timeout(std::time::Duration::from_millis(200))
        );
        assert_eq!(
            kind_of(SB.call(|()| std::thread::sleep(std::time::Duration::MAX), ())),
            FaultKind::Timeout
        );
    }

    #[test]
    fn hostile_code_refuses_it() {
        sandboxes!(SB.transport(Transport::IpcChannel).threat(Threat::HostileCode));
        let fault = SB.warm_up().unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Unavailable);
        assert_mentions(fault, "refuses ipc-channel");
    }
}

#[cfg(feature = "none")]
mod none {
    use super::*;

    #[test]
    fn the_variable_runs_functions_in_the_host() {
        alone!("SANDGATE_BACKEND" = "none");
        static SB: Sandbox = Sandbox::named("unprotected");
        static VALUE: AtomicU32 = AtomicU32::new(0);
        exercise!(SB);
        SB.call(|value| VALUE.store(value, SeqCst), 5).unwrap();
        assert_eq!((VALUE.load(SeqCst), SB.active_backend().unwrap()), (5, Backend::None));
        assert_mentions(SB.report(), "NOTHING IS ENFORCED");
    }

    #[test]
    fn the_report_names_the_settings_that_do_nothing() {
        alone!("SANDGATE_BACKEND" = "none");
        static SB: Sandbox = Sandbox::named("unprotected").temp_dir(1).env(&[("GUESTS", "1")]);
        assert!(SB.call(|()| std::env::var("GUESTS").is_err(), ()).unwrap());
        assert_mentions(SB.report(), "not applied: temp_dir, env;");
    }

    #[test]
    fn a_guest_keeps_to_one_thread_whoever_calls_and_takes_it_along_when_it_goes() {
        alone!("SANDGATE_BACKEND" = "none");
        static SB: Sandbox = Sandbox::named("unprotected");
        // SAFETY: the call has no precondition.
        let thread = || SB.call(|()| unsafe { libc::gettid() }, ()).unwrap();
        assert_eq!(std::thread::spawn(thread).join().unwrap(), thread());

        // A thread that the guest started may still use the frames of a call that was abandoned.
        #[sandboxed(in = SB)]
        fn lend_a_local(abandon: sandgate::Callback<'_, (), ()>) {
            let local = AtomicU32::new(7);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    wait_until("the call is abandoned", || SEEN.load(SeqCst) == 1);
                    SEEN.store(local.load(SeqCst), SeqCst);
                });
                abandon.call(());
            })
        }
        static SEEN: AtomicU32 = AtomicU32::new(0);
        let abandon = || lend_a_local(sandgate::Callback::new(&mut |()| panic!("planted")));
        assert!(std::panic::catch_unwind(abandon).is_err());
        SEEN.store(1, SeqCst);
        wait_until("the thread has read the local", || SEEN.load(SeqCst) == 7);

        let usage = Usage::now();
        for _ in 0..20 {
            assert_eq!(kind_of(SB.call::<(), ()>(|()| panic!("planted"), ())), FaultKind::Panic);
            assert_works(&SB);
            SB.reset();
            // In each round, because glibc keeps a stack and an arena for every thread that
            // overlaps with another.
            Usage { resident_kib: usize::MAX / 2, ..usage }.assert_no_growth();
        }
    }

    #[test]
    fn each_guest_starts_from_the_snapshot() {
        alone!("SANDGATE_BACKEND" = "none");
        static SB: Sandbox = Sandbox::named("unprotected").transient();
        thread_local!(static STATE: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });
        SB.snapshot(|value| STATE.set(value), 7).unwrap();
        assert_eq!([(); 3].map(|()| SB.call(|()| STATE.take(), ()).unwrap()), [7; 3]);
    }

    #[test]
    fn a_pinned_backend_wins_over_the_variable() {
        alone!("SANDGATE_BACKEND" = "none");
        sandboxes!(SB);
        assert_eq!(SB.active_backend().unwrap(), Backend::Process);
    }
}

#[test]
fn a_forked_guest_cannot_write_the_hosts_shared_mappings() {
    alone!();
    sandboxes!(SB.start(Start::Fork));
    let (rights, shared) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel picks the place, and the page is never unmapped.
    let word = unsafe {
        &*libc::mmap(std::ptr::null_mut(), 4096, rights, shared, -1, 0).cast::<AtomicU32>()
    };
    // SAFETY: the write is the planted bug, which the sandbox contains.
    let _ = SB
        .call(|address| unsafe { (address as *mut u32).write_volatile(7) }, word.as_ptr() as usize);
    assert_eq!((word.load(SeqCst), SB.stats().calls), (0, 1));
}
