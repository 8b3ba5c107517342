//! The setting `env`.

use std::env;

use sandgate::Start;
use sandgate_fixtures::ordinary;

use crate::harness::*;
use crate::probes::leaked;

const NAME: &str = "SANDGATE_TEST_VARIABLE";

fn value_in(sandbox: &'static Sandbox, name: &str) -> Option<String> {
    sandbox.call(|name| env::var(name).ok(), name.to_owned()).unwrap()
}

both_backends!(
    #[test]
    fn only_the_sandboxs_guests_have_them_and_from_their_constructors_on() {
        sandboxes!(SB.env(&[(NAME, "a=b c"), ("EMPTY", "")]), OTHER);
        for _ in 0..2 {
            assert_eq!(value_in(&SB, NAME).unwrap(), "a=b c");
            assert_eq!(value_in(&SB, "EMPTY").unwrap(), "");
            assert!(SB.call(|()| ordinary::constructor_saw_variable(), ()).unwrap());
            crash(&SB);
        }
        assert_eq!((value_in(&OTHER, NAME), env::var(NAME).ok()), (None, None));
        assert_mentions(SB.report(), NAME);
        assert!(!SB.report().to_string().contains("a=b c"));
    }

    #[test]
    fn the_last_value_wins_also_over_the_hosts() {
        alone!("TZ" = "UTC", "TMPDIR" = "/var/tmp");
        sandboxes!(
            SB.env(&[("TZ", "CET"), ("TZ", "EET")]).temp_dir(1 << 20).allow_env(&["TMPDIR"])
        );
        let zones = |()| env::vars().filter(|(name, _)| name == "TZ").map(|it| it.1).collect();
        assert_eq!(SB.call::<_, Vec<String>>(zones, ()).unwrap(), ["EET"]);
        assert_eq!(value_in(&SB, "TMPDIR").unwrap(), "/tmp");
    }

    #[test]
    fn a_long_value_arrives_whole() {
        let value: &str = "x".repeat(100_000).leak();
        let sandbox = Sandbox::named("long").backend(BACKEND).env(vec![(NAME, value)].leak());
        let sandbox = leaked(sandbox);
        lease!(*sandbox);
        assert_eq!(value_in(sandbox, NAME).unwrap(), value);
    }

    #[test]
    fn a_variable_that_no_environment_can_hold_is_named() {
        let cases: [(&[_], _); 5] = [
            (&[("", "1")], "its name is empty"),
            (&[("A=B", "1")], r#""A=B": its name contains '='"#),
            (&[("A\0", "1")], "its name contains a NUL"),
            (&[("A", "1\0")], r#""A": its value contains a NUL"#),
            (vec![("A", &*"x".repeat(128 << 10).leak())].leak(), "longer than 128 KiB"),
        ];
        for (variables, flaw) in cases {
            let sandbox = leaked(Sandbox::named("bad").backend(BACKEND).env(variables));
            let fault = sandbox.warm_up().unwrap_err();
            assert_eq!(fault.kind(), FaultKind::Unavailable);
            assert_mentions(fault, flaw);
        }
    }
);

#[test]
fn a_fork_of_the_host_has_them() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB.start(Start::Fork).env(&[(NAME, "1")]));
    assert_eq!((value_in(&SB, NAME), env::var(NAME).ok()), (Some("1".into()), None));
}
