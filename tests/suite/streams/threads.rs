//! With `+ Send`, any thread of the guest may use a stream.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use sandgate_fixtures::bugs;

use super::*;

/// Reads on one thread and writes on another, while this one calls `meanwhile`.
fn pipeline(
    input: &mut (dyn Read + Send),
    output: &mut (dyn Write + Send),
    meanwhile: impl FnOnce(),
) -> io::Result<()> {
    let (sender, pieces) = mpsc::sync_channel::<Vec<u8>>(2);
    thread::scope(|scope| {
        let reading = scope.spawn(move || {
            loop {
                let mut piece = Vec::new();
                if input.take(3000).read_to_end(&mut piece)? == 0 || sender.send(piece).is_err() {
                    return io::Result::Ok(());
                }
            }
        });
        let writing = scope.spawn(move || pieces.iter().try_for_each(|it| output.write_all(&it)));
        meanwhile();
        reading.join().unwrap().and(writing.join().unwrap())
    })
}

/// Declares a function that copies with [`pipeline`].
macro_rules! copy_in {
    ($sandbox:ident, $name:ident) => {
        #[sandboxed(in = $sandbox)]
        fn $name(input: &mut (dyn Read + Send), output: &mut (dyn Write + Send)) -> io::Result<()> {
            pipeline(input, output, || ())
        }
    };
}

fn assert_copies(copy: fn(&mut (dyn Read + Send), &mut (dyn Write + Send)) -> io::Result<()>) {
    let (input, mut output) = (pattern(30_000), Vec::new());
    copy(&mut &input[..], &mut output).unwrap();
    assert!(output == input);
}

both_backends!(
    #[test]
    fn threads_use_streams_while_the_body_waits_and_stays_on_its_own_thread() {
        sandboxes!(SB);
        thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
        #[sandboxed(in = SB)]
        fn copy(input: &mut (dyn Read + Send), output: &mut (dyn Write + Send)) -> u32 {
            // SAFETY: these calls have no preconditions.
            let is_main = || assert_eq!(unsafe { libc::gettid() }, unsafe { libc::getpid() });
            pipeline(input, output, is_main).unwrap();
            CALLS.replace(CALLS.get() + 1)
        }
        let (input, caller) = (pattern(30_000), thread::current().id());
        for earlier in 0..scaled(60) as u32 {
            let (mut rest, mut output) = (&input[..], Vec::new());
            let mut on_the_caller = reader(|buffer| {
                assert_eq!(thread::current().id(), caller);
                rest.read(buffer)
            });
            assert_eq!(copy(&mut on_the_caller, &mut output), earlier);
            assert!(output == input);
            assert_eq!(SB.call(|()| CALLS.get(), ()).unwrap(), earlier + 1);
        }
    }

    #[test]
    fn a_thread_from_an_earlier_call_reads_while_the_body_spins() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn on_the_pool(input: &mut (dyn ReadSeek + Send)) -> Vec<u8> {
            static POOL: std::sync::LazyLock<rayon::ThreadPool> = std::sync::LazyLock::new(|| {
                rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap()
            });
            let (mut bytes, is_done) = (vec![0; 100], AtomicBool::new(false));
            POOL.in_place_scope(|scope| {
                scope.spawn(|_| {
                    bytes.chunks_mut(2).for_each(|two| input.read_exact(two).unwrap());
                    is_done.store(true, SeqCst);
                });
                while !is_done.load(SeqCst) {
                    std::hint::spin_loop();
                }
            });
            bytes
        }
        let mut input = Cursor::new(pattern(1000));
        let parts = [(); 3].map(|()| on_the_pool(&mut input));
        assert_eq!((parts.concat(), input.position()), (pattern(300), 300));
    }

    #[test]
    fn the_body_makes_callbacks_and_nested_calls_meanwhile() {
        sandboxes!(INNER, OUTER.allow_calls(&[&INNER]));
        #[sandboxed(in = INNER)]
        fn ask(text: String, callback: Callback<'_, String, String>) -> String {
            callback.call(text)
        }
        #[sandboxed(in = OUTER)]
        fn busy(
            input: &mut (dyn Read + Send),
            output: &mut (dyn Write + Send),
            host: Callback<'_, String, String>,
        ) -> io::Result<()> {
            pipeline(input, output, || {
                for turn in 0..scaled(100) {
                    // Some outgrow the part of the mailbox that is mapped.
                    let text = "x".repeat(turn * 5000);
                    let answer = ask(text.clone(), Callback::new(&mut |text| host.call(text)));
                    assert!(answer == text + "!");
                }
            })
        }
        let (input, mut output) = (pattern(scaled(1_000_000)), Vec::new());
        busy(&mut &input[..], &mut output, Callback::new(&mut |text| text + "!")).unwrap();
        assert!(output == input);
    }

    #[test]
    fn a_nested_guests_threads_use_streams_that_a_guest_with_threads_passes_on() {
        sandboxes!(INNER, OUTER.allow_calls(&[&INNER]));
        copy_in!(INNER, inner);
        #[sandboxed(in = OUTER)]
        fn outer(input: &mut (dyn Read + Send), output: &mut (dyn Write + Send)) -> io::Result<()> {
            pipeline(&mut input.take(10_000), output, || ())?;
            inner(input, output)
        }
        assert_copies(outer);
    }

    #[test]
    fn a_fault_on_either_thread_or_a_timeout_ends_the_call() {
        sandboxes!(SB.timeout(TIMEOUT));
        copy_in!(SB, copy);
        #[sandboxed(in = SB)]
        fn fail(input: &mut (dyn Read + Send), how: u8) -> Result<(), Fault> {
            thread::scope(|scope| {
                scope.spawn(|| {
                    while input.read(&mut [0]).is_ok() {
                        match how {
                            // SAFETY: it ends only the guest.
                            0 => unsafe { bugs::write_wild() },
                            1 => bugs::spin(),
                            _ => {}
                        }
                    }
                });
                if how == 2 {
                    thread::sleep(Duration::from_millis(5));
                    // SAFETY: as above.
                    unsafe { bugs::write_wild() };
                }
            });
            Ok(())
        }
        for (how, kind) in [(0, FaultKind::Memory), (1, FaultKind::Timeout), (2, FaultKind::Memory)]
        {
            assert_eq!(kind_of(fail(&mut io::repeat(0), how)), kind);
            assert_copies(copy);
        }
        let call = || copy(&mut reader(|_| panic_any(7u32)), &mut io::sink());
        assert_eq!(catch_unwind(AssertUnwindSafe(call)).unwrap_err().downcast_ref(), Some(&7u32));
        assert_copies(copy);
    }

    #[test]
    fn a_signal_from_a_reading_thread_reaches_the_bodys_thread() {
        sandboxes!(SB);
        thread_local!(static HANDLED: AtomicBool = const { AtomicBool::new(false) });
        extern "C" fn handle(_: i32) {
            HANDLED.with(|handled| handled.store(true, SeqCst));
        }
        #[sandboxed(in = SB)]
        fn wait_for_signal(input: &mut (dyn Read + Send)) -> u8 {
            // SAFETY: the handler only sets a flag, and the body's thread outlives the other.
            unsafe { libc::signal(libc::SIGUSR1, handle as extern "C" fn(i32) as usize) };
            let body = ThreadHandle::current();
            let mut byte = [0];
            thread::scope(|scope| {
                scope.spawn(|| {
                    input.read_exact(&mut byte).unwrap();
                    // SAFETY: as above.
                    unsafe { libc::pthread_kill(body.raw(), libc::SIGUSR1) };
                });
                while !HANDLED.with(|handled| handled.swap(false, SeqCst)) {
                    std::hint::spin_loop();
                }
            });
            byte[0]
        }
        assert_eq!([1, 2, 3].map(|byte| wait_for_signal(&mut io::repeat(byte))), [1, 2, 3]);
    }

    #[test]
    fn cancel_frees_the_instance_while_a_threads_read_is_blocked() {
        sandboxes!(SB);
        copy_in!(SB, copy);
        let mut blocked = reader(|_| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    SB.cancel();
                    assert_copies(copy);
                });
            });
            Ok(0)
        });
        let fault = copy(&mut blocked, &mut io::sink()).unwrap_err().downcast::<Fault>().unwrap();
        assert_eq!(fault.kind(), FaultKind::Cancelled);
        assert_copies(copy);
    }
);

#[cfg(feature = "ipc-channel")]
#[test]
fn threads_use_streams_over_an_ipc_channel() {
    const BACKEND: Backend = Backend::Process;
    sandboxes!(SB.transport(sandgate::Transport::IpcChannel));
    copy_in!(SB, copy);
    assert_copies(copy);
}

#[cfg(feature = "none")]
#[test]
fn threads_use_streams_with_no_backend() {
    const BACKEND: Backend = Backend::Process;
    alone!("SANDGATE_BACKEND" = "none");
    static SB: Sandbox = Sandbox::named("unprotected");
    copy_in!(SB, copy);
    assert_copies(copy);
    assert_mentions(SB.report(), "NOTHING IS ENFORCED");
}
