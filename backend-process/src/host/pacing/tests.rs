//! Plays patterns of calls to a pacer, on a clock of the test's own.

use super::*;
use crate::host::crowding::MILLISECOND;

const SHORT: u64 = 5 * MICROSECOND;

struct Machine {
    now: u64,
    pacers: Vec<Pacer>,
    place: Place,
}

impl Machine {
    fn new(cpus: usize, workers: usize) -> Self {
        let crowding = &*Box::leak(Box::new(Crowding::new(cpus)));
        let pacers = (0..workers).map(|_| Pacer::new(crowding)).collect();
        Self { now: 1000 * MILLISECOND, pacers, place: Place::Anywhere }
    }

    /// A turn that takes `work`, after it has been `queued` for CPU 0.
    fn turn(&mut self, worker: usize, queued: u64, work: u64) -> Waiting {
        let pacer = &mut self.pacers[worker];
        let waiting = if pacer.is_spinning() {
            pacer.may_skip_clock();
            pacer.goes_on_spinning(self.now);
            Waiting::Spin
        } else {
            pacer.choose(self.now, 0, |place| {
                self.place = place;
                true
            })
        };
        self.now += queued + work;
        match waiting {
            Waiting::Spin if queued + work <= 2 * QUICK => pacer.has_spun(self.now),
            _ => pacer.review(waiting, work, self.now, 0),
        }
        waiting
    }

    /// How the last of many turns waits, if all workers take them one after the other.
    fn settle(&mut self, pause: u64, work: u64) -> Waiting {
        let turns = (0..self.pacers.len()).cycle().take(1000).map(|worker| {
            self.now += pause;
            self.turn(worker, 0, work)
        });
        turns.reduce(|_, later| later).unwrap()
    }
}

#[test]
fn only_short_turns_back_to_back_get_a_second_cpu() {
    let settled = |pause, work| {
        let mut machine = Machine::new(2, 1);
        (machine.settle(pause, work), machine.place)
    };
    assert_eq!(settled(0, SHORT), (Waiting::Spin, Place::AwayFrom(0)));
    assert_eq!(settled(MILLISECOND, SHORT), (Waiting::Yield, Place::On(0)));
    assert_eq!(settled(0, 100 * MICROSECOND), (Waiting::Yield, Place::On(0)));
}

#[test]
fn nobody_spins_unless_each_busy_worker_can_have_two_cpus() {
    let spins = |(cpus, workers)| Machine::new(cpus, workers).settle(0, SHORT) == Waiting::Spin;
    assert_eq!([(1, 1), (2, 2), (3, 2), (4, 2)].map(spins), [false, false, false, true]);
}

#[test]
fn spinning_outlasts_a_hiccup_but_not_a_lost_time_slice_or_long_turns() {
    let mut machine = Machine::new(2, 1);
    machine.settle(0, SHORT);
    machine.turn(0, 100 * MICROSECOND, SHORT);
    assert_eq!(machine.turn(0, 3 * MILLISECOND, SHORT), Waiting::Spin);
    assert_eq!(machine.turn(0, 0, SHORT), Waiting::Yield);
    assert_eq!(machine.settle(0, SHORT), Waiting::Spin);
    assert_eq!(machine.settle(0, 100 * MICROSECOND), Waiting::Yield);
}

#[test]
fn a_lost_time_slice_stops_all_yielding_on_its_cpu_and_a_long_turn_does_not() {
    let mut machine = Machine::new(1, 2);
    machine.turn(0, 0, 3 * MILLISECOND);
    assert_eq!(machine.turn(0, 3 * MILLISECOND, SHORT), Waiting::Yield);
    assert_eq!(machine.turn(1, 0, SHORT), Waiting::Sleep);
    assert_eq!(machine.settle(0, SHORT), Waiting::Yield);
}

#[test]
fn a_worker_cannot_hide_more_than_a_millisecond_of_a_turn() {
    let mut machine = Machine::new(1, 1);
    machine.turn(0, 5 * MILLISECOND, 0);
    assert_eq!(machine.pacers[0].time_run(), 4_000_000);
}
