//! The worker that keeps a `process` snapshot, and the workers that it forks.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use sandgate::{Start, Threat};

use crate::harness::*;
use crate::probes::{call_in, system_call};

const BACKEND: Backend = Backend::Process;

static TEMPLATE: AtomicU32 = AtomicU32::new(0);

fn note_id((): ()) -> u32 {
    TEMPLATE.store(std::process::id(), SeqCst);
    std::process::id()
}

fn template_of(sandbox: &'static Sandbox) -> u32 {
    sandbox.call(|()| TEMPLATE.load(SeqCst), ()).unwrap()
}

#[test]
fn the_function_runs_once_until_its_template_is_lost() {
    sandboxes!(SB.transient());
    let first = SB.snapshot(note_id, ()).unwrap();
    let workers = [(); 3].map(|()| SB.call(|()| std::process::id(), ()).unwrap());
    assert_eq!(BTreeSet::from_iter(workers.into_iter().chain([first])).len(), 4);
    crash(&SB);
    assert_eq!(template_of(&SB), first);
    system_call(libc::SYS_kill, &[first as usize, libc::SIGKILL as usize]).unwrap();
    let second = template_of(&SB);
    assert!(![0, first].contains(&second));
    assert_eq!(template_of(&SB), second);
}

#[test]
fn neither_the_function_nor_a_worker_can_fork_or_signal_another_process() {
    sandboxes!(SB);
    // SAFETY: it makes no child.
    let fork = |()| unsafe { libc::fork() };
    assert_eq!(SB.snapshot(fork, ()).unwrap(), -1);
    assert_eq!(SB.call(fork, ()).unwrap(), -1);
    let probe = |id: u32| system_call(libc::SYS_kill, &[id as usize, 0]).is_ok();
    assert!(!SB.snapshot(probe, std::process::id()).unwrap());
    let template = SB.snapshot(note_id, ()).unwrap();
    assert!(!SB.call(probe, template).unwrap());
    assert!(SB.call(probe, SB.call(|()| std::process::id(), ()).unwrap()).unwrap());
}

#[test]
fn a_worker_has_none_of_the_rights_of_its_template() {
    /// The marks of a template's own calls, and of a supervisor's.
    const MARKS: [usize; 2] = [0x7e3a_91c5, 0x5a4d_6a7e];
    const SIBLING: i32 =
        libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID | libc::CLONE_PARENT | libc::SIGCHLD;
    sandboxes!(SB);
    let read_past_the_broker = |()| {
        let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as usize;
        let path = c"/proc/1/stat".as_ptr() as usize;
        let file = system_call(libc::SYS_openat, &[0, path, flags, 0, 0, MARKS[0]]);
        file.and_then(|file| system_call(libc::SYS_close, &[file])).is_ok()
    };
    assert!(SB.snapshot(read_past_the_broker, ()).unwrap(), "the mark has changed");
    let template = SB.snapshot(note_id, ()).unwrap() as usize;
    assert!(!SB.call(read_past_the_broker, ()).unwrap());
    let clone = call_in(&SB, libc::SYS_clone, &[SIBLING as usize, 0, 0, 0, 0, MARKS[0]]);
    assert_eq!(clone.unwrap(), Err(libc::EPERM));
    for mark in MARKS {
        assert!(call_in(&SB, libc::SYS_kill, &[template, 0, 0, 0, 0, mark]).unwrap().is_err());
    }
}

/// Where a guest's stack, heap and code are.
fn layout((): ()) -> [usize; 3] {
    let heap = Box::new(0);
    [&raw const heap as usize, &raw const *heap as usize, layout as *const () as usize]
}

/// Within one layout a block still moves a little, with what the server has allocated meanwhile.
fn has_moved(before: [usize; 3], after: [usize; 3]) -> bool {
    before.into_iter().zip(after).any(|(before, after)| before.abs_diff(after) > 1 << 20)
}

#[test]
fn hostile_code_gets_sixteen_faults_at_one_layout() {
    sandboxes!(
        KEPT.threat(Threat::HostileCode),
        PLAIN.threat(Threat::HostileCode),
        SPARED.threat(Threat::HostileCode).spares(24),
        TRUSTED
    );
    if KEPT.warm_up().is_err_and(|fault| fault.to_string().contains("Landlock")) {
        return announce("skipped the test of fresh layouts: this kernel has no Landlock");
    }
    for sandbox in [&KEPT, &TRUSTED] {
        sandbox.snapshot(note_id, ()).unwrap();
    }
    for (sandbox, changes_at) in [(&KEPT, vec![16, 32]), (&PLAIN, vec![16, 32]), (&TRUSTED, vec![])]
    {
        let mut last = sandbox.call(layout, ()).unwrap();
        let changes = (1..=33).filter(|_| {
            crash(sandbox);
            let now = sandbox.call(layout, ()).unwrap();
            has_moved(std::mem::replace(&mut last, now), now)
        });
        assert_eq!(Vec::from_iter(changes), changes_at);
    }
    assert_ne!(template_of(&KEPT), 0);
    assert_mentions(KEPT.report(), "layout: drawn afresh after 16 faults");

    SPARED.warm_up().unwrap();
    let first = SPARED.call(layout, ()).unwrap();
    (0..16).for_each(|_| crash(&SPARED));
    assert!(has_moved(first, SPARED.call(layout, ()).unwrap()));
}

#[test]
fn a_template_that_ends_in_a_fork_leaves_no_orphan() {
    extern "C" fn quit() {
        std::process::abort()
    }
    alone!();
    sandboxes!(SB);
    // SAFETY: the handler is a function of the program.
    let register = |()| unsafe { libc::pthread_atfork(None, Some(quit), None) };
    for _ in 0..3 {
        assert!(SB.snapshot(register, ()).is_err());
    }
    assert_works(&SB);
    let count = || descendants(std::process::id()).len();
    wait_until("only a server and a worker are left", || count() == 2);
}

#[test]
fn the_memory_limit_counts_the_state_and_not_the_copy_of_a_forked_host() {
    alone!();
    sandboxes!(SB.start(Start::Fork).memory_limit(32 << 20));
    let hoard = |megabytes: usize| vec![1u8; megabytes << 20].leak().len();
    std::hint::black_box(hoard(64));
    SB.snapshot(hoard, 20).unwrap();
    SB.call(hoard, 4).unwrap();
    let hoard_and_wait = |megabytes: usize| {
        std::hint::black_box(vec![1u8; megabytes << 20].leak());
        std::thread::sleep(std::time::Duration::from_secs(30));
    };
    assert_eq!(kind_of(SB.call(hoard_and_wait, 16)), FaultKind::OutOfMemory);
}

#[test]
fn workers_from_a_template_leave_nothing_behind() {
    alone!();
    sandboxes!(SB.transient().memory_limit(64 << 20));
    let cycle = || {
        SB.snapshot(note_id, ()).unwrap();
        assert_works(&SB);
        crash(&SB);
    };
    cycle();
    let before = Usage::now();
    (0..scaled(30)).for_each(|_| cycle());
    before.assert_no_growth();
}

#[test]
fn a_sandbox_that_goes_through_workers_gets_a_blank_template_and_can_lose_it() {
    alone!();
    sandboxes!(SB);
    let replace_workers = |times| {
        (0..times).for_each(|_| crash(&SB));
        assert_eq!(count(&SB), 1);
    };
    let settle_at = |processes: usize| {
        let all = || descendants(std::process::id());
        wait_until("the old workers have gone", || all().len() == processes);
        all()
    };
    replace_workers(7);
    let early = settle_at(2);
    replace_workers(3);
    let worker = SB.call(|()| std::process::id(), ()).unwrap();
    let template = settle_at(3).into_iter().find(|id| *id != worker && !early.contains(id));
    let template = template.unwrap();
    assert!(call_in(&SB, libc::SYS_kill, &[template as usize, 0]).unwrap().is_err());
    system_call(libc::SYS_kill, &[template as usize, libc::SIGKILL as usize]).unwrap();
    replace_workers(2);
    SB.shutdown();
    settle_at(0);
}
