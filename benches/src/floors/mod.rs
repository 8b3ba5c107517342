//! What the hardware and the kernel charge for each mechanism, with nothing built on top.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::io::{Read, Write, pipe};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{hint, ptr};

use serde::{Deserialize, Serialize};

use crate::guests::fresh;
use crate::helper::{Helper, Request};
use crate::measure::{Contender, time_after_pauses, time_loop};
use crate::system;

pub const GATE: &str = "gate floor";

/// Two `wrpkru` and two `wrfsbase`, where the machine can run them.
pub fn gate() -> Option<Contender<'static>> {
    #[cfg(target_arch = "x86_64")]
    if crate::guests::why_no_mpk().is_none() {
        // SAFETY: the `mpk` backend has started, and it needs the same instructions.
        return Some(Contender::timed(GATE, |turn| unsafe { x86::time_gate(turn.calls) }));
    }
    None
}

/// Floors that are measured in a helper: it is small to fork, and has no other signal handlers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Floor {
    Spin,
    Futex(Cpus),
    /// After this long, wakes a sleeping process. With a CPU to itself, it spins for the answer.
    Wake(Cpus, Duration),
    Pipe(Cpus),
    Signal,
    Fork,
    /// A fork of a process with this many bytes of state, which writes to some and ends.
    ForkWithState(usize),
}

/// Where the two ends of a round trip run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Cpus {
    One,
    Two,
}

/// How one end of a round trip waits for the other.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Spin,
    Sleep,
}

impl Floor {
    /// `None` where this machine cannot measure it.
    pub fn contender(self, name: &str) -> Option<Contender<'static>> {
        let is_possible = match self {
            Self::Spin
            | Self::Wake(Cpus::Two, _)
            | Self::Futex(Cpus::Two)
            | Self::Pipe(Cpus::Two) => system::cpus().len() > 1,
            Self::Signal => cfg!(target_arch = "x86_64"),
            _ => true,
        };
        is_possible
            .then(|| Helper::spawn().contender(name, move |calls| Request::Floor(self, calls)))
    }

    /// Only for a helper, whose one thread makes forking sound.
    pub fn time(self, calls: u64) -> Option<Duration> {
        match self {
            Self::Spin => word_round_trips(Cpus::Two, calls, None, Wait::Spin, Wait::Spin),
            Self::Futex(cpus) => word_round_trips(cpus, calls, None, Wait::Sleep, Wait::Sleep),
            Self::Wake(Cpus::One, pause) => {
                word_round_trips(Cpus::One, calls, Some(pause), Wait::Sleep, Wait::Sleep)
            }
            Self::Wake(Cpus::Two, pause) => {
                word_round_trips(Cpus::Two, calls, Some(pause), Wait::Spin, Wait::Sleep)
            }
            Self::Pipe(cpus) => pipe_round_trips(cpus, calls),
            Self::Fork => time_loop(calls, || succeeds(fork(|| true))),
            Self::ForkWithState(len) => {
                fresh::build_state(len);
                time_loop(calls, || succeeds(fork(|| fresh::dirty_state(()))))
            }
            #[cfg(target_arch = "x86_64")]
            Self::Signal => x86::time_signals(calls),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Signal => None,
        }
    }
}

fn fork(child: impl FnOnce() -> bool) -> libc::pid_t {
    // SAFETY: a helper that measures floors has one thread, so the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => panic!("cannot fork: {}", std::io::Error::last_os_error()),
        // SAFETY: `_exit` has no preconditions.
        0 => unsafe { libc::_exit(i32::from(!child())) },
        pid => pid,
    }
}

fn succeeds(child: libc::pid_t) -> bool {
    let mut status = 0;
    // SAFETY: the kernel writes only `status`.
    unsafe { libc::waitpid(child, &mut status, 0) == child && status == 0 }
}

/// Times `near` here while a child runs `far`. An untimed trip at each end keeps the child's
/// start and exit out of the time. With a `pause`, both are idle that long before each timed trip.
fn round_trips(
    cpus: Cpus,
    calls: u64,
    pause: Option<Duration>,
    mut near: impl FnMut() -> bool,
    mut far: impl FnMut() -> bool,
) -> Option<Duration> {
    let allowed = system::cpus();
    let far_cpu = allowed[if matches!(cpus, Cpus::Two) { 1 } else { 0 }];
    let child = system::on_cpu(far_cpu, || fork(|| (0..calls + 2).all(|_| far())));
    let time = system::on_cpu(allowed[0], || {
        near().then_some(())?;
        let time = match pause {
            Some(pause) => time_after_pauses(calls, pause, || time_loop(1, &mut near)),
            None => time_loop(calls, &mut near),
        }?;
        near().then_some(time)
    })?;
    succeeds(child).then_some(time)
}

fn pipe_round_trips(cpus: Cpus, calls: u64) -> Option<Duration> {
    let (mut questions, mut ask) = pipe().ok()?;
    let (mut answers, mut answer) = pipe().ok()?;
    let (mut near, mut far) = ([0], [0]);
    round_trips(
        cpus,
        calls,
        None,
        || ask.write_all(&[1]).and_then(|()| answers.read_exact(&mut near)).is_ok() && near == [1],
        || questions.read_exact(&mut far).and_then(|()| answer.write_all(&far)).is_ok(),
    )
}

/// A word that forked children share.
static WORD: LazyLock<&AtomicU32> = LazyLock::new(|| {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel picks the address, and the zeroed page is never unmapped.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 4096, access, kind, -1, 0);
        assert_ne!(page, libc::MAP_FAILED, "cannot map a shared page");
        AtomicU32::from_ptr(page.cast())
    }
});

fn word_round_trips(
    cpus: Cpus,
    calls: u64,
    pause: Option<Duration>,
    near_wait: Wait,
    far_wait: Wait,
) -> Option<Duration> {
    const ASKED: u32 = 1;
    const ANSWERED: u32 = 0;
    let word = *WORD;
    let futex = |operation: i32, value: u32| {
        // SAFETY: the word stays mapped, and waiting and waking with no timeout touch nothing else.
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, 0usize) };
    };
    let post = |state, other_end| {
        word.store(state, Ordering::Release);
        if other_end == Wait::Sleep {
            futex(libc::FUTEX_WAKE, 1);
        }
    };
    let wait_while = |state, wait| {
        while word.load(Ordering::Acquire) == state {
            match wait {
                Wait::Sleep => futex(libc::FUTEX_WAIT, state),
                Wait::Spin => hint::spin_loop(),
            }
        }
    };
    let near = || {
        post(ASKED, far_wait);
        wait_while(ASKED, near_wait);
        true
    };
    let far = || {
        wait_while(ANSWERED, far_wait);
        post(ANSWERED, near_wait);
        true
    };
    round_trips(cpus, calls, pause, near, far)
}
