//! A guest's own signals and timers. Each case runs in a plain process and in a guest, and must
//! note the same there. `guest_signal_limits.rs` has what ends a guest, and what it cannot do.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, panic, ptr, thread};

use libc::*;

use crate::probes::*;

pub type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

pub const ALL: u64 = u64::MAX;
/// In microseconds.
const SOON: i64 = 20_000;

static NOTES: [AtomicI64; 256] = [const { AtomicI64::new(0) }; 256];
static NOTED: AtomicUsize = AtomicUsize::new(0);
/// How often [`tally`] has run.
pub static TALLY: AtomicUsize = AtomicUsize::new(0);

/// Adds to what a case has seen. A handler may call it.
pub fn note(value: impl TryInto<i64>) {
    NOTES[NOTED.fetch_add(1, SeqCst)].store(value.try_into().unwrap_or(i64::MAX), SeqCst);
}

pub fn note_answer(answer: Answer) {
    note(answer.map_or_else(|errno| -i64::from(errno), |value| value as i64));
}

pub fn notes() -> Vec<i64> {
    NOTES[..NOTED.swap(0, SeqCst)].iter().map(|note| note.load(SeqCst)).collect()
}

/// What `case` notes in a fresh process with one thread. The test must be alone in its own.
pub fn natively(case: fn()) -> Vec<i64> {
    let (mut reader, mut writer) = io::pipe().unwrap();
    // SAFETY: the only other thread is the harness's, which waits and holds no lock.
    let child = unsafe { fork() };
    if child == 0 {
        // Rust's start-up has installed these, and runs in no guest.
        set_action(SIGSEGV, SIG_DFL, 0, 0);
        set_action(SIGBUS, SIG_DFL, 0, 0);
        set_stack(0, 0, SS_DISABLE).unwrap();
        let passed = panic::catch_unwind(case).is_ok();
        notes().iter().for_each(|note| writer.write_all(&note.to_ne_bytes()).unwrap());
        // SAFETY: it ends only the child.
        unsafe { _exit((!passed).into()) };
    }
    drop(writer);
    let (mut bytes, mut status) = (Vec::new(), 0);
    reader.read_to_end(&mut bytes).unwrap();
    // SAFETY: it writes only `status`.
    assert_eq!((unsafe { waitpid(child, &mut status, 0) }, status), (child, 0));
    bytes.chunks(8).map(|note| i64::from_ne_bytes(note.try_into().unwrap())).collect()
}

pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

pub fn at<T>(value: &T) -> usize {
    ptr::from_ref(value) as usize
}

pub fn out<T>(value: &mut T) -> usize {
    ptr::from_mut(value) as usize
}

/// Returns the old action.
pub fn set_action(signal: c_int, handler: usize, flags: c_int, mask: u64) -> sigaction {
    // SAFETY: zeros are a valid record, a set starts with the kernel's word, and the tests' handlers
    // do only what a handler may.
    unsafe {
        let (mut new, mut old): (sigaction, sigaction) = mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (handler, flags);
        (&raw mut new.sa_mask).cast::<u64>().write(mask);
        assert_eq!(sigaction(signal, &new, &mut old), 0);
        old
    }
}

pub fn handle(signal: c_int, handler: Handler, flags: c_int) {
    set_action(signal, handler as usize, flags | SA_SIGINFO, 0);
}

/// Returns the old mask.
pub fn mask(how: c_int, signals: u64) -> u64 {
    let mut old = 0;
    system_call(SYS_rt_sigprocmask, &[how as usize, at(&signals), out(&mut old), 8]).unwrap();
    old
}

fn note_mask() {
    note(mask(SIG_BLOCK, 0) as i64);
}

fn note_pending() {
    let mut pending = 0i64;
    system_call(SYS_rt_sigpending, &[out(&mut pending), 8]).unwrap();
    note(pending);
}

pub fn set_stack(start: usize, size: usize, flags: c_int) -> Answer {
    system_call(SYS_sigaltstack, &[at(&[start, flags as usize, size])])
}

pub fn own_id() -> usize {
    std::process::id() as usize
}

pub fn signal_self(signal: c_int) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { raise(signal) }, 0);
}

fn queue(signal: c_int, value: usize) {
    // SAFETY: the value is never followed.
    assert_eq!(unsafe { sigqueue(getpid(), signal, sigval { sival_ptr: value as _ }) }, 0);
}

/// Has `SIGALRM` arrive every so many microseconds, so that no case can miss it.
pub fn tick(interval: i64) {
    // A handler that takes longer than the interval would starve all else.
    let interval = interval * i64::from(SLOWDOWN);
    system_call(SYS_setitimer, &[ITIMER_REAL as usize, at(&[0, interval, 0, interval])]).unwrap();
}

fn wait_for_tally(count: usize) {
    while TALLY.load(SeqCst) < count {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Calls that a sandbox serves itself, and so must be able to in any handler and under any mask.
fn use_the_sandbox() {
    let path = c"/dev/null".as_ptr() as usize;
    let file = system_call(SYS_openat, &[AT_FDCWD as usize, path]).unwrap();
    system_call(SYS_close, &[file]).unwrap();
    system_call(SYS_write, &[1, path, 0]).unwrap();
}

pub extern "C" fn tally(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
    use_the_sandbox();
    TALLY.fetch_add(1, SeqCst);
}

pub extern "C" fn describe(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel has filled the record in.
    let (code, sender, value) = unsafe { ((*info).si_code, (*info).si_pid(), (*info).si_value()) };
    note(signal);
    note(code);
    note(sender as usize == own_id());
    note(if code == SI_QUEUE { value.sival_ptr as usize } else { 0 });
    note_mask();
    use_the_sandbox();
}

fn each_way_of_sending_runs_the_handler() {
    let (signal, thread) = (SIGUSR1 as usize, system_call(SYS_gettid, &[]).unwrap());
    handle(SIGUSR1, describe, 0);
    signal_self(SIGUSR1);
    queue(SIGUSR1, 77);
    note_answer(system_call(SYS_kill, &[own_id(), signal]));
    note_answer(system_call(SYS_tkill, &[thread, signal]));
    note_answer(system_call(SYS_kill, &[own_id(), 0]));
    note_answer(system_call(SYS_kill, &[own_id(), 65]));
    for signal in [SIGCHLD, SIGTERM, SIGABRT, SIGPIPE, SIGTSTP, SIGRTMAX()] {
        handle(signal, describe, 0);
        signal_self(signal);
    }
    note_mask();
}

fn an_action_is_read_back_and_checked() {
    let handler = describe as Handler as usize;
    for signal in [SIGUSR1, SIGSEGV, SIGSYS, SIGCHLD] {
        note(set_action(signal, handler, SA_RESTART | SA_NODEFER, ALL).sa_sigaction);
        let old = set_action(signal, SIG_IGN, 0, 0);
        note(old.sa_sigaction == handler);
        note(old.sa_flags);
        // SAFETY: a set starts with the kernel's word.
        note(unsafe { (&raw const old.sa_mask).cast::<i64>().read() });
        note(set_action(signal, SIG_DFL, 0, 0).sa_sigaction);
    }
    let ignore = [SIG_IGN, 0, 0, 0];
    for [signal, size] in [[SIGKILL, 8], [SIGSTOP, 8], [0, 8], [65, 8], [SIGUSR1, 4]] {
        note_answer(system_call(
            SYS_rt_sigaction,
            &[signal as usize, at(&ignore), 0, size as usize],
        ));
    }
    note_answer(system_call(SYS_rt_sigaction, &[SIGUSR1 as usize, 8, 0, 8]));
    note_answer(system_call(SYS_rt_sigprocmask, &[3, at(&ALL), 0, 8]));
}

fn flags_and_masks_of_an_action_take_effect() {
    let handler = describe as Handler as usize;
    for (flags, blocked) in [(0, ALL), (SA_NODEFER, 0), (SA_RESETHAND, bit(SIGSYS) | bit(SIGHUP))] {
        set_action(SIGUSR1, handler, SA_SIGINFO | flags, blocked);
        signal_self(SIGUSR1);
        note_mask();
        note(set_action(SIGUSR1, SIG_IGN, 0, 0).sa_sigaction == handler);
    }
    [SIGUSR1, SIGCHLD, SIGURG, SIGWINCH, SIGCONT].into_iter().for_each(signal_self);
}

fn blocked_signals_wait_and_real_time_ones_queue() {
    let signals = [SIGUSR1, SIGUSR2, SIGRTMIN()];
    for signal in signals {
        set_action(signal, describe as Handler as usize, SA_SIGINFO, ALL);
    }
    mask(SIG_SETMASK, ALL);
    note_mask();
    use_the_sandbox();
    for value in 1..=3 {
        signals.into_iter().for_each(|signal| queue(signal, value));
    }
    note_pending();
    set_action(SIGUSR2, SIG_IGN, 0, 0);
    note_pending();
    mask(SIG_SETMASK, 0);
    note_pending();
}

fn a_handler_can_change_the_mask_that_it_returns_to() {
    extern "C" fn block_all(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel has passed its record, whose set starts with the kernel's word.
        note(unsafe {
            (&raw mut (*context.cast::<ucontext_t>()).uc_sigmask).cast::<i64>().replace(-1)
        });
    }
    handle(SIGUSR1, block_all, 0);
    mask(SIG_BLOCK, bit(SIGSEGV) | bit(SIGHUP));
    signal_self(SIGUSR1);
    use_the_sandbox();
    note_mask();
}

fn a_wait_with_a_mask_lets_one_signal_in() {
    let (open, mut event) = (!bit(SIGUSR1), [0u64; 2]);
    let (epoll, pair) = (system_call(SYS_epoll_create1, &[]).unwrap(), [at(&open), 8]);
    handle(SIGUSR1, describe, SA_RESTART);
    mask(SIG_BLOCK, bit(SIGUSR1));
    for (number, args) in [
        (SYS_rt_sigsuspend, [at(&open), 8, 0, 0, 0, 0]),
        (SYS_ppoll, [0, 0, 0, at(&open), 8, 0]),
        (SYS_pselect6, [0, 0, 0, 0, 0, at(&pair)]),
        (SYS_epoll_pwait, [epoll, out(&mut event), 1, usize::MAX, at(&open), 8]),
    ] {
        signal_self(SIGUSR1);
        note_answer(system_call(number, &args));
        note_mask();
    }
}

fn signals_can_be_taken_without_a_handler() {
    let (wanted, mut info) = (bit(SIGUSR1) | bit(SIGTERM), [0i32; 32]);
    let take = [at(&wanted), out(&mut info), at(&[0i64, 1000]), 8];
    mask(SIG_BLOCK, wanted);
    queue(SIGTERM, 5);
    note_answer(system_call(SYS_rt_sigtimedwait, &take));
    note(info[6]);
    let briefly = [0i64, 1000];
    note_answer(system_call(SYS_rt_sigtimedwait, &[at(&wanted), 0, at(&briefly), 8]));

    let file = system_call(SYS_signalfd4, &[usize::MAX, at(&wanted), 8, SFD_NONBLOCK as usize]);
    let mut entry = pollfd { fd: file.unwrap() as i32, events: POLLIN, revents: 0 };
    queue(SIGUSR1, 6);
    note_answer(system_call(SYS_ppoll, &[out(&mut entry), 1]));
    for _ in 0..2 {
        note_answer(system_call(SYS_read, &[file.unwrap(), out(&mut info), size_of_val(&info)]));
        [info[0], info[2], info[11]].into_iter().for_each(note);
    }
}

fn a_handler_runs_on_the_signal_stack_if_it_asks() {
    const SIZE: usize = 256 << 10;
    static START: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn look(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
        let (mut stack, start) = ([1usize; 3], START.load(SeqCst));
        system_call(SYS_sigaltstack, &[0, out(&mut stack)]).unwrap();
        note((start..start + SIZE).contains(&at(&stack)));
        [(stack[0] == start).into(), stack[1] as u32 as usize, stack[2]].into_iter().for_each(note);
        use_the_sandbox();
        note_answer(set_stack(start, SIZE, 0));
    }
    let start = map(SIZE, PROT_READ | PROT_WRITE).unwrap();
    START.store(start, SeqCst);
    note_answer(set_stack(start, 100, 0));
    note_answer(set_stack(start, SIZE, 77));
    look(0, ptr::null_mut(), ptr::null_mut());
    for flags in [0, SA_ONSTACK] {
        handle(SIGUSR1, look, flags);
        signal_self(SIGUSR1);
    }
    note_answer(set_stack(0, 0, SS_DISABLE));
    look(0, ptr::null_mut(), ptr::null_mut());
}

fn a_timer_interrupts_waits_and_computation() {
    let ((reader, _writer), mut byte) = (io::pipe().unwrap(), 0u8);
    handle(SIGALRM, tally, 0);
    // SAFETY: they take no pointer.
    unsafe { [alarm(1000), alarm(0)] }.into_iter().for_each(|left| note(left.div_ceil(100)));
    tick(SOON);
    note_answer(system_call(SYS_read, &[reader.as_raw_fd() as usize, out(&mut byte), 1]));
    let (long, mut left) = ([1000i64, 0], [0i64; 2]);
    note_answer(system_call(SYS_nanosleep, &[at(&long), out(&mut left)]));
    note(left[0] / 100);
    // SAFETY: it takes no argument.
    note(unsafe { pause() });
    let (so_far, mut sum) = (TALLY.load(SeqCst), 0.0f64);
    while TALLY.load(SeqCst) < so_far + 3 {
        sum = std::hint::black_box(sum + 1.0) % 2.0;
    }
    note(sum.fract() == 0.0);
    let mut timer = [0i64; 4];
    system_call(SYS_getitimer, &[ITIMER_REAL as usize, out(&mut timer)]).unwrap();
    note(timer[1]);
    tick(0);
}

fn a_read_is_restarted_if_the_handler_asks() {
    static WRITER: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn feed_at_last(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
        if TALLY.fetch_add(1, SeqCst) == 3 {
            system_call(SYS_write, &[WRITER.load(SeqCst), at(&7u8), 1]).unwrap();
        }
    }
    let ((reader, writer), mut byte) = (io::pipe().unwrap(), 0u8);
    WRITER.store(writer.as_raw_fd() as usize, SeqCst);
    handle(SIGALRM, feed_at_last, SA_RESTART);
    tick(SOON);
    note_answer(system_call(SYS_read, &[reader.as_raw_fd() as usize, out(&mut byte), 1]));
    tick(0);
    note(byte);
}

fn a_timer_counts_processor_time() {
    handle(SIGPROF, tally, 0);
    system_call(SYS_setitimer, &[ITIMER_PROF as usize, at(&[0, 0, 0, SOON])]).unwrap();
    while TALLY.load(SeqCst) == 0 {
        std::hint::spin_loop();
    }
    note(TALLY.load(SeqCst));
}

fn posix_timers_signal_or_start_a_thread() {
    extern "C" fn on_thread(value: sigval) {
        note(value.sival_ptr as usize);
        TALLY.fetch_add(1, SeqCst);
    }
    let (once, mut info) = ([0, 0, 0, SOON * 1000], [0i32; 32]);
    mask(SIG_BLOCK, bit(SIGUSR1));
    for kind in [SIGEV_SIGNAL, SIGEV_THREAD] {
        let mut event = [41, (kind as usize) << 32 | SIGUSR1 as usize, 0, 0, 0, 0, 0, 0];
        event[2] = if kind == SIGEV_THREAD { on_thread as *const () as usize } else { 0 };
        // SAFETY: the arrays are laid out as a `sigevent` and an `itimerspec`.
        unsafe {
            let (mut timer, mut left) = (ptr::null_mut(), [1i64; 4]);
            note(timer_create(CLOCK_MONOTONIC, event.as_mut_ptr().cast(), &mut timer));
            note(timer_settime(timer, 0, once.as_ptr().cast(), ptr::null_mut()));
            if kind == SIGEV_THREAD {
                wait_for_tally(1);
            } else {
                let wanted = bit(SIGUSR1);
                note_answer(system_call(SYS_rt_sigtimedwait, &[at(&wanted), out(&mut info), 0, 8]));
                [info[2], info[6]].into_iter().for_each(note);
            }
            note(timer_gettime(timer, left.as_mut_ptr().cast()));
            left.into_iter().for_each(note);
            [timer_getoverrun(timer), timer_delete(timer)].into_iter().for_each(note);
        }
    }
}

fn each_thread_has_its_own_mask_and_can_be_signalled() {
    use std::os::unix::thread::JoinHandleExt;
    handle(SIGUSR1, tally, 0);
    mask(SIG_BLOCK, bit(SIGUSR1) | bit(SIGBUS));
    let other = thread::spawn(|| {
        note_mask();
        mask(SIG_UNBLOCK, bit(SIGUSR1));
        wait_for_tally(2);
    });
    // SAFETY: the thread has not been joined.
    assert_eq!(unsafe { pthread_kill(other.as_pthread_t() as _, SIGUSR1) }, 0);
    wait_for_tally(1);
    system_call(SYS_kill, &[own_id(), SIGUSR1 as usize]).unwrap();
    other.join().unwrap();
    note_mask();
    note_pending();
}

/// Runs a function of libc's as a thread, so that no Rust frame is unwound, and cancels it.
pub fn start_and_cancel(function: *const (), argument: usize, pause: Duration) {
    let (mut thread, mut result) = (0 as _, ptr::null_mut());
    // SAFETY: the function takes at most one argument, in the register of a pointer.
    unsafe {
        let body = mem::transmute::<*const (), extern "C" fn(*mut c_void) -> *mut c_void>(function);
        assert_eq!(pthread_create(&mut thread, ptr::null(), body, argument as _), 0);
        thread::sleep(pause);
        [pthread_cancel(thread), pthread_join(thread, &mut result)].into_iter().for_each(note);
    }
    note(result as isize);
}

fn a_waiting_thread_can_be_cancelled() {
    for pause_first in [0, 200].map(Duration::from_millis) {
        start_and_cancel(pause as *const (), 0, pause_first);
        start_and_cancel(sleep as *const (), 1000, pause_first);
    }
}

fn a_broken_pipe_raises_its_signal() {
    let (_, writer) = io::pipe().unwrap();
    handle(SIGPIPE, describe, 0);
    note_answer(system_call(SYS_write, &[writer.as_raw_fd() as usize, at(&0u8), 1]));
}

fn a_storm_of_signals_disturbs_no_call() {
    handle(SIGALRM, tally, SA_RESTART);
    tick(2000);
    while TALLY.load(SeqCst) < 200 {
        use_the_sandbox();
        mask(SIG_BLOCK, bit(SIGHUP));
    }
    tick(0);
    note_mask();
}

macro_rules! as_on_linux {
    ($($case:ident)*) => {
        both_backends!($(
            #[test]
            fn $case() {
                alone!();
                let expected = natively(super::$case);
                assert!(!expected.is_empty());
                sandboxes!(SB.timeout(Duration::from_secs(60)));
                // The second guest must not find what the first has left.
                for _ in 0..2 {
                    assert_eq!(SB.call(|()| { super::$case(); notes() }, ()).unwrap(), expected);
                    SB.reset();
                }
            }
        )*);
    };
}

as_on_linux!(
    each_way_of_sending_runs_the_handler
    an_action_is_read_back_and_checked
    flags_and_masks_of_an_action_take_effect
    blocked_signals_wait_and_real_time_ones_queue
    a_handler_can_change_the_mask_that_it_returns_to
    a_wait_with_a_mask_lets_one_signal_in
    signals_can_be_taken_without_a_handler
    a_handler_runs_on_the_signal_stack_if_it_asks
    a_timer_interrupts_waits_and_computation
    a_read_is_restarted_if_the_handler_asks
    a_timer_counts_processor_time
    posix_timers_signal_or_start_a_thread
    each_thread_has_its_own_mask_and_can_be_signalled
    a_waiting_thread_can_be_cancelled
    a_broken_pipe_raises_its_signal
    a_storm_of_signals_disturbs_no_call
);
