//! Descriptors and directories on the other ways that a call can take.

#[cfg(feature = "async")]
use std::io::Read;
use std::io::Write;
use std::os::fd::OwnedFd;

use sandgate::Dir;

use super::*;

#[cfg(feature = "async")]
pub fn run<R>(future: impl Future<Output = R>) -> R {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn join(lent: &File, dir: &Dir, mut given: File) -> io::Result<File> {
    let text = io::read_to_string(lent)? + &fs::read_to_string(dir.path().join("file"))?;
    given.write_all(text.as_bytes())?;
    File::open(dir.path().join("file"))
}

/// Checks a function that leads to [`join`].
fn assert_joins(call: impl FnOnce(&File, &Dir, File) -> io::Result<File>) {
    let ((scratch, path), (reader, writer)) = (scratch_with_file(), io::pipe().unwrap());
    let (lent, dir) = (File::open(path).unwrap(), Dir::read_only(&*scratch).unwrap());
    let returned = call(&lent, &dir, OwnedFd::from(writer).into()).unwrap();
    assert_eq!(io::read_to_string(returned).unwrap(), TEXT);
    assert_eq!(io::read_to_string(reader).unwrap(), TEXT.repeat(2));
}

/// Declares `joined`, which runs [`join`] in a sandbox.
macro_rules! joined_in {
    ($sandbox:ident) => {
        #[sandboxed(in = $sandbox)]
        fn joined(lent: &File, dir: &Dir, given: File) -> io::Result<File> {
            join(lent, dir, given)
        }
    };
}

both_backends!(
    #[test]
    fn fresh_guests_from_a_snapshot_spares_and_templates_leak_nothing() {
        alone!();
        sandboxes!(SB.transient().spares(1).memory_limit(256 << 20));
        joined_in!(SB);
        (0..12).for_each(|_| assert_joins(joined));
        SB.snapshot(|()| (), ()).unwrap();
        let round = || {
            (0..3).for_each(|_| assert_joins(joined));
            SB.shutdown();
        };
        round();
        let before = Usage::now();
        round();
        before.assert_no_growth();
    }

    #[test]
    fn a_session_keeps_its_guest_across_loans() {
        #[sandboxed(in = sandbox)]
        fn joined(sandbox: &Sandbox, lent: &File, dir: &Dir, given: File) -> io::Result<File> {
            join(lent, dir, given)
        }
        sandboxes!(SB);
        let session = SB.session().unwrap();
        for calls in 1..3 {
            assert_joins(|lent, dir, given| joined(&session, lent, dir, given));
            assert_eq!(session.call(|()| sandgate_fixtures::ordinary::count(), ()).unwrap(), calls);
        }
    }

    #[test]
    fn a_proxys_methods_take_them() {
        sandboxes!(SB);
        struct Log(File);
        #[sandboxed(in = SB)]
        impl Log {
            fn new(file: File) -> Self {
                Self(file)
            }

            fn add(&mut self, lent: &File, dir: &Dir) -> io::Result<File> {
                join(lent, dir, self.0.try_clone()?)
            }

            fn close(self) {}
        }
        assert_joins(|lent, dir, given| {
            let mut log = LogProxy::new(given);
            (log.add(lent, dir), log.close()).0
        });
    }

    #[test]
    fn a_guest_passes_on_what_it_holds() {
        sandboxes!(INNER, OUTER.allow_calls(&[&INNER]));
        joined_in!(INNER);
        #[sandboxed(in = OUTER)]
        fn relay(lent: &File, dir: &Dir, given: File) -> io::Result<File> {
            joined(lent, dir, given)
        }
        assert!(survives(&INNER, || assert!(survives(&OUTER, || assert_joins(relay)))));
    }

    #[test]
    fn a_loan_cannot_be_parked_in_another_sandbox() {
        sandboxes!(INNER, OUTER.allow_calls(&[&INNER]));
        #[sandboxed(in = INNER)]
        fn park(file: File) -> Result<(), Fault> {
            std::mem::forget(file);
            Ok(())
        }
        #[sandboxed(in = INNER)]
        fn open(dir: &Dir) -> io::Result<File> {
            File::open(dir.path().join("file"))
        }
        #[sandboxed(in = OUTER)]
        fn give_away(lent: &File, dir: &Dir) -> [String; 4] {
            [
                park(lent.try_clone().unwrap()).unwrap_err().to_string(),
                park(File::open(dir.path()).unwrap()).unwrap_err().to_string(),
                park(open(dir).unwrap()).unwrap_err().to_string(),
                open(&Dir::read_only("/").unwrap()).unwrap_err().to_string(),
            ]
        }
        #[sandboxed(in = OUTER)]
        fn keep_what_returns(dir: &Dir) {
            std::mem::forget(open(dir).unwrap());
        }
        let ((scratch, _), (_other, path)) = (scratch_with_file(), scratch_with_file());
        let dir = Dir::read_only(&*scratch).unwrap();
        let [copy, top, returned, own] = give_away(&File::open(path).unwrap(), &dir);
        [copy, top, returned].iter().for_each(|text| assert_mentions(text, "only on loan"));
        assert_mentions(own, "a Dir that it was lent");
        assert!(!survives(&OUTER, || keep_what_returns(&dir)));
    }

    #[cfg(feature = "async")]
    #[test]
    fn an_async_call_has_its_own_copies_and_leaks_none_when_it_is_dropped() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        async fn joined(lent: &File, dir: &Dir, given: File) -> io::Result<File> {
            join(lent, dir, given)
        }
        #[sandboxed(in = SB)]
        async fn hang(mut pipe: &File, _dir: &Dir) -> io::Result<File> {
            pipe.write_all(b"x")?;
            sandgate_fixtures::bugs::spin();
            unreachable!()
        }
        fn sendable<F: Send>(future: F) -> F {
            future
        }
        let round = || {
            assert_joins(|lent, dir, given| run(sendable(joined(lent, dir, given))));
            let ((mut reader, writer), scratch) = (io::pipe().unwrap(), Scratch::new());
            let (pipe, dir) =
                (File::from(OwnedFd::from(writer)), Dir::writable(&*scratch).unwrap());
            let mut call = Box::pin(hang(&pipe, &dir));
            let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
            assert!(call.as_mut().poll(context).is_pending());
            reader.read_exact(&mut [0]).unwrap();
            drop(call);
            drop((pipe, dir));
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
            SB.shutdown();
        };
        round();
        let before = Usage::now();
        round();
        Usage { threads: usize::MAX, mappings: usize::MAX / 2, ..before }.assert_no_growth();
    }
);

#[cfg(feature = "none")]
#[test]
fn they_work_without_protection() {
    const BACKEND: Backend = Backend::Process;
    alone!("SANDGATE_BACKEND" = "none");
    static SB: Sandbox = Sandbox::named("none");
    joined_in!(SB);
    assert_joins(joined);
    assert_mentions(SB.report(), "NOTHING IS ENFORCED");
}

#[cfg(feature = "ipc-channel")]
#[test]
fn they_work_over_ipc_channel() {
    const BACKEND: Backend = Backend::Process;
    sandboxes!(SB.transport(sandgate::Transport::IpcChannel));
    joined_in!(SB);
    assert!(survives(&SB, || assert_joins(joined)));
}
