//! What a service pays for its tenants, its sessions and its deadlines.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use sandgate::{Backend, Sandbox, SandboxBuilder, Threat};
use serde::{Deserialize, Serialize};

use crate::guests::Route;
use crate::helper::{Helper, Request};
use crate::measure::Contender;
use crate::run::Run;
use crate::system;
use crate::table::{Row, Table, Unit};

const LONG: Duration = Duration::from_secs(3600);

/// Sandboxes that have each served one request, and are idle since.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tenants {
    count: usize,
    watched_for: Duration,
    is_hostile: bool,
    uses_sessions: bool,
}

fn answers(sandbox: &Sandbox) -> bool {
    sandbox.call(|number: u32| number + 1, 41).is_ok_and(|answer| answer == 42)
}

pub fn run(run: &mut Run) {
    let backends = [(Route::Hidden, Backend::Mpk), (Route::Process, Backend::Process)];
    let backends = backends.into_iter().filter(|(route, _)| route.is_available());
    let rows = backends.map(|(route, backend)| time_requests(run, route.name(), backend)).collect();
    let note = "Each figure has one empty call in it. A tenant is built, called and dropped.";
    run.table(Table::times("Tenants and sessions", rows, note));

    let (count, millis) = if run.options.quick { (10, 100) } else { (200, 5000) };
    let watched_for = Duration::from_millis(millis);
    let kinds = [
        ("with a guest", false, false),
        ("with a guest, `HostileCode`", true, false),
        ("after a session", true, true),
    ];
    let figures = kinds.map(|(name, is_hostile, uses_sessions)| {
        run.announce(name);
        let tenants = Tenants { count, watched_for, is_hostile, uses_sessions };
        (name, Helper::spawn().ask::<[Option<f64>; 2]>(Request::IdleTenants(tenants)))
    });
    let row =
        |label, index: usize| vec![Row::of(label, figures.map(|(name, it)| (name, it[index])))];
    let note = format!(
        "The mean of {count} under `process`, each with a deadline and a memory limit. The program \
         and its workers count together, by proportional set size."
    );
    run.table(Table::new("An idle tenant's memory", Unit::Bytes, row("memory", 0), &note));
    run.table(Table::times(
        "An idle tenant's CPU time",
        row("each second", 1),
        "The same tenants.",
    ));
}

fn time_requests(run: &Run, name: &str, backend: Backend) -> Row {
    let builder = || Sandbox::builder("tenant").backend(backend);
    let [plain, timed, transient, sessions] =
        [builder(), builder().deadline(LONG), builder().transient(), builder()]
            .map(SandboxBuilder::build);
    let contenders = vec![
        Contender::looped("call", || answers(&plain)),
        Contender::looped("call with a deadline", || answers(&timed)),
        Contender::looped("transient call", || answers(&transient)),
        Contender::looped("session", || sessions.session().is_ok_and(|it| answers(&it))),
        Contender::looped("tenant", || answers(&builder().build())),
    ];
    run.race(name, run.pace(41, 10_000), contenders)
}

/// The bytes that each takes, and its nanoseconds of CPU time in a second.
pub fn measure_idle(tenants: Tenants) -> [Option<f64>; 2] {
    let total = |of: fn(u32) -> Option<f64>, tree: &[u32]| {
        tree.iter().map(|pid| of(*pid)).sum::<Option<f64>>()
    };
    let memory = |pid| system::bytes_field(&format!("/proc/{pid}/smaps_rollup"), "Pss");
    let time = |pid| system::cpu_time(pid).map(|time| time.as_nanos() as f64);
    let start_one = |_| {
        let threat = if tenants.is_hostile { Threat::HostileCode } else { Threat::Bugs };
        let settings = Sandbox::builder("tenant").backend(Backend::Process).threat(threat);
        let tenant = settings.deadline(LONG).memory_limit(1 << 30).build();
        let session = tenants.uses_sessions.then(|| tenant.session().expect("a session starts"));
        assert!(answers(session.as_deref().unwrap_or(&tenant)), "a tenant answers");
        tenant
    };
    let none = total(memory, &system::process_tree());
    let _alive: Vec<Arc<Sandbox>> = (0..tenants.count).map(start_one).collect();
    // The watchdog lingers after a call.
    sleep(tenants.watched_for / 5);
    let tree = system::process_tree();
    let before = total(time, &tree);
    sleep(tenants.watched_for);
    let each = |(after, before): (f64, f64)| (after - before) / tenants.count as f64;
    let spent =
        total(time, &tree).zip(before).map(|it| each(it) / tenants.watched_for.as_secs_f64());
    [total(memory, &tree).zip(none).map(each), spent]
}
