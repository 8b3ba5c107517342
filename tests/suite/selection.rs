//! Which backend runs, and that the body never runs without one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};

use sandgate::{Threat, default_sandbox};
use sandgate_fixtures::ordinary;

use crate::harness::*;

static UNPINNED: Sandbox = Sandbox::named("unpinned");

/// The backend that serves a call, on which `active_backend` and `report` must agree.
fn backend_of(sandbox: &'static Sandbox) -> Backend {
    let backend = sandbox.active_backend().unwrap();
    assert_works(sandbox);
    let has_workers = !descendants(std::process::id()).is_empty();
    assert!(has_workers || backend == Backend::Mpk);
    assert_mentions(sandbox.report(), name_of(backend));
    backend
}

/// Checks that the sandbox refuses to run a body, and returns the reason.
fn refusal_of(sandbox: &'static Sandbox) -> Fault {
    static RAN_IN_THE_HOST: AtomicBool = AtomicBool::new(false);
    let fault = sandbox.call(|()| RAN_IN_THE_HOST.store(true, Ordering::Relaxed), ()).unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Unavailable, "{fault}");
    assert!(!RAN_IN_THE_HOST.load(Ordering::Relaxed));
    assert_eq!(kind_of(sandbox.warm_up()), FaultKind::Unavailable);
    assert_eq!(kind_of(sandbox.active_backend()), FaultKind::Unavailable);
    fault
}

/// Runs the test in one child for each value of `SANDGATE_BACKEND`. Returns whether this is one.
fn in_children_with<V: AsRef<OsStr>>(values: impl IntoIterator<Item = V>) -> bool {
    let is_child = child_case().is_some();
    if !is_child {
        for value in values {
            Child::this_test().env("SANDGATE_BACKEND", value).run().assert_passed();
        }
    }
    is_child
}

/// Leaves sandgate no protection key, as another library in the host might.
#[cfg(target_env = "gnu")]
fn take_every_key() {
    // SAFETY: `pkey_alloc` takes no pointer, and no page is ever tagged with these keys.
    while unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, 0) } >= 0 {}
}

#[test]
fn auto_prefers_mpk_where_it_works() {
    if let Some(expected) = child_case() {
        return assert_eq!(name_of(backend_of(&UNPINNED)), expected);
    }
    let best = if can_run(Backend::Mpk) { Backend::Mpk } else { Backend::Process };
    let child = || Child::this_test().case(name_of(best));
    child().run().assert_passed();
    for value in ["", " \t", "auto", " Auto\n"] {
        child().env("SANDGATE_BACKEND", value).run().assert_passed();
    }
}

#[test]
#[cfg(target_env = "gnu")] // under musl, `mpk` never gets as far as a key
fn auto_falls_back_without_keys_and_says_why() {
    if in_children_with(["auto"]) {
        take_every_key();
        assert_eq!(backend_of(&UNPINNED), Backend::Process);
        assert_mentions(UNPINNED.report(), "protection key");
    }
}

#[test]
#[cfg(target_env = "gnu")] // under musl, `mpk` never gets as far as a key
fn mpk_without_keys_is_unavailable_when_asked_for_by_name() {
    static PINNED: Sandbox = Sandbox::named("pinned").backend(Backend::Mpk);
    if in_children_with(["mpk"]) {
        take_every_key();
        assert_mentions(refusal_of(&UNPINNED), "protection key");
        assert_mentions(refusal_of(&PINNED), "protection key");
    }
}

#[test]
fn auto_uses_processes_once_sandboxes_have_taken_every_key() {
    const BACKEND: Backend = Backend::Mpk;
    static MANY: [Sandbox; 17] = [const { Sandbox::named("one of many") }; 17];
    alone!();
    let backends: Vec<_> = MANY.iter().map(backend_of).collect();
    assert_eq!(backends[..13], [Backend::Mpk; 13]);
    assert_eq!(backends[15..], [Backend::Process; 2]);
    assert_mentions(MANY[16].report(), "protection key");
}

#[test]
fn an_unknown_value_is_unavailable() {
    let values = [&b"mkp"[..], b"mpk,process", b"pro cess", b"0", b"\xff"];
    if in_children_with(values.map(OsStr::from_bytes)) {
        assert_mentions(refusal_of(&UNPINNED), "SANDGATE_BACKEND");
    }
}

#[test]
#[cfg(not(feature = "none"))]
fn protection_cannot_be_turned_off_without_the_feature() {
    if in_children_with(["none"]) {
        assert_mentions(refusal_of(&UNPINNED), "none");
    }
}

#[test]
fn hostile_code_is_never_given_mpk() {
    static HOSTILE: Sandbox = Sandbox::named("hostile").threat(Threat::HostileCode);
    if in_children_with(["mpk", "auto"]) {
        match HOSTILE.active_backend() {
            Ok(backend) => assert_eq!(backend, Backend::Process),
            Err(_) => assert_mentions(refusal_of(&HOSTILE), "Landlock"),
        }
    }
}

both_backends!(
    #[test]
    fn the_variable_ignores_case_and_surrounding_space() {
        needs_backend!();
        let name = name_of(BACKEND);
        if in_children_with([name.to_owned(), name.to_uppercase(), format!(" \t{name}\r\n")]) {
            assert_eq!(backend_of(&UNPINNED), BACKEND);
        }
    }

    #[test]
    fn a_pinned_backend_wins_over_the_variable() {
        needs_backend!();
        if in_children_with(["mpk", "process", "none"]) {
            sandboxes!(SB);
            assert_eq!(backend_of(&SB), BACKEND);
        }
    }

    #[test]
    fn a_bare_attribute_uses_the_crates_default_sandbox() {
        alone!("SANDGATE_BACKEND" = name_of(BACKEND));
        #[sandboxed]
        fn count() -> u32 {
            ordinary::count()
        }
        assert_eq!((count(), count()), (1, 2));
        assert_eq!(backend_of(default_sandbox!()), BACKEND);
        default_sandbox!().reset();
        assert_eq!(count(), 1);
    }
);

#[test]
#[cfg(all(target_arch = "x86_64", target_env = "musl"))]
fn under_musl_mpk_is_unavailable_and_auto_says_why() {
    static PINNED: Sandbox = Sandbox::named("pinned").backend(Backend::Mpk);
    if in_children_with(["auto"]) {
        assert_mentions(refusal_of(&PINNED), "built for musl");
        assert_eq!(backend_of(&UNPINNED), Backend::Process);
        assert_mentions(UNPINNED.report(), "built for musl");
    }
}
