//! What a service needs: sandboxes made at run time, sessions, and bounds under overload.

use std::sync::mpsc::{self, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use sandgate::{Callback, Handle, SandboxBuilder};
use sandgate_fixtures::{bugs, ordinary};

use crate::harness::*;

/// Waits for room for this many sandboxes, and defines `builder()` for them.
macro_rules! builders {
    ($count:expr) => {
        needs_backend!();
        let _lease = Lease::for_builders(BACKEND, $count);
        fn builder() -> SandboxBuilder {
            Sandbox::builder("tenant").backend(BACKEND)
        }
    };
}

mod arguments;
mod cancelling;
mod deadlines;
#[cfg(feature = "async")]
mod futures;
mod recycling;
mod sessions;
mod shedding;
mod tenants;

/// Longer than any test may take.
const FOR_EVER: Duration = Duration::from_secs(3600);

/// A limit that a test waits for, within which a guest that is ready serves a short call.
fn short() -> Duration {
    let is_crowded = std::env::var_os("SANDGATE_TEST_CROWDED").is_some();
    Duration::from_secs(match scaled(100) {
        _ if is_crowded => 6,
        100 => 1,
        _ => 3,
    })
}

/// A fresh guest answers 1.
#[sandboxed(in = sandbox)]
fn next(sandbox: &Sandbox) -> Result<u32, Fault> {
    Ok(ordinary::count())
}

#[sandboxed(in = sandbox)]
fn spin(sandbox: &Sandbox) -> Result<(), Fault> {
    bugs::spin();
    Ok(())
}

#[sandboxed(in = sandbox)]
fn call_back(sandbox: &Sandbox, work: Callback<'_, (), ()>) -> Result<(), Fault> {
    work.call(());
    Ok(())
}

#[sandboxed(in = sandbox)]
fn keep(sandbox: &Sandbox, value: u32) -> Result<Handle<u32>, Fault> {
    Ok(Handle::new(value))
}

#[sandboxed]
fn read(handle: &Handle<u32>) -> Result<u32, Fault> {
    Ok(handle.with(|value| *value))
}

/// A call that is blocked in the host's callback, as on a stalled client.
struct Stalled<'scope>(Sender<()>, ScopedJoinHandle<'scope, Result<(), Fault>>);

impl<'scope> Stalled<'scope> {
    fn new(scope: &'scope Scope<'scope, '_>, sandbox: &'scope Sandbox) -> Self {
        let ((release, released), (enter, entered)) = (mpsc::channel(), mpsc::channel());
        let call = scope.spawn(move || {
            let mut stall = |()| {
                enter.send(()).unwrap();
                _ = released.recv();
            };
            call_back(sandbox, Callback::new(&mut stall))
        });
        entered.recv().expect("the call should have reached its callback");
        Self(release, call)
    }

    fn finish(self) -> Result<(), Fault> {
        drop(self.0);
        self.1.join().unwrap()
    }
}

fn add_byte(file: std::path::PathBuf) {
    use std::io::Write;
    std::fs::File::options().create(true).append(true).open(file).unwrap().write_all(b"x").unwrap();
}

fn starts_in(scratch: &Scratch) -> u64 {
    scratch.join("starts").metadata().unwrap().len()
}

/// Starts the guest, however many deadlines that takes.
fn warm(sandbox: &Sandbox) {
    wait_until("a guest has started", || sandbox.warm_up().is_ok());
}
