//! Calls on the signals that a program sends to itself.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{mem, ptr};

use fastrand::Rng;
use libc::*;
use serde::{Deserialize, Serialize};

use super::choices::{Named, Names, pick};
use super::outcome::{Outcome, check, number};

/// The first three do nothing by default. The others always have a handler, or are ignored.
const SIGNALS: [c_int; 9] = [SIGCHLD, SIGURG, SIGWINCH, SIGUSR1, SIGALRM, SIGPIPE, SIGTERM, 35, 64];
const HARMLESS: usize = 3;
const STACK_SIZE: usize = 1 << 20;
const FLAGS: Names = named![SA_NODEFER SA_RESTART SA_ONSTACK];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Disposition {
    Default,
    Ignore,
    Handle,
    HandleOnce,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    Sigaction { signal: c_int, disposition: Disposition, flags: Named, mask: Vec<c_int> },
    Sigprocmask(Named, Vec<c_int>),
    BlockAll,
    Raise(c_int),
    KillSelf(c_int),
    Sigqueue(c_int, usize),
    Sigpending,
    TakePending(Vec<c_int>),
    PollWithMask(Vec<c_int>),
}

/// What each run of the handler saw: the signal, its code, its value, and the mask.
static DELIVERIES: [[AtomicU64; 4]; 128] = [const { [const { AtomicU64::new(0) }; 4] }; 128];
static DELIVERED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn note(signal: c_int, info: &siginfo_t, _context: *mut c_void) {
    let mut mask = set_of(&[]);
    // SAFETY: the set is whole. A call that succeeds leaves `errno` alone.
    unsafe { sigprocmask(SIG_BLOCK, ptr::null(), &mut mask) };
    let seen = [signal as u64, info.si_code as u64, value_of(info), bits_of(&mask)];
    for (slot, value) in DELIVERIES[DELIVERED.fetch_add(1, Relaxed)].iter().zip(seen) {
        slot.store(value, Relaxed);
    }
}

/// Describes the runs of the handler since the last time.
pub fn take_deliveries() -> String {
    let describe = |delivery: &[AtomicU64; 4]| {
        let [signal, code, value, mask] = delivery.each_ref().map(|slot| slot.load(Relaxed));
        format!("; handled {signal} (code {}, value {value}, mask {mask:x})", code as i64)
    };
    DELIVERIES[..DELIVERED.swap(0, Relaxed)].iter().map(describe).collect()
}

/// Handles all of the signals, and blocks none.
pub fn start() {
    // The stack that Rust installs is too small for handlers that interrupt each other.
    let stack = vec![0u8; STACK_SIZE].leak().as_mut_ptr();
    let stack = stack_t { ss_sp: stack.cast(), ss_flags: 0, ss_size: STACK_SIZE };
    // SAFETY: the memory is never freed, nor used for anything else.
    assert_eq!(unsafe { sigaltstack(&stack, ptr::null_mut()) }, 0);
    for signal in SIGNALS {
        assert!(set_action(signal, Disposition::Handle, 0, &[]).is_ok());
    }
    assert!(change_mask(SIG_SETMASK, set_of(&[])).is_ok());
}

impl Call {
    pub fn any(rng: &mut Rng) -> Self {
        use Disposition::*;
        let signal = pick(rng, &SIGNALS);
        let some = SIGNALS.into_iter().chain([SIGKILL]).filter(|_| rng.u8(..3) == 0).collect();
        match rng.u8(..18) {
            0..3 => {
                let choices = if SIGNALS[..HARMLESS].contains(&signal) { 5 } else { 3 };
                let disposition =
                    pick(rng, &[Handle, Handle, Ignore, Default, HandleOnce][..choices]);
                let signal =
                    if rng.u8(..10) == 0 { pick(rng, &[0, SIGKILL, SIGSTOP, 65]) } else { signal };
                Self::Sigaction {
                    signal,
                    disposition,
                    flags: Named::some_of(rng, FLAGS),
                    mask: some,
                }
            }
            3..7 => Self::Sigprocmask(
                Named::one_of(rng, named![SIG_BLOCK SIG_UNBLOCK SIG_SETMASK]),
                some,
            ),
            7 => Self::BlockAll,
            8..11 => Self::Raise(signal),
            11..13 => Self::KillSelf(pick(rng, &[signal, signal, signal, 0, 65])),
            13 => Self::Sigqueue(signal, rng.usize(1..100)),
            14..16 => Self::Sigpending,
            16 => Self::TakePending(some),
            _ => Self::PollWithMask(some),
        }
    }

    pub fn make(&self) -> Outcome {
        let (mut set, at_once) = (set_of(&[]), timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each pointer is to a whole value of its type, and no signal ends the process.
        unsafe {
            match *self {
                Self::Sigaction { signal, disposition, ref flags, ref mask } => {
                    set_action(signal, disposition, flags.value, mask)
                }
                Self::Sigprocmask(ref how, ref signals) => change_mask(how.value, set_of(signals)),
                Self::BlockAll => {
                    sigfillset(&mut set);
                    change_mask(SIG_BLOCK, set)
                }
                Self::Raise(signal) => number(raise(signal)),
                Self::KillSelf(signal) => number(kill(getpid(), signal)),
                Self::Sigqueue(signal, value) => {
                    number(sigqueue(getpid(), signal, sigval { sival_ptr: value as *mut c_void }))
                }
                Self::Sigpending => {
                    check(sigpending(&mut set))?;
                    Ok(format!("{:x}", bits_of(&set)))
                }
                Self::TakePending(ref signals) => {
                    let mut info = mem::zeroed();
                    let signal = check(sigtimedwait(&set_of(signals), &mut info, &at_once))?;
                    Ok(format!("{signal} (code {}, value {})", info.si_code, value_of(&info)))
                }
                Self::PollWithMask(ref signals) => {
                    number(ppoll(ptr::null_mut(), 0, &at_once, &set_of(signals)))
                }
            }
        }
    }
}

/// Describes the action that it replaces.
fn set_action(signal: c_int, disposition: Disposition, flags: c_int, mask: &[c_int]) -> Outcome {
    let handler = note as *const () as sighandler_t;
    let (sa_sigaction, more_flags) = match disposition {
        Disposition::Default => (SIG_DFL, 0),
        Disposition::Ignore => (SIG_IGN, 0),
        Disposition::Handle => (handler, SA_SIGINFO),
        Disposition::HandleOnce => (handler, SA_SIGINFO | SA_RESETHAND),
    };
    // SAFETY: zeros are a valid action. The handler takes what `SA_SIGINFO` passes, and neither
    // allocates nor locks.
    let old = unsafe {
        let mut old: sigaction = mem::zeroed();
        let new =
            sigaction { sa_sigaction, sa_flags: flags | more_flags, sa_mask: set_of(mask), ..old };
        check(sigaction(signal, &new, &mut old))?;
        old
    };
    let action = if old.sa_sigaction == handler {
        "handler".to_owned()
    } else {
        old.sa_sigaction.to_string()
    };
    Ok(format!("was {action}, flags {:x}, mask {:x}", old.sa_flags, bits_of(&old.sa_mask)))
}

fn change_mask(how: c_int, set: sigset_t) -> Outcome {
    let mut old = set_of(&[]);
    // SAFETY: both sets are whole.
    check(unsafe { sigprocmask(how, &set, &mut old) })?;
    Ok(format!("was {:x}", bits_of(&old)))
}

fn set_of(signals: &[c_int]) -> sigset_t {
    // SAFETY: zeros are the empty set.
    unsafe {
        let mut set = mem::zeroed();
        signals.iter().for_each(|&signal| _ = sigaddset(&mut set, signal));
        set
    }
}

fn bits_of(set: &sigset_t) -> u64 {
    // SAFETY: a set starts with a word that has a bit for each of the kernel's signals.
    unsafe { ptr::from_ref(set).cast::<u64>().read() }
}

fn value_of(info: &siginfo_t) -> u64 {
    // SAFETY: a queued signal has a value.
    if info.si_code == SI_QUEUE { unsafe { info.si_value() }.sival_ptr as u64 } else { 0 }
}
