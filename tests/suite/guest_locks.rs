//! Robust mutexes and the futex operations beyond waiting and waking. They stay inside the guest.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use libc::{FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAKE, FUTEX_WAKE_OP};

use crate::harness::*;
use crate::probes::*;

/// For `FUTEX_WAKE_OP`: adds 5 to the second word, and wakes there if it was 0.
const ADD_FIVE: usize = 1 << 28 | 5 << 12;

/// A mutex that lives for ever, by its address.
#[derive(Clone, Copy)]
struct Mutex(usize);

impl Mutex {
    fn new(robustness: i32, protocol: i32) -> Result<Self, i32> {
        let mutex = Box::into_raw(Box::new(libc::PTHREAD_MUTEX_INITIALIZER));
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and the mutex is never freed.
        let errno = unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), robustness);
            match libc::pthread_mutexattr_setprotocol(attributes.as_mut_ptr(), protocol) {
                0 => libc::pthread_mutex_init(mutex, attributes.as_ptr()),
                errno => errno,
            }
        };
        if errno == 0 { Ok(Self(mutex as usize)) } else { Err(errno) }
    }

    fn robust() -> Self {
        Self::new(libc::PTHREAD_MUTEX_ROBUST, libc::PTHREAD_PRIO_NONE).unwrap()
    }

    fn apply(self, function: unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> i32) -> i32 {
        // SAFETY: the mutex is initialised, and a robust one checks how it is used.
        unsafe { function(self.0 as *mut _) }
    }

    fn has_waiter(self) -> bool {
        // SAFETY: the futex is the first word of glibc's mutex, and the second of musl's.
        unsafe { AtomicU32::from_ptr((self.0 as *mut u32).add(IS_MUSL.into())) }.load(SeqCst)
            & libc::FUTEX_WAITERS
            != 0
    }
}

fn futex(word: usize, operation: i32, rest: [usize; 4]) -> Answer {
    let [value, second_value, second_word, third_value] = rest;
    let args = [word, operation as usize, value, second_value, second_word, third_value];
    system_call(libc::SYS_futex, &args)
}

fn private(word: usize, operation: i32, rest: [usize; 4]) -> Answer {
    futex(word, operation | FUTEX_PRIVATE_FLAG, rest)
}

fn new_word() -> (&'static AtomicU32, usize) {
    let word = Box::leak(Box::new(AtomicU32::new(0)));
    (word, word.as_ptr() as usize)
}

fn abandon_robust_mutexes((): ()) -> Vec<i32> {
    let [awaited, unnoticed, released] = [(); 3].map(|()| Mutex::robust());
    let (has_locked, locked) = mpsc::channel();
    let owner = thread::spawn(move || {
        for mutex in [awaited, released, unnoticed] {
            mutex.apply(libc::pthread_mutex_lock);
        }
        released.apply(libc::pthread_mutex_unlock);
        has_locked.send(()).unwrap();
        wait_until("the other thread waits", || awaited.has_waiter());
    });
    locked.recv().unwrap();
    let mut answers = vec![awaited.apply(libc::pthread_mutex_lock)];
    owner.join().unwrap();
    answers.extend([
        awaited.apply(libc::pthread_mutex_consistent),
        awaited.apply(libc::pthread_mutex_unlock),
        awaited.apply(libc::pthread_mutex_trylock),
        released.apply(libc::pthread_mutex_trylock),
        unnoticed.apply(libc::pthread_mutex_trylock),
        unnoticed.apply(libc::pthread_mutex_unlock),
        unnoticed.apply(libc::pthread_mutex_lock),
    ]);
    answers
}

fn move_a_waiter_and_wake_it((): ()) -> (Vec<Answer>, u32) {
    let ((_, first), (word, second)) = (new_word(), new_word());
    let waiter = thread::spawn(move || private(first, FUTEX_WAIT, [0; 4]));
    let requeue = |expected| private(first, FUTEX_CMP_REQUEUE, [0, 1, second, expected]);
    wait_until("the waiter has moved", || requeue(0).unwrap() == 1);
    let answers = vec![
        requeue(7),
        private(first, FUTEX_WAKE, [1, 0, 0, 0]),
        private(first, FUTEX_WAKE_OP, [1, 1, second, ADD_FIVE]),
        waiter.join().unwrap(),
    ];
    (answers, word.load(SeqCst))
}

/// Ends a thread whose robust list has one entry, which is its own successor and leads to `futex`.
fn exit_with_endless_list(futex: usize) {
    let list = Box::leak(Box::new([0usize; 4])).as_mut_ptr() as usize;
    let entry = list + 3 * size_of::<usize>();
    // SAFETY: the list is never freed.
    unsafe { *(list as *mut [usize; 4]) = [entry, futex.wrapping_sub(entry), entry, entry] };
    let register = move || system_call(libc::SYS_set_robust_list, &[list, 24]);
    thread::spawn(register).join().unwrap().unwrap();
}

both_backends!(
    #[test]
    fn a_robust_mutex_tells_that_its_owner_has_gone() {
        use libc::{ENOTRECOVERABLE, EOWNERDEAD};
        sandboxes!(SB.timeout(Duration::from_secs(60)));
        let expected = [EOWNERDEAD, 0, 0, 0, 0, EOWNERDEAD, 0, ENOTRECOVERABLE];
        assert_eq!(abandon_robust_mutexes(()), expected);
        assert_eq!(SB.call(abandon_robust_mutexes, ()).unwrap(), expected);
    }

    #[test]
    fn waiters_move_between_futexes() {
        sandboxes!(SB.timeout(Duration::from_secs(60)));
        let expected = (vec![Err(libc::EAGAIN), Ok(0), Ok(1), Ok(0)], 5);
        assert_eq!(move_a_waiter_and_wake_it(()), expected);
        assert_eq!(SB.call(move_a_waiter_and_wake_it, ()).unwrap(), expected);
    }

    #[test]
    fn no_futex_operation_reaches_the_hosts_words_or_waiters() {
        sandboxes!(SB.timeout(Duration::from_secs(60)));
        assert_works(&SB);
        let page = map(PAGE, libc::PROT_READ | libc::PROT_WRITE).unwrap();
        let waiter = thread::spawn(move || private(page, FUTEX_WAIT, [0; 4]));
        // Moving a waiter to where it is counts it.
        let waiters = || private(page, FUTEX_CMP_REQUEUE, [0, 1, page, 0]).unwrap();
        wait_until("the host's thread waits", || waiters() == 1);
        let attempts = |hosts: usize| {
            let (_, own) = new_word();
            exit_with_endless_list(hosts);
            [(hosts, own), (own, hosts)].map(|(first, second)| {
                [libc::FUTEX_REQUEUE, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP]
                    .map(|operation| private(first, operation, [1, 1, second, ADD_FIVE]))
            })
        };
        let answers = SB.call(attempts, page).unwrap();
        assert!(BACKEND != Backend::Mpk || answers == [[Err(libc::EFAULT); 3]; 2], "{answers:?}");
        // It also checks that the word is still zero.
        assert_eq!(waiters(), 1);
        private(page, FUTEX_WAKE, [1, 0, 0, 0]).unwrap();
        waiter.join().unwrap().unwrap();
    }

    #[test]
    fn what_could_name_another_process_is_refused_visibly() {
        sandboxes!(SB);
        let attempts = |()| {
            let ((_, first), (_, second)) = (new_word(), new_word());
            let inheriting = Mutex::new(libc::PTHREAD_MUTEX_STALLED, libc::PTHREAD_PRIO_INHERIT);
            let answers = [
                futex(first, FUTEX_CMP_REQUEUE, [1, 1, second, 0]),
                futex(first, FUTEX_WAKE_OP, [1, 1, second, ADD_FIVE]),
                private(first, libc::FUTEX_LOCK_PI, [0; 4]),
                private(first, libc::FUTEX_CMP_REQUEUE_PI, [1, 1, second, 0]),
            ];
            (inheriting.err(), answers)
        };
        let unsupported = if IS_MUSL { libc::ENOSYS } else { libc::ENOTSUP };
        assert_eq!(SB.call(attempts, ()).unwrap(), (Some(unsupported), [Err(libc::ENOSYS); 4]));
        assert_mentions(format!("{:?}", SB.refusals()), "futex");
    }
);
