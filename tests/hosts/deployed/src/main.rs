//! A service in the places where services are deployed. `.ci/deployed` runs it.
//!
//! `WANTED` is `auto`, `mpk`, `process`, `hostile` or `fork`. It is an argument, since a privileged
//! program ignores `SANDGATE_BACKEND`.

mod arenas;
mod capabilities;
mod coverage;
#[cfg(sanitized)]
mod sanitizer;
mod systemd;
mod valgrind;
mod workout;

use sandgate::{Backend, FaultKind, Sandbox, SandboxBuilder, Start, Threat};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["works", wanted, backend, ref report @ ..] => workout::run(wanted, backend, report),
        ["unavailable", wanted, reason] => assert_unavailable(wanted, reason),
        ["in-unit", calls, write_execute, ref command @ ..] => {
            systemd::execute(calls, write_execute, command)
        }
        ["capable", wanted] => capabilities::guests_have_none(wanted),
        ["changes-group"] => capabilities::change_group_beside_a_guests_thread(),
        ["leaves-root"] => capabilities::leave_root(),
        ["loads", plugin] => capabilities::start_plugin(plugin),
        ["steers", program] => capabilities::try_to_steer(program),
        ["fills-arenas"] => arenas::fill(),
        ["overflows-unprotected"] => valgrind::overflow(),
        ["counted", wanted] => coverage::run(wanted),
        #[cfg(sanitized)]
        ["overflows"] => sanitizer::overflow(),
        _ => panic!("unknown arguments: {arguments:?}"),
    }
    println!("passed");
}

fn sandbox(wanted: &str) -> SandboxBuilder {
    let builder = Sandbox::builder(wanted);
    match wanted {
        "auto" => builder,
        "mpk" => builder.backend(Backend::Mpk),
        "process" => builder.backend(Backend::Process),
        "hostile" => builder.threat(Threat::HostileCode),
        "fork" => builder.start(Start::Fork),
        _ => panic!("unknown kind of sandbox: {wanted}"),
    }
}

fn assert_unavailable(wanted: &str, reason: &str) {
    let fault = sandbox(wanted).build().call(|()| (), ()).unwrap_err();
    assert!(
        fault.kind() == FaultKind::Unavailable && fault.to_string().contains(reason),
        "{fault}"
    );
}
