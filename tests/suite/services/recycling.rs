//! Replacing guests that have served long, and letting go of idle ones.

use std::thread;
use std::time::Instant;

use super::*;

both_backends!(
    #[test]
    fn a_guest_serves_its_calls_and_the_next_runs_the_setups() {
        builders!(1);
        for settings in [builder(), builder().spares(1)] {
            let sandbox = settings.max_calls(3).build();
            sandbox.setup(|()| _ = ordinary::count(), ()).unwrap();
            assert_eq!([(); 7].map(|()| next(&sandbox).unwrap()), [2, 3, 4, 2, 3, 4, 2]);
            assert_eq!(sandbox.stats().restarts, 2);
        }
    }

    #[test]
    fn a_guest_serves_on_for_as_long_as_it_has_a_handle() {
        builders!(1);
        #[sandboxed]
        fn take(handle: Handle<u32>) -> u32 {
            handle.into_inner()
        }
        let sandbox = builder().max_calls(1).build();
        for give_up in [drop, |handle| assert_eq!(take(handle), 7)] {
            let handle = keep(&sandbox, 7).unwrap();
            assert_eq!([(); 3].map(|()| next(&sandbox).unwrap()), [1, 2, 3]);
            assert_eq!(read(&handle).unwrap(), 7);
            give_up(handle);
            assert_eq!([(); 2].map(|()| next(&sandbox).unwrap()), [1, 1]);
        }
    }

    #[test]
    fn an_idle_guest_goes_but_never_early_and_not_with_a_handle() {
        builders!(1);
        let timeout = Duration::from_millis(50);
        let sandbox = builder().idle_timeout(timeout).build();
        let until_gone = || wait_until("the guest has gone", || sandbox.stats().idle == 0);
        warm(&sandbox);
        let before_call = Instant::now();
        assert_eq!(next(&sandbox).unwrap(), 1);
        until_gone();
        assert!(before_call.elapsed() >= timeout);

        let handle = keep(&sandbox, 7).unwrap();
        assert_eq!(next(&sandbox).unwrap(), 1);
        thread::sleep(timeout * 4);
        assert_eq!(read(&handle).unwrap(), 7);
        thread::sleep(timeout * 4);
        drop(handle);
        until_gone();

        sandbox.call(thread::sleep, timeout * 4).unwrap();
        let session = sandbox.session().unwrap();
        assert_eq!(next(&session).unwrap(), 1);
        thread::sleep(timeout * 4);
        assert_eq!(next(&session).unwrap(), 2);
        drop(session);
        until_gone();
        assert_eq!(sandbox.stats().faults, 0);
    }

    #[test]
    fn idle_tenants_give_their_keys_to_others() {
        alone!();
        builders!(1);
        let tenants = [(); 16].map(|()| builder().idle_timeout(Duration::from_millis(5)).build());
        for tenant in &tenants {
            assert_eq!(next(tenant).unwrap(), 1);
            wait_until("the guest has gone", || tenant.stats().idle == 0);
        }
    }
);
