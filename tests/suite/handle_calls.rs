//! `Handle::call`.

use std::io;
use std::time::Duration;

use sandgate::Handle;
use sandgate_fixtures::bugs;

use crate::harness::*;

#[sandboxed(in = sandbox)]
fn number_in(sandbox: &Sandbox, start: u32) -> Result<Handle<u32>, Fault> {
    Ok(Handle::new(start))
}

fn add(number: &mut u32, more: u32) -> u32 {
    assert!(sandgate::in_guest());
    *number += more;
    *number
}

both_backends!(
    #[test]
    fn it_runs_in_the_instance_or_session_that_holds_the_value() {
        sandboxes!(SB.instances(2));
        let plain = number_in(&SB, 10).unwrap();
        let session = SB.session().unwrap();
        let private = number_in(&session, 20).unwrap();
        let pointer: fn(&mut u32, u32) -> u32 = add;
        assert_eq!((plain.call(add, 1).unwrap(), private.call(pointer, 2).unwrap()), (11, 22));
        assert_eq!(plain.call(|number, (a, b)| *number + a * b, (2, 3)).unwrap(), 17);

        drop(session);
        assert_eq!(kind_of(private.call(add, 1)), FaultKind::StaleHandle);
        assert_eq!(plain.call(|_, ()| 5, ()).unwrap(), 5);
    }

    #[test]
    fn it_returns_what_a_sandboxed_function_may() {
        sandboxes!(SB);
        let number = number_in(&SB, 7).unwrap();
        let text = number.call(|number, ()| Handle::new(number.to_string()), ()).unwrap();
        assert_eq!(text.call(|text, times| text.repeat(times), 2).unwrap(), "77");
        let failed = number
            .call(|number, ()| Err::<(), _>(io::Error::from_raw_os_error(*number as i32)), ());
        assert_eq!(failed.unwrap().unwrap_err().raw_os_error(), Some(7));
        #[cfg(feature = "anyhow")]
        {
            let failed = text.call(|text, ()| anyhow::Ok(text.parse::<bool>()?), ()).unwrap();
            assert_mentions(failed.unwrap_err(), "`true` or `false`");
        }
    }

    #[test]
    fn it_has_the_limits_of_the_sandbox_and_a_fault_makes_the_handle_stale() {
        sandboxes!(SB.max_message(1 << 20), HASTY.timeout(Duration::from_secs(1)));
        let number = number_in(&SB, 0).unwrap();
        let large = number.call(|_, bytes: Vec<u8>| bytes.len(), vec![1; 2 << 20]);
        assert_eq!(kind_of(large), FaultKind::TooLarge);
        assert_eq!(number.call(add, 1).unwrap(), 1);

        // SAFETY: this runs only in a guest.
        let fault = number.call(|_, ()| unsafe { bugs::write_wild() }, ()).unwrap_err();
        assert_mentions(&fault, "\"SB\"");
        assert_mentions(&fault, "invalid write");
        assert_eq!(kind_of(number.call(add, 1)), FaultKind::StaleHandle);

        let spun = number_in(&HASTY, 0).and_then(|it| it.call(|_, ()| bugs::spin(), ()));
        assert_eq!(kind_of(spun), FaultKind::Timeout);
    }

    #[test]
    fn a_guest_may_use_it_on_its_own_values_only() {
        sandboxes!(INNER, OUTER.allow_calls(&[&INNER]));
        #[sandboxed]
        fn read(number: &Handle<u32>) -> u32 {
            number.with(|number| *number)
        }
        assert_eq!(OUTER.call(|()| Handle::new(1).call(add, 2), ()).unwrap().unwrap(), 3);

        let attempt = |()| {
            let number = number_in(&INNER, 1).unwrap();
            (number.call(add, 2).unwrap_err(), read(&number))
        };
        let (fault, number) = OUTER.call(attempt, ()).unwrap();
        assert_eq!((fault.kind(), number), (FaultKind::Denied, 1));
        assert_mentions(fault, "#[sandboxed] function");
    }

    #[test]
    fn it_fails_once_the_sandbox_has_gone() {
        alone!();
        let tenant = Sandbox::builder("tenant").backend(BACKEND).build();
        let number = number_in(&tenant, 1).unwrap();
        assert_eq!(number.call(add, 1).unwrap(), 2);
        drop(tenant);
        assert_eq!(kind_of(number.call(add, 1)), FaultKind::StaleHandle);
    }
);
