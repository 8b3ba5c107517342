//! Calls as a server makes them: with limits set, and with no core to spare.

use std::cell::RefCell;
use std::hint::{black_box, spin_loop};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::guests::DIRECT;
use crate::guests::limited::{self, Limited, MOST_CALLERS, PROCESS};
use crate::measure::{Contender, time_loop};
use crate::run::Run;
use crate::system;
use crate::table::{Row, Table};
use crate::target::Limit::AtMost;

/// A load on every CPU.
struct Load {
    micros_of_work: u64,
    callers_per_cpu: usize,
    /// Whether each CPU also has a thread that never sleeps or calls.
    has_rivals: bool,
    target: Option<f64>,
}

const LOADS: [Load; 4] = [
    Load { micros_of_work: 10, callers_per_cpu: 1, has_rivals: false, target: Some(1.55) },
    Load { micros_of_work: 10, callers_per_cpu: 4, has_rivals: false, target: Some(1.75) },
    Load { micros_of_work: 100, callers_per_cpu: 4, has_rivals: false, target: Some(1.12) },
    Load { micros_of_work: 10, callers_per_cpu: 1, has_rivals: true, target: None },
];

impl Load {
    fn label(&self) -> String {
        let rivals = if self.has_rivals { " and a busy thread" } else { "" };
        let plural = if self.callers_per_cpu == 1 { "" } else { "s" };
        let Self { micros_of_work, callers_per_cpu, .. } = self;
        format!(
            "{micros_of_work} µs of work, {callers_per_cpu} caller{plural}{rivals} for each CPU"
        )
    }
}

pub fn run(run: &mut Run) {
    let cpus = system::cpus();
    let (mut times, mut latencies) = (Vec::new(), Vec::new());
    for load in LOADS.iter().filter(|load| load.callers_per_cpu * cpus.len() <= MOST_CALLERS) {
        let (row, percentiles) = race(run, load, &cpus);
        if let Some(target) = load.target {
            let ratio = format!("process, {} ÷ direct", row.label);
            run.target(&ratio, row.ratio(PROCESS.name, DIRECT), AtMost(target));
        }
        times.push(row);
        latencies.extend(percentiles);
    }
    let note = "Time passed × CPUs ÷ calls made by all threads. Each caller has an instance, with a \
                timeout and a memory limit. Direct callers are spread evenly over the CPUs, and \
                the others are left to the scheduler.";
    run.table(Table::times("Calls under load", times, note));
    let note = "Of all calls in those rounds. Callers that share a CPU take turns: after each call \
                under `process`, and otherwise after each time slice, which few calls meet.";
    run.table(Table::times("Latency under load", latencies, note));
    limited::available().for_each(|guest| guest.sandbox.shutdown());
    cpu_time(run);
}

/// Returns the row of times, and a row for each percentile.
fn race(run: &Run, load: &Load, cpus: &[usize]) -> (Row, [Row; 2]) {
    let callers = load.callers_per_cpu * cpus.len();
    let steps = limited::steps_for(Duration::from_micros(load.micros_of_work));
    let expected = limited::compute(steps);
    let guests = limited::available().filter(|guest| callers <= guest.instances);
    let guests = guests.inspect(|guest| grow(guest, callers));
    let entrants: Vec<_> = [(DIRECT, limited::compute as fn(u64) -> u64)]
        .into_iter()
        .chain(guests.map(|guest| (guest.name, guest.compute)))
        .map(|(name, compute)| (name, compute, RefCell::new(Vec::new())))
        .collect();
    let contenders = entrants.iter().map(|(name, compute, latencies)| {
        // Left alone, the scheduler can keep new threads on one CPU, which would flatter the rest.
        let places = cpus.iter().cycle().take(callers);
        let places: Vec<_> = places.map(|&cpu| (*name == DIRECT).then_some(cpu)).collect();
        Contender::timed(name, move |turn| {
            let call = || compute(black_box(steps)) == expected;
            let span = run.pace(0, 100_000).slice;
            let rivals = if load.has_rivals { cpus } else { &[] };
            let (passed, found) = beside_rivals(rivals, || call_for(span, &places, &call))?;
            let each = passed.mul_f64(cpus.len() as f64 / found.len() as f64);
            latencies.borrow_mut().extend(found);
            Some(each * turn.calls as u32)
        })
    });
    let row = run.race(&load.label(), run.pace(15, 0), contenders.collect());
    let percentiles = [("median", 50), ("99th percentile", 99)].map(|(title, percent)| {
        let cells = entrants.iter().map(|(name, _, latencies)| {
            let mut latencies = latencies.borrow_mut();
            let index = latencies.len() * percent / 100;
            (*name, Some(latencies.select_nth_unstable(index).1.as_nanos() as f64))
        });
        Row::of(&format!("{}: {title}", row.label), cells)
    });
    (row, percentiles)
}

/// A pool starts an instance only when calls overlap, and that must not fall into a sample.
fn grow(guest: &Limited, callers: usize) {
    let pause = Duration::from_millis(100);
    let occupy = || guest.sandbox.call(thread::sleep, pause).expect("the pool can grow");
    thread::scope(|scope| (0..callers).for_each(|_| drop(scope.spawn(occupy))));
}

/// Runs `work` while a thread spins on each of `cpus`.
fn beside_rivals<T>(cpus: &[usize], work: impl FnOnce() -> T) -> T {
    let is_over = &AtomicBool::new(false);
    let rival = || {
        while !is_over.load(Relaxed) {
            spin_loop();
        }
    };
    thread::scope(|scope| {
        cpus.iter().for_each(|&cpu| drop(scope.spawn(move || system::on_cpu(cpu, rival))));
        let result = work();
        is_over.store(true, Relaxed);
        result
    })
}

/// Has a thread in each of `places` call until `span` is up. Returns the time from the first call's
/// start to the last one's end, and that of each call.
fn call_for(
    span: Duration,
    places: &[Option<usize>],
    call: &(dyn Fn() -> bool + Sync),
) -> Option<(Duration, Vec<Duration>)> {
    let (barrier, start) = (Barrier::new(places.len()), std::sync::OnceLock::new());
    let caller = || {
        let mut latencies = Vec::with_capacity(span.as_micros() as usize / 10);
        // A thread's first call sets the thread up.
        let is_ready = call();
        barrier.wait();
        let (start, mut last) = (*start.get_or_init(Instant::now), Instant::now());
        while last - start < span {
            (is_ready && call()).then_some(())?;
            let before = std::mem::replace(&mut last, Instant::now());
            latencies.push(last - before);
        }
        Some((latencies.last().map_or(span, |_| last - start), latencies))
    };
    let placed =
        |place: Option<usize>| place.map_or_else(caller, |cpu| system::on_cpu(cpu, caller));
    let (ends, latencies): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let callers: Vec<_> =
            places.iter().map(|&place| scope.spawn(move || placed(place))).collect();
        callers.into_iter().map(|caller| caller.join().ok()?).collect::<Option<_>>()
    })?;
    Some((ends.into_iter().max()?, latencies.concat()))
}

fn cpu_time(run: &mut Run) {
    let steps = limited::steps_for(Duration::from_micros(100));
    let expected = limited::compute(steps);
    limited::available().for_each(|guest| (guest.empty)());
    let processes = &system::process_tree();
    let used = || processes.iter().map(|&pid| system::cpu_time(pid)).sum::<Option<Duration>>();
    let contender = |name, compute: fn(u64) -> u64| {
        Contender::timed(name, move |turn| {
            let before = used()?;
            time_loop(turn.calls, || compute(black_box(steps)) == expected)?;
            // The kernel adds to a running process's time only at each tick.
            thread::sleep(Duration::from_micros(500));
            Some(used()? - before)
        })
    };
    let mut contenders = vec![contender(DIRECT, limited::compute)];
    contenders.extend(limited::available().map(|guest| contender(guest.name, guest.compute)));
    let row = run.race("100 µs of work, one caller", run.pace(21, 30_000), contenders);
    let ratio = format!("process, {}: CPU time ÷ direct", row.label);
    run.target(&ratio, row.ratio(PROCESS.name, DIRECT), AtMost(1.25));
    let note = "Of all threads of the host, its fork server and its worker, for each call.";
    run.table(Table::times("CPU time", vec![row], note));
}
