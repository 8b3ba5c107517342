//! A guest as a process: its stacks, limits, ids, names, hints for the scheduler and processor time.

use std::sync::mpsc;
use std::time::Duration;
use std::{hint, mem, ptr, thread};

use libc::{EACCES, ECHILD, EINVAL, EMFILE, EPERM};
use sandgate::Start;
use sandgate_core::os::attributes::clock_of_thread;
use sandgate_core::os::numbers::{RLIMIT_CORE, RLIMIT_FSIZE, RLIMIT_NOFILE};
use sandgate_core::os::syscall::MARK;

use crate::harness::*;
use crate::probes::*;

const STACK: usize = 1 << 20;
const RLIMIT_MEMLOCK: u32 = libc::RLIMIT_MEMLOCK as _;

fn limits(resource: u32) -> [u64; 2] {
    let mut limits = [0; 2];
    let args = [0, resource as usize, 0, limits.as_mut_ptr() as usize];
    system_call(libc::SYS_prlimit64, &args).unwrap();
    limits
}

fn set_limits(resource: u32, limits: [u64; 2]) -> Answer {
    system_call(libc::SYS_prlimit64, &[0, resource as usize, limits.as_ptr() as usize])
}

/// The size of the stack as glibc has it, if that holds this function's frame.
fn stack_around_here((): ()) -> Result<Option<usize>, i32> {
    let (mut start, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the first call fills the attributes in.
    unsafe {
        let mut attributes = mem::zeroed();
        match libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) {
            0 => libc::pthread_attr_getstack(&attributes, &mut start, &mut size),
            errno => return Err(errno),
        };
        libc::pthread_attr_destroy(&mut attributes);
        // Both ends must be there.
        hint::black_box([start, start.add(size - 1)].map(|end| end.cast::<u8>().read_volatile()));
    }
    Ok(((&raw const size as usize).wrapping_sub(start as usize) < size).then_some(size))
}

#[track_caller]
fn assert_knows_its_stack(sandbox: &'static Sandbox) {
    let size = sandbox.call(stack_around_here, ()).unwrap().unwrap().expect("another stack");
    assert!((STACK..STACK + (128 << 10)).contains(&size), "{size}");
}

fn affinity(thread: usize) -> Result<u128, i32> {
    let mut mask = [0u128; 8];
    let args = [thread, size_of_val(&mask), mask.as_mut_ptr() as usize];
    system_call(libc::SYS_sched_getaffinity, &args).map(|_| mask[0])
}

fn set_affinity(thread: usize, mask: u128) -> Answer {
    system_call(libc::SYS_sched_setaffinity, &[thread, 16, &raw const mask as usize])
}

fn nice() -> i32 {
    20 - system_call(libc::SYS_getpriority, &[0, 0]).unwrap() as i32
}

fn name() -> String {
    let mut name = [0u8; 16];
    let args = [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize];
    system_call(libc::SYS_prctl, &args).unwrap();
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap().into()
}

fn time_on(clock: i32) -> Result<Duration, i32> {
    let mut time = [0u64; 2];
    system_call(libc::SYS_clock_gettime, &[clock as usize, time.as_mut_ptr() as usize])?;
    Ok(Duration::new(time[0], time[1] as u32))
}

fn work_for(length: Duration) {
    let now = || time_on(libc::CLOCK_THREAD_CPUTIME_ID).unwrap();
    let start = now();
    while now() - start < length {}
}

fn sleep_on(clock: i32, flags: i32, time: Duration) -> Answer {
    let time = [time.as_secs(), time.subsec_nanos().into()];
    let args = [clock as usize, flags as usize, time.as_ptr() as usize];
    system_call(libc::SYS_clock_nanosleep, &args)
}

/// Starts a thread that uses processor time until the result is dropped.
fn keep_busy() -> mpsc::Sender<()> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || while receiver.try_recv() == Err(mpsc::TryRecvError::Empty) {});
    sender
}

both_backends!(
    #[test]
    fn libc_knows_the_stack_of_each_thread() {
        sandboxes!(SB.stack_size(STACK));
        let on_a_thread = |()| thread::spawn(|| stack_around_here(())).join().unwrap();
        assert!(matches!(SB.call(on_a_thread, ()).unwrap(), Ok(Some(_))));
        assert_knows_its_stack(&SB);
        crash(&SB);
        assert_knows_its_stack(&SB);
    }

    #[test]
    #[cfg(target_env = "gnu")] // musl has no such variable
    fn the_end_of_the_stack_and_its_limit_enclose_a_body() {
        unsafe extern "C" {
            safe static __libc_stack_end: usize;
        }
        sandboxes!(SB.stack_size(STACK));
        let measure = |()| {
            let limits = limits(libc::RLIMIT_STACK);
            (__libc_stack_end.wrapping_sub(&raw const limits as usize), limits[0] as usize)
        };
        let (depth, limit) = SB.call(measure, ()).unwrap();
        assert!(depth < 64 << 10, "{depth}");
        assert!((STACK..STACK + (128 << 10)).contains(&limit), "{limit}");
    }

    #[test]
    fn the_limit_on_descriptors_is_the_real_one_and_can_be_lowered() {
        sandboxes!(SB);
        let highest = |soft: Option<u64>| {
            soft.map(|soft| set_limits(RLIMIT_NOFILE, [soft, 256]).unwrap());
            let open = || system_call(libc::SYS_eventfd2, &[]);
            let opened: Vec<_> = std::iter::from_fn(|| open().ok()).collect();
            let (last, errno) = (*opened.last().unwrap(), open().unwrap_err());
            opened.into_iter().for_each(|number| _ = system_call(libc::SYS_close, &[number]));
            (limits(RLIMIT_NOFILE), last, errno)
        };
        assert_eq!(SB.call(highest, Some(40)).unwrap(), ([40, 256], 39, EMFILE));
        assert_eq!(SB.call(highest, Some(100)).unwrap(), ([100, 256], 99, EMFILE));
        crash(&SB);
        assert_eq!(SB.call(highest, None).unwrap(), ([256, 256], 255, EMFILE));
    }

    #[test]
    fn limits_come_down_for_the_guest_alone_and_never_go_up() {
        alone!();
        sandboxes!(SB);
        const SOFT: u64 = 1 << 40;
        let [_, hard] = limits(RLIMIT_FSIZE);
        set_limits(RLIMIT_FSIZE, [SOFT, hard]).unwrap();
        let before = [RLIMIT_MEMLOCK, RLIMIT_FSIZE].map(limits);
        let change = |host: usize| {
            assert_eq!(set_limits(RLIMIT_MEMLOCK, [0, 1]), Ok(0));
            assert_eq!(limits(RLIMIT_MEMLOCK), [0, 1]);
            assert_eq!(set_limits(RLIMIT_MEMLOCK, [1, 0]), Err(EINVAL));
            assert_eq!(set_limits(RLIMIT_MEMLOCK, [0, 2]), Err(EPERM));
            assert_eq!(set_limits(RLIMIT_CORE, [0, 0]), Ok(0));
            assert_eq!(set_limits(16, [0, 0]), Err(EINVAL));
            assert_eq!(limits(RLIMIT_FSIZE), [SOFT; 2]);
            let (size, raised) = (RLIMIT_FSIZE as usize, [SOFT + 1; 2]);
            for (target, mark) in [(0, 0), (0, MARK), (host, 0), (host, MARK)] {
                let args = [target, size, raised.as_ptr() as usize, 0, 0, mark as usize];
                assert_eq!(system_call(libc::SYS_prlimit64, &args), Err(EPERM));
            }
            set_limits(RLIMIT_FSIZE, [1024, SOFT])
        };
        // Under `mpk` the kernel would hold the host to it.
        let expected = if BACKEND == Backend::Mpk { Err(EPERM) } else { Ok(0) };
        assert_eq!(SB.call(change, std::process::id() as usize).unwrap(), expected);
        assert_eq!([RLIMIT_MEMLOCK, RLIMIT_FSIZE].map(limits), before);
    }

    #[test]
    fn hints_for_the_scheduler_read_back_and_leave_the_host_alone() {
        sandboxes!(SB);
        let scheduler = || system_call(libc::SYS_sched_getscheduler, &[0]);
        let before = (affinity(0), nice(), scheduler());
        let change = |()| {
            let (all, zero, one) = (affinity(0).unwrap(), &0i32, &1i32);
            let first = 1 << all.trailing_zeros();
            assert_eq!(set_affinity(0, 0), Err(EINVAL));
            assert_eq!((set_affinity(0, first), affinity(0)), (Ok(0), Ok(first)));
            assert_eq!((set_affinity(0, !0), affinity(0)), (Ok(0), Ok(all)));
            assert_eq!(set_affinity(0, first), Ok(0));
            assert_eq!((system_call(libc::SYS_setpriority, &[0, 0, 25]), nice()), (Ok(0), 19));
            assert_eq!(system_call(libc::SYS_setpriority, &[0, 0, 18]), Err(EACCES));
            let schedule = |policy: i32, priority: &i32| {
                let args = [0, policy as usize, ptr::from_ref(priority) as usize];
                system_call(libc::SYS_sched_setscheduler, &args)
            };
            assert_eq!(schedule(libc::SCHED_FIFO, one), Err(EPERM));
            assert_eq!(schedule(libc::SCHED_BATCH, one), Err(EINVAL));
            assert_eq!(schedule(libc::SCHED_BATCH, zero), Ok(0));
            system_call(libc::SYS_sched_getscheduler, &[0])
        };
        assert_eq!(SB.call(change, ()).unwrap(), Ok(libc::SCHED_BATCH as usize));
        assert_eq!((affinity(0), nice(), scheduler()), before);
        crash(&SB);
        assert_eq!(SB.call(|()| (affinity(0), nice()), ()).unwrap(), (before.0, before.1));
    }

    #[test]
    fn each_thread_has_its_own_name_and_affinity() {
        sandboxes!(SB);
        let body = |()| {
            let (first_name, all) = (name(), affinity(0).unwrap());
            let one = 1 << all.trailing_zeros();
            let ((started, id), (go, pinned)) = (mpsc::channel(), mpsc::channel());
            let other = thread::Builder::new().name("decoder".into()).spawn(move || {
                started.send(system_call(libc::SYS_gettid, &[]).unwrap()).unwrap();
                pinned.recv().map(|()| (name(), affinity(0)))
            });
            assert_eq!(set_affinity(id.recv().unwrap(), one), Ok(0));
            go.send(()).unwrap();
            assert_eq!(other.unwrap().join().unwrap(), Ok(("decoder".into(), Ok(one))));
            assert_eq!((name(), affinity(0)), (first_name, Ok(all)));
            let long = c"a name that is too long".as_ptr() as usize;
            system_call(libc::SYS_prctl, &[libc::PR_SET_NAME as usize, long]).unwrap();
            name()
        };
        let hosts = name();
        assert_eq!(SB.call(body, ()).unwrap(), "a name that is ");
        assert_eq!(name(), hosts);
    }

    #[test]
    fn no_call_on_a_process_reaches_the_host() {
        alone!();
        sandboxes!(SB);
        let attempts = |[process, thread]: [usize; 2]| {
            let mut words = [1usize; 16];
            let words = words.as_mut_ptr() as usize;
            for (id, mark) in [(process, 0), (thread, 0), (process, MARK), (thread, MARK)] {
                for (number, [first, second, third]) in [
                    (libc::SYS_sched_setaffinity, [id, 8, words]),
                    (libc::SYS_sched_getaffinity, [id, 128, words]),
                    (libc::SYS_sched_setscheduler, [id, libc::SCHED_IDLE as usize, words]),
                    (libc::SYS_setpriority, [0, id, 19]),
                    (libc::SYS_setpriority, [libc::PRIO_USER as usize, 0, 19]),
                    (libc::SYS_getpriority, [0, id, 0]),
                    (libc::SYS_ioprio_set, [1, id, 3 << 13]),
                    (libc::SYS_getsid, [id, 0, 0]),
                    (libc::SYS_setpgid, [0, id, 0]),
                ] {
                    let answer = system_call(number, &[first, second, third, 0, 0, mark as usize]);
                    assert_eq!(answer, Err(EPERM), "{number}");
                }
            }
            time_on(clock_of_thread(thread as i32))
        };
        let ids = [libc::SYS_getpid, libc::SYS_gettid].map(|call| system_call(call, &[]).unwrap());
        assert_eq!(SB.call(attempts, ids).unwrap(), Err(EINVAL));
    }

    #[test]
    fn a_guest_leads_its_own_session_and_has_no_children() {
        sandboxes!(SB);
        let body = |()| {
            let id = system_call(libc::SYS_getpid, &[]);
            assert_eq!(
                [libc::SYS_getpgid, libc::SYS_getsid].map(|it| system_call(it, &[])),
                [id; 2]
            );
            assert_eq!(system_call(libc::SYS_setpgid, &[]), Ok(0));
            (system_call(libc::SYS_setsid, &[]), system_call(libc::SYS_wait4, &[usize::MAX]))
        };
        assert_eq!(SB.call(body, ()).unwrap(), (Err(EPERM), Err(ECHILD)));
    }

    #[test]
    fn ids_and_capabilities_can_be_set_only_to_what_they_are() {
        sandboxes!(SB);
        let body = |()| {
            let [user, group] =
                [libc::SYS_getuid, libc::SYS_getgid].map(|call| system_call(call, &[]).unwrap());
            assert_eq!(system_call(libc::SYS_setuid, &[user]), Ok(0));
            assert_eq!(system_call(libc::SYS_setresgid, &[group, usize::MAX, group]), Ok(0));
            assert_eq!(system_call(libc::SYS_setuid, &[user + 1]), Err(EPERM));
            assert_eq!(system_call(libc::SYS_setregid, &[group, group + 1]), Err(EPERM));
            assert_eq!(system_call(libc::SYS_setfsuid, &[user + 1]), Ok(user));
            assert_eq!(system_call(libc::SYS_setgroups, &[]), Err(EPERM));

            let (mut header, mut sets) = ([0u32; 2], [!0u32; 6]);
            let args = [header.as_mut_ptr() as usize, sets.as_mut_ptr() as usize];
            assert_eq!(system_call(libc::SYS_capget, &args[..1]), Ok(0));
            assert_eq!(system_call(libc::SYS_capset, &args), Err(EPERM));
            assert_eq!(system_call(libc::SYS_capget, &args), Ok(0));
            assert_eq!(system_call(libc::SYS_capset, &args), Ok(0));
            (header[0], sets)
        };
        assert_eq!(SB.call(body, ()).unwrap(), (0x2008_0522, [0; 6]));
    }

    #[test]
    fn processor_time_counts_the_guests_threads_and_not_the_hosts() {
        const WORK: Duration = Duration::from_millis(30);
        sandboxes!(SB);
        let read = |()| {
            let (mut usage, mut clock) = ([0u64; 18], 0);
            system_call(libc::SYS_getrusage, &[0, usage.as_mut_ptr() as usize]).unwrap();
            // SAFETY: the thread is this one.
            assert_eq!(unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) }, 0);
            let used =
                Duration::from_micros((usage[0] + usage[2]) * 1_000_000 + usage[1] + usage[3]);
            [used, time_on(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap(), time_on(clock).unwrap()]
        };
        let before = SB.call(read, ()).unwrap();
        thread::spawn(|| work_for(20 * WORK)).join().unwrap();
        SB.call(|()| (work_for(WORK), thread::spawn(|| work_for(WORK)).join().unwrap()), ())
            .unwrap();
        let after = SB.call(read, ()).unwrap();
        for (index, threads) in [2, 2, 1].into_iter().enumerate() {
            let used = after[index] - before[index];
            assert!((threads * WORK..20 * WORK).contains(&used), "{index}: {used:?}");
        }
    }

    #[test]
    fn a_sleep_on_processor_time_waits_for_the_guests_own() {
        const WORK: Duration = Duration::from_millis(30);
        sandboxes!(SB.timeout(Duration::from_secs(60)));
        let _busy = keep_busy();
        let sleep = |flags: i32| {
            let used = || time_on(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap();
            let (start, _busy) = (used(), keep_busy());
            let time = if flags == 0 { WORK } else { start + WORK };
            sleep_on(libc::CLOCK_PROCESS_CPUTIME_ID, flags, time).map(|_| used() - start >= WORK)
        };
        for flags in [0, libc::TIMER_ABSTIME] {
            assert_eq!(SB.call(sleep, flags).unwrap(), Ok(true), "{flags}");
        }
        let on_other_clock = |clock| sleep_on(clock, libc::TIMER_ABSTIME, Duration::from_nanos(1));
        let hosts = clock_of_thread(std::process::id() as i32);
        assert_eq!(SB.call(on_other_clock, hosts).unwrap(), Err(EINVAL));
        assert!(SB.call(on_other_clock, libc::CLOCK_BOOTTIME_ALARM).unwrap().is_err());
    }

    #[test]
    fn the_hosts_work_between_calls_does_not_run_a_guests_timer_down() {
        const LENGTH: Duration = Duration::from_millis(200);
        const TIMER: usize = libc::ITIMER_PROF as usize;
        sandboxes!(SB);
        let arm = |()| {
            let schedule = [0, 0, 0, LENGTH.as_micros() as u64];
            system_call(libc::SYS_setitimer, &[TIMER, schedule.as_ptr() as usize])
        };
        let is_armed = |()| {
            let mut schedule = [0u64; 4];
            system_call(libc::SYS_getitimer, &[TIMER, schedule.as_mut_ptr() as usize]).unwrap();
            schedule != [0; 4]
        };
        SB.call(arm, ()).unwrap().unwrap();
        work_for(2 * LENGTH);
        assert!(SB.call(is_armed, ()).unwrap());
    }

    #[test]
    fn barriers_reach_only_the_guests_own_process() {
        sandboxes!(SB);
        let barrier =
            |command: i32| call_in(&SB, libc::SYS_membarrier, &[command as usize]).unwrap();
        assert_eq!(barrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), Ok(0));
        assert_eq!(barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED), Ok(0));
        assert_eq!(barrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED), Err(EINVAL));
    }
);

#[test]
fn a_fork_of_one_of_the_hosts_threads_knows_its_stack() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB.stack_size(STACK).start(Start::Fork));
    thread::spawn(|| assert_knows_its_stack(&SB)).join().unwrap();
}
