//! Unless `none` is chosen, every way to run a function fails, and says why.

use std::io;
use std::time::{Duration, Instant};

use pollster::block_on;
use sandgate::{Callback, Dir, FaultKind, Sandbox, Shared};
use sandgate_portable::capabilities::*;
use sandgate_portable::interfaces::*;
use sandgate_portable::optional::*;
use sandgate_portable::settings::*;
use sandgate_portable::values::*;
use sandgate_portable::{bodies_run, facades, ran};

use crate::support::{Scratch, assert_unavailable, caught};

const ADVICE: &str = "to run functions with no protection, set SANDGATE_BACKEND=none";

#[track_caller]
fn refused<T>(result: Result<T, impl Into<io::Error>>) {
    assert_unavailable(result, ADVICE);
    assert_eq!(bodies_run(), 0);
}

#[test]
fn functions_of_data() {
    refused(caught(|| add(1, 2)));
    refused(caught(|| parse("1")));
    refused(is_in_guest());
    refused(join((c"a", None), &[], "".into(), "", "", 1));
    // SAFETY: the index is in range.
    refused(unsafe { pick([0; 40], 0) });
    refused(swap((1, "a".into())));
    refused(swap_nested((1, "a".into())));
    refused(reversed(vec![1]));
    refused(checked(1).map_err(|error| error.downcast::<sandgate::Fault>().unwrap()));

    let (mut numbers, mut log) = ([1], String::new());
    refused(double(&mut numbers, &mut [], &mut log));
    assert_eq!((numbers, &*log), ([1], ""));
}

#[test]
fn functions_of_capabilities() {
    let scratch = Scratch::new("closed");
    let (file, dir) = (|| scratch.file("file", "text"), Dir::writable(&scratch.0).unwrap());
    let buffer = || Shared::new(&PLAIN, 1).unwrap();
    refused(new_list(&PLAIN));
    refused(invert(&buffer(), &mut buffer()));
    refused(sum_of(1, Callback::new(&mut |number| ran(number.into()))));
    refused(copy(&mut io::empty(), io::sink()));
    refused(copy_file(&file(), &mut file()));
    refused(sign(file()));
    refused(unpack(&PLAIN, "text", &dir));
    refused(block_on(prepend(Vec::new(), &file())));
}

#[test]
fn interfaces_and_facades() {
    refused(text::shout("a"));
    refused(strlen(c"a"));
    refused(BookProxy::new(Vec::new()));
    refused(Text::new());
    assert_eq!((facades::own::negate(1), facades::sdrad::negate(1)), (0, 0));
    refused(facades::crust::accumulate(1));
}

#[test]
fn a_sandboxs_own_methods() {
    let built = built(&Sandbox::builder("callee").build());
    for sandbox in [&CONFIGURED, &CBOR, &IPC, &*built] {
        refused(echo(sandbox, 1));
        refused(sandbox.call(ran, 1));
        refused(sandbox.warm_up());
        refused(sandbox.active_backend());
        refused(sandbox.snapshot(ran, 1));
        refused(sandbox.setup(ran, ()));
        refused(sandbox.session());
        refused(sandbox.session_until(Instant::now() + Duration::from_secs(600)));
        refused(block_on(sandbox.session_async()));

        let report = sandbox.report().to_string();
        assert!(report.contains("unavailable: ") && report.ends_with(ADVICE), "{report}");
        assert!(sandbox.stats().faults_of(FaultKind::Unavailable) >= 2);
        assert!(sandbox.refusals().is_empty());
        sandbox.cancel();
        sandbox.reset();
        sandbox.shutdown();
    }
}

#[test]
fn a_sandbox_that_pins_none_runs() {
    assert!(UNPROTECTED.call(|()| sandgate::in_guest(), ()).unwrap());
}

#[test]
fn an_unprotected_guest_cannot_run_another_sandboxs_function() {
    static CALLER: Sandbox =
        Sandbox::named("caller").backend(sandgate::Backend::None).allow_calls(&[&PLAIN]);
    refused(CALLER.call(|()| is_in_guest(), ()).unwrap());
}
