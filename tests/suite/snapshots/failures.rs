//! Functions that return, and yet leave no state that a guest could use.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::probes::{granted, leaked};

static MODEL: Mutex<String> = Mutex::new(String::new());

fn load(path: PathBuf) -> Result<(), String> {
    *MODEL.lock().unwrap() = fs::read_to_string(path).map_err(|error| error.to_string())?;
    Ok(())
}

fn model((): ()) -> String {
    MODEL.lock().unwrap().clone()
}

both_backends!(
    #[test]
    fn an_err_is_a_failure_at_first_and_when_the_function_runs_again() {
        let scratch = Scratch::new();
        let (good, missing) = (scratch.join("good"), scratch.join("missing"));
        fs::write(&good, "weights").unwrap();
        let sandbox = Sandbox::named("model").backend(BACKEND).allow_read(granted(&scratch));
        let sandbox = leaked(sandbox.transient());
        lease!(*sandbox);
        assert_eq!(sandbox.snapshot(load, good.clone()).unwrap(), Ok(()));
        assert!(sandbox.snapshot(load, missing.clone()).unwrap().is_err());
        assert_eq!(sandbox.call(model, ()).unwrap(), "weights");

        sandbox.shutdown();
        fs::rename(&good, &missing).unwrap();
        assert_mentions(sandbox.call(model, ()).unwrap_err(), "returned `Err` this time");
        fs::rename(&missing, &good).unwrap();
        assert_eq!(sandbox.call(model, ()).unwrap(), "weights");
    }

    #[test]
    fn a_fork_handler_that_crashes_fails_the_snapshot() {
        extern "C" fn crash() {
            // SAFETY: it ends only the guest.
            unsafe { bugs::write_null() }
        }
        fn register(is_for_child: bool) {
            let handler = Some(crash as unsafe extern "C" fn());
            let (prepare, child) = if is_for_child { (None, handler) } else { (handler, None) };
            // SAFETY: the handler is a function of the program.
            assert_eq!(unsafe { libc::pthread_atfork(prepare, None, child) }, 0);
        }
        sandboxes!(SB.transient());
        SB.snapshot(|text| *MODEL.lock().unwrap() = text, "old".to_owned()).unwrap();
        for is_for_child in [true, false] {
            assert_mentions(SB.snapshot(register, is_for_child).unwrap_err(), "first guest");
            assert_eq!(SB.call(model, ()).unwrap(), "old");
        }
    }
);
