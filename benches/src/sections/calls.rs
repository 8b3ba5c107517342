//! The fixed cost of a call.

use std::hint::black_box;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::floors::{self, Cpus, Floor, GATE};
use crate::guests::{self, DIRECT, Route, from_c, limited};
use crate::helper::{Helper, Request};
use crate::measure::{Contender, time_loop};
use crate::peers::{Answer, Peers, Work};
use crate::plot::Style;
use crate::run::Run;
use crate::system;
use crate::table::Table;
use crate::target::Limit::{AtLeast, AtMost};

const PROCESS: &str = Route::Process.name();
const SPIN: &str = "spin floor";
const FUTEX: &str = "futex floor";
const PIPE: &str = "pipe floor";

pub fn run(run: &mut Run) {
    let peers = Peers::start();
    let race = |case, direct, guests: Vec<Contender>, work: fn(usize) -> Work, answer: Answer| {
        let mut contenders = vec![direct];
        contenders.extend(guests);
        contenders.extend(floors::gate());
        contenders.extend(Floor::Spin.contender(SPIN));
        contenders.extend(Floor::Pipe(Cpus::Two).contender(PIPE));
        contenders.extend(peers.contenders(work, |found| *found == answer));
        run.race(case, run.pace(41, 2000), contenders)
    };
    let mut callers = guests::contenders(|name, guest| calling_empty(name, guest.empty));
    callers.extend(limited::available().map(|guest| calling_empty(guest.name, guest.empty)));
    callers.extend(from_c::routes().map(from_c::calling_empty));
    let empty =
        race("empty", calling_empty(DIRECT, || ()), callers, |_| Work::Empty, Answer::Nothing);
    let increment = race(
        "`i32 -> i32`",
        calling_increment(DIRECT, |number| number + 1),
        guests::contenders(|name, guest| calling_increment(name, guest.increment)),
        |_| Work::Increment(41),
        Answer::Number(42),
    );
    let read = race(
        "one read",
        calling_read(DIRECT, |number| *number),
        guests::contenders(|name, guest| calling_read(name, guest.read)),
        |_| Work::Read(42),
        Answer::Number(42),
    );

    for route in Route::MPK.map(Route::name) {
        for row in [&empty, &increment] {
            let ratio = format!("{route}, {} call ÷ {GATE}", row.label);
            run.target(&ratio, row.ratio(route, GATE), AtMost(1.8));
        }
    }
    for name in [PROCESS, limited::PROCESS.name] {
        run.target(&format!("{name}, empty call ÷ {SPIN}"), empty.ratio(name, SPIN), AtMost(2.5));
    }
    for route in from_c::routes() {
        let (from_c, from_rust) = (from_c::name(route), route.name());
        let ratio = format!("{from_c}, empty call ÷ from Rust");
        run.target(&ratio, empty.ratio(&from_c, from_rust), AtMost(1.2));
    }
    run.target("pipe floor ÷ process, empty call", empty.ratio(PIPE, PROCESS), AtLeast(10.0));
    let rows = vec![
        empty.published(
            "SDRaD-FFI 177 ns; Sandcrust 8.7 µs; Omniglot 99 ns; PKRU-Safe 8.55× direct",
        ),
        increment,
        read.published("PKRU-Safe 7.61× direct"),
    ];
    let note = "The gate floor is two `wrpkru` and two `wrfsbase`. The spin and pipe floors are \
                round trips between processes on two CPUs, through a shared word and through pipes.";
    run.plotted_table("calls", Style::Dots, Table::times("Calls", rows, note));

    on_one_cpu(run);
    run.announce("idle worker");
    let share = Helper::spawn().ask(Request::IdleCpuShare);
    run.target("process, CPU time of an idle worker ÷ time passed", share, AtMost(0.001));
}

fn on_one_cpu(run: &mut Run) {
    let pinned = system::on_cpu(system::cpus()[0], Helper::spawn);
    let mut contenders =
        vec![pinned.contender(PROCESS, |calls| Request::EmptyCalls(Route::Process, calls))];
    contenders.extend(Floor::Futex(Cpus::One).contender(FUTEX));
    contenders.extend(Floor::Pipe(Cpus::One).contender(PIPE));
    let row = run.race("empty", run.pace(41, 2000), contenders);
    run.target("process on one CPU ÷ futex floor", row.ratio(PROCESS, FUTEX), AtMost(1.2));
    let note = "Both processes are confined to the same CPU.";
    run.table(Table::times("Calls on one CPU", vec![row], note));
}

/// An empty function has no result to check: a fault in it panics.
fn time_calls_of(empty: fn(), calls: u64) -> Option<Duration> {
    let empty = black_box(empty);
    time_loop(calls, || {
        empty();
        true
    })
}

pub fn calling_empty(name: &str, empty: fn()) -> Contender<'static> {
    Contender::timed(name, move |turn| time_calls_of(empty, turn.calls))
}

fn calling_increment(name: &str, increment: fn(i32) -> i32) -> Contender<'static> {
    let (increment, mut number) = (black_box(increment), 0);
    Contender::looped(name, move || {
        number = (number + 1) & 0xffff;
        increment(number) == number + 1
    })
}

fn calling_read(name: &str, read: fn(&u64) -> u64) -> Contender<'static> {
    let (read, mut number) = (black_box(read), Box::new(0));
    Contender::looped(name, move || {
        *number += 1;
        read(&number) == *number
    })
}

pub fn time_empty(route: Route, calls: u64) -> Option<Duration> {
    time_calls_of(route.guest().empty, calls)
}

/// The share of one CPU that a worker and its fork server use while nobody calls.
pub fn idle_cpu_share() -> Option<f64> {
    time_empty(Route::Process, 1000)?;
    sleep(Duration::from_millis(20));
    let workers = system::process_tree().split_off(1);
    assert!(!workers.is_empty(), "the worker is not among this process's descendants");
    let used = || workers.iter().map(|&pid| system::cpu_time(pid)).sum::<Option<Duration>>();
    let (start, before) = (Instant::now(), used()?);
    sleep(Duration::from_millis(500));
    Some((used()? - before).div_duration_f64(start.elapsed()))
}
