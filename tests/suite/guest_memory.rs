//! A guest's mappings: generated code, shared memory, advice, and moving and placing them.

use std::thread;
use std::time::Duration;

use libc::*;
use sandgate::{Shared, Threat};
use sandgate_core::os::syscall::MARK;

use crate::harness::*;
use crate::probes::*;

const READ_WRITE: i32 = PROT_READ | PROT_WRITE;
const CODE: i32 = PROT_READ | PROT_EXEC;
const MIB: usize = 1 << 20;
const NO_FILE: usize = usize::MAX;

/// A function that returns 31.
#[cfg(target_arch = "x86_64")]
const FUNCTION: [u8; 8] = [0xb8, 31, 0, 0, 0, 0xc3, 0, 0];
#[cfg(target_arch = "aarch64")]
const FUNCTION: [u8; 8] = [0xe0, 0x03, 0x80, 0x52, 0xc0, 0x03, 0x5f, 0xd6];

fn map_as(address: usize, len: usize, protection: i32, flags: i32, file: usize) -> Answer {
    let flags = flags | if file == NO_FILE { MAP_ANONYMOUS } else { 0 };
    system_call(SYS_mmap, &[address, len, protection as usize, flags as usize, file])
}

fn map_shared(len: usize, protection: i32, file: usize) -> Answer {
    map_as(0, len, protection, MAP_SHARED, file)
}

fn remap(address: usize, [old, new]: [usize; 2], flags: i32, target: usize) -> Answer {
    system_call(SYS_mremap, &[address, old, new, flags as usize, target])
}

fn advise(address: usize, len: usize, advice: i32) -> Answer {
    system_call(SYS_madvise, &[address, len, advice as usize])
}

fn memory_file(len: usize) -> Answer {
    let file = system_call(SYS_memfd_create, &[c"test".as_ptr() as usize])?;
    system_call(SYS_ftruncate, &[file, len]).map(|_| file)
}

fn poke<T>(address: usize, value: T) {
    // SAFETY: the tests name their own mappings, or expect the guest to fault.
    unsafe { (address as *mut T).write_volatile(value) }
}

fn peek(address: usize) -> u8 {
    // SAFETY: as above.
    unsafe { (address as *const u8).read_volatile() }
}

fn fill(address: usize, len: usize) {
    (address..address + len).step_by(page_size()).for_each(|page| poke(page, 1u8));
}

fn run(code: usize) -> i32 {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it only brings the caches of a mapped address up to date.
    unsafe {
        std::arch::asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) code);
    }
    // SAFETY: the tests have put such a function there.
    unsafe { std::mem::transmute::<usize, extern "C" fn() -> i32>(code)() }
}

/// Writes and runs code in each of the ways that need `allow_jit`.
fn generate_code((): ()) -> [Result<i32, i32>; 4] {
    let write_and_run = |written: usize, code: usize| {
        poke(written, FUNCTION);
        run(code)
    };
    let (page, file) = (map(PAGE, READ_WRITE).unwrap(), memory_file(PAGE).unwrap());
    let view = map_shared(PAGE, READ_WRITE, file).unwrap();
    [
        map(PAGE, CODE | PROT_WRITE).map(|code| write_and_run(code, code)),
        system_call(SYS_mprotect, &[page, PAGE, (CODE | PROT_WRITE) as usize])
            .map(|_| write_and_run(page, page)),
        map_shared(PAGE, CODE | PROT_WRITE, NO_FILE).map(|code| write_and_run(code, code)),
        map_shared(PAGE, CODE, file).map(|code| write_and_run(view, code)),
    ]
}

/// What shared memory does, whoever has made its file.
fn use_shared_memory((): ()) -> Vec<Answer> {
    let first = map_shared(2 * PAGE, READ_WRITE, NO_FILE).unwrap();
    let second = remap(first, [0, 2 * PAGE], MREMAP_MAYMOVE, 0).unwrap();
    poke(first + PAGE, 7u8);
    let seen = |answer: Answer| answer.map(|_| peek(second + PAGE).into());
    let mut answers = Vec::from(
        [MADV_NORMAL, MADV_DONTNEED, MADV_FREE, MADV_NORMAL, MADV_REMOVE]
            .map(|advice| seen(advise(first, 2 * PAGE, advice))),
    );
    let create = |name: &[u8], flags: u32| {
        let file = system_call(SYS_memfd_create, &[name.as_ptr() as usize, flags as usize])?;
        let sealed = system_call(SYS_fcntl, &[file, F_ADD_SEALS as usize, F_SEAL_GROW as usize]);
        let closes = system_call(SYS_fcntl, &[file, F_GETFD as usize])?;
        Ok(2 * closes + usize::from(sealed.is_ok()))
    };
    answers.extend([0, MFD_CLOEXEC, MFD_ALLOW_SEALING, 1 << 8].map(|flags| create(b"a\0", flags)));
    answers.extend([create(&[b'a'; 300], 0), map_shared(0, READ_WRITE, NO_FILE)]);
    answers
}

fn refused(sandbox: &'static Sandbox) -> String {
    sandbox.refusals().iter().map(ToString::to_string).collect()
}

/// Waits for the memory limit to end the guest, for long enough on a busy machine.
fn linger() {
    thread::sleep(Duration::from_secs(30));
}

both_backends!(
    #[test]
    fn writable_code_needs_allow_jit() {
        sandboxes!(STRICT, JIT.allow_jit(), LIMITED.allow_jit().memory_limit(64 * MIB));
        assert_eq!(STRICT.call(generate_code, ()).unwrap(), [Err(EACCES); 4]);
        assert_mentions(refused(&STRICT), "allow_jit");
        for sandbox in [&JIT, &LIMITED] {
            assert_eq!(sandbox.call(generate_code, ()).unwrap(), [Ok(31); 4]);
            assert_eq!(refused(sandbox), "");
        }
        assert_mentions(JIT.report(), "allow_jit");
        let marked = [0, PAGE, 7, (MAP_PRIVATE | MAP_ANONYMOUS) as usize, 0, MARK as usize];
        assert_eq!(call_in(&STRICT, SYS_mmap, &marked).unwrap(), Err(EACCES));
    }

    #[test]
    fn a_jits_code_can_be_moved_dropped_and_protected() {
        sandboxes!(SB.allow_jit());
        let body = |()| {
            let code = map(2 * PAGE, CODE | PROT_WRITE).unwrap();
            poke(code, FUNCTION);
            poke(code + PAGE, 1u8);
            advise(code + PAGE, PAGE, MADV_DONTNEED).unwrap();
            assert_eq!(peek(code + PAGE), 0);
            let code = remap(code, [PAGE, 4 * PAGE], MREMAP_MAYMOVE, 0).unwrap();
            system_call(SYS_mprotect, &[code, PAGE, CODE as usize]).unwrap();
            (code, run(code))
        };
        let (code, result) = SB.call(body, ()).unwrap();
        assert_eq!(result, 31);
        assert_eq!(kind_of(SB.call(|code| poke(code, 0u8), code)), FaultKind::Memory);
        assert_eq!(kind_of(SB.call(run, code)), FaultKind::Memory);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn generated_code_meets_the_same_wall() {
        /// `mov eax, edi; syscall; ret`, `mov byte [rdi], 0; ret` and `jmp $`.
        const SYSTEM_CALL: [u8; 5] = [0x89, 0xf8, 0x0f, 0x05, 0xc3];
        const STORE: [u8; 5] = [0xc6, 0x07, 0, 0xc3, 0];
        const SPIN: [u8; 5] = [0xeb, 0xfe, 0, 0, 0];
        sandboxes!(SB.allow_jit().timeout(Duration::from_secs(2)));
        let generate = |(bytes, argument): ([u8; 5], usize)| {
            let file = memory_file(PAGE).unwrap();
            poke(map_shared(PAGE, READ_WRITE, file).unwrap() + 64, bytes);
            let code = map_shared(PAGE, CODE, file).unwrap() + 64;
            // SAFETY: this runs in a guest, where whatever the code does is contained.
            let code = unsafe { std::mem::transmute::<usize, extern "C" fn(usize) -> isize>(code) };
            (0..100).fold(0, |_, _| code(argument))
        };
        let call = |bytes, argument| SB.call(generate, (bytes, argument));
        assert_eq!(call(SYSTEM_CALL, SYS_fork as usize).unwrap(), -EPERM as isize);
        assert_eq!(kind_of(call(SYSTEM_CALL, SYS_ptrace as usize)), FaultKind::Denied);
        assert_eq!(kind_of(call(SPIN, 0)), FaultKind::Timeout);
        let canary = Box::new(7u8);
        let stored = call(STORE, &raw const *canary as usize);
        assert!(BACKEND != Backend::Mpk || kind_of(stored) == FaultKind::Memory);
        assert_eq!(*std::hint::black_box(canary), 7);
    }

    #[test]
    fn shared_memory_does_what_it_does_outside() {
        sandboxes!(SB, LIMITED.memory_limit(64 * MIB));
        for sandbox in [&SB, &LIMITED] {
            assert_eq!(sandbox.call(use_shared_memory, ()).unwrap(), use_shared_memory(()));
        }
    }

    #[test]
    fn shared_memory_counts_against_the_limit_even_unmapped() {
        sandboxes!(SB.memory_limit(32 * MIB));
        let hoard = |way: u8| {
            let zeros = vec![0u8; MIB];
            for _ in 0..48 {
                let file = memory_file(0).unwrap();
                match way {
                    0 => system_call(SYS_write, &[file, zeros.as_ptr() as usize, MIB]),
                    1 => system_call(SYS_fallocate, &[file, 0, 0, 8 * MIB]),
                    _ => {
                        let memory = map_shared(MIB, READ_WRITE, NO_FILE).unwrap();
                        fill(memory, MIB);
                        // The one page that is left keeps them all.
                        system_call(SYS_munmap, &[memory + PAGE, MIB - PAGE])
                    }
                }
                .unwrap();
            }
            linger();
        };
        for way in 0..3 {
            assert_eq!(kind_of(SB.call(hoard, way)), FaultKind::OutOfMemory, "{way}");
        }
    }

    #[test]
    fn hijacked_code_gets_no_shared_memory_that_is_not_counted() {
        sandboxes!(SB.memory_limit(32 * MIB));
        let hoard = |()| {
            let name = c"marked".as_ptr() as usize;
            let create =
                |flags| system_call(SYS_memfd_create, &[name, flags, 0, 0, 0, MARK as usize]);
            assert_eq!(create(MFD_HUGETLB as usize), Err(EINVAL));
            assert_eq!(
                map_as(0, 2 * MIB, READ_WRITE, MAP_SHARED | MAP_HUGETLB, NO_FILE),
                Err(ENOMEM)
            );
            system_call(SYS_fallocate, &[create(0).unwrap(), 0, 0, 64 * MIB]).unwrap();
            linger();
        };
        assert_eq!(kind_of(SB.call(hoard, ())), FaultKind::OutOfMemory);
    }

    #[test]
    fn no_path_leads_to_shared_memory_that_is_not_counted() {
        sandboxes!(SB, LIMITED.memory_limit(32 * MIB));
        let attempts = |()| {
            let own = format!("/proc/self/fd/{}", memory_file(PAGE).unwrap());
            [
                ("/dev/zero", O_RDWR),
                (&own, O_PATH),
                (&own, O_WRONLY | O_RDWR),
                ("/dev/zero", O_WRONLY),
                (&own, O_RDWR),
            ]
            .map(|(path, flags)| {
                let path = c_path(path.as_ref());
                let args = [
                    AT_FDCWD as usize,
                    path.as_ptr() as usize,
                    flags as usize,
                    0,
                    0,
                    MARK as usize,
                ];
                system_call(SYS_openat, &args).map(drop)
            })
        };
        assert_eq!(SB.call(attempts, ()).unwrap(), [Ok(()); 5]);
        assert_eq!(
            LIMITED.call(attempts, ()).unwrap(),
            [Err(EACCES), Err(EACCES), Err(EACCES), Ok(()), Ok(())]
        );
        assert_mentions(refused(&LIMITED), "/dev/zero");

        let keep_for_reading = |()| {
            for _ in 0..8 {
                let file = memory_file(0).unwrap();
                system_call(SYS_fallocate, &[file, 0, 0, 8 * MIB]).unwrap();
                std::mem::forget(std::fs::File::open(format!("/proc/self/fd/{file}")).unwrap());
                system_call(SYS_close, &[file]).unwrap();
            }
            linger();
        };
        assert_eq!(kind_of(LIMITED.call(keep_for_reading, ())), FaultKind::OutOfMemory);
    }

    #[test]
    fn shared_memory_that_is_given_up_no_longer_counts() {
        alone!();
        sandboxes!(SB.memory_limit(32 * MIB));
        let churn = |()| {
            for _ in 0..300 {
                let memory = map_shared(MIB, READ_WRITE, NO_FILE).unwrap();
                fill(memory, MIB);
                system_call(SYS_munmap, &[memory, MIB]).unwrap();
            }
            let kept = (0..).map(|_| map_shared(PAGE, READ_WRITE, NO_FILE));
            kept.enumerate().find_map(|(count, answer)| Some((count, answer.err()?)))
        };
        assert_works(&SB);
        let before = Usage::now().descriptors;
        assert_eq!(SB.call(churn, ()).unwrap(), Some((128, ENOMEM)));
        assert_mentions(refused(&SB), "mmap");
        crash(&SB);
        assert_works(&SB);
        wait_until("the files are closed", || Usage::now().descriptors <= before);
    }

    #[test]
    fn mappings_grow_and_move_with_their_contents() {
        sandboxes!(SB);
        let body = |()| {
            [(MAP_PRIVATE, false), (MAP_PRIVATE, true), (MAP_SHARED, true)].map(
                |(kind, is_file)| {
                    let file = if is_file { memory_file(8 * PAGE).unwrap() } else { NO_FILE };
                    system_call(SYS_pwrite64, &[file, c"\x09".as_ptr() as usize, 1, 5 * PAGE]).ok();
                    let room = map(16 * PAGE, PROT_NONE).unwrap();
                    let first = map_as(room, PAGE, READ_WRITE, kind | MAP_FIXED, file).unwrap();
                    poke(first, 7u8);
                    assert_eq!(remap(first, [PAGE, 2 * PAGE], 0, 0), Err(ENOMEM));
                    system_call(SYS_munmap, &[room + PAGE, PAGE]).unwrap();
                    assert_eq!(remap(first, [PAGE, 2 * PAGE], 0, 0), Ok(first));
                    poke(first + PAGE, 8u8);
                    let larger = remap(first, [2 * PAGE, 8 * PAGE], MREMAP_MAYMOVE, 0).unwrap();
                    let (fixed, target) = (MREMAP_MAYMOVE | MREMAP_FIXED, room + 8 * PAGE);
                    assert_eq!(remap(larger, [8 * PAGE, 6 * PAGE], fixed, target), Ok(target));
                    assert_eq!(remap(larger, [PAGE, 2 * PAGE], MREMAP_MAYMOVE, 0), Err(EFAULT));
                    assert_eq!(remap(target, [PAGE, PAGE], MREMAP_FIXED, room), Err(EINVAL));
                    [0, 1, 5].map(|page| peek(target + page * PAGE))
                },
            )
        };
        assert_eq!(SB.call(body, ()).unwrap(), [[7, 8, 0], [7, 8, 9], [7, 8, 9]]);
        crash(&SB);
        assert_works(&SB);
    }

    #[test]
    fn moved_memory_still_counts_against_the_limit() {
        sandboxes!(SB.memory_limit(32 * MIB));
        let hide = |()| {
            for _ in 0..16 {
                let memory = map(4 * MIB, READ_WRITE).unwrap();
                fill(memory, 4 * MIB);
                system_call(SYS_mprotect, &[memory, 4 * MIB, PROT_NONE as usize]).unwrap();
                let target = map(64 * MIB, PROT_NONE).unwrap() + 32 * MIB;
                remap(memory, [4 * MIB; 2], MREMAP_MAYMOVE | MREMAP_FIXED, target).unwrap();
            }
            linger();
        };
        assert_eq!(kind_of(SB.call(hide, ())), FaultKind::OutOfMemory);
    }

    #[test]
    fn advice_and_questions_are_answered_as_outside() {
        alone!();
        sandboxes!(SB);
        let body = |()| {
            let file = memory_file(PAGE).unwrap();
            let copy = map_as(0, PAGE, READ_WRITE, MAP_PRIVATE, file).unwrap();
            let shared = map_shared(PAGE, READ_WRITE, file).unwrap();
            let (pages, mut resident) = (map(3 * PAGE, READ_WRITE).unwrap(), [9u8; 2]);
            let (gap, vector) = (pages + 2 * PAGE, resident.as_mut_ptr() as usize);
            system_call(SYS_munmap, &[gap, PAGE]).unwrap();
            [copy, shared, pages, pages + PAGE].into_iter().for_each(|page| poke(page, 7u8));
            let answers = [
                advise(copy, PAGE, MADV_FREE),
                advise(shared, PAGE, MADV_FREE),
                advise(pages, PAGE, MADV_REMOVE),
                advise(pages, PAGE, MADV_COLD),
                advise(pages, PAGE, MADV_DONTFORK),
                advise(pages, PAGE, 77),
                advise(pages, 3 * PAGE, MADV_WILLNEED),
                advise(pages + PAGE, 2 * PAGE, MADV_DONTNEED),
                system_call(SYS_mincore, &[pages + PAGE - page_size(), 2 * page_size(), vector]),
                system_call(SYS_mincore, &[gap, page_size(), vector]),
                system_call(SYS_msync, &[shared, PAGE, MS_SYNC as usize]),
                system_call(SYS_msync, &[shared + 1, PAGE, MS_SYNC as usize]),
                system_call(SYS_msync, &[gap, PAGE, MS_ASYNC as usize]),
                system_call(SYS_mlock, &[pages, PAGE]),
                system_call(SYS_munlock, &[pages, PAGE]),
                system_call(SYS_munmap, &[0, PAGE]),
                system_call(SYS_mprotect, &[0, PAGE, 0]),
                map_shared(PAGE, PROT_READ, 200),
            ];
            (answers, resident, [copy, shared, pages, pages + PAGE].map(peek))
        };
        assert_eq!(SB.call(body, ()).unwrap(), body(()));
    }

    #[test]
    fn advice_on_an_argument_is_harmless() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn read_ahead(bytes: &[u8]) -> Result<Answer, Fault> {
            Ok(advise((bytes.as_ptr() as usize).next_multiple_of(PAGE), PAGE, MADV_SEQUENTIAL))
        }
        assert_eq!(read_ahead(&[7; 4 * PAGE]).unwrap(), Ok(0));
    }

    #[test]
    fn a_buffer_that_is_lent_for_reading_gets_no_hole_and_no_writable_view() {
        sandboxes!(SB.allow_jit());
        #[sandboxed(in = SB)]
        fn damage(buffer: &Shared, way: u8) -> Result<Answer, Fault> {
            let page = buffer.as_ptr() as usize;
            let open =
                |page| system_call(SYS_mprotect, &[page, PAGE, (CODE | PROT_WRITE) as usize]);
            Ok(match way {
                0 => advise(page, PAGE, MADV_REMOVE),
                1 => open(page),
                _ => remap(page, [0, PAGE], MREMAP_MAYMOVE, 0).and_then(open),
            })
        }
        let mut buffer = Shared::read_only(&SB, PAGE).unwrap();
        buffer.write_at(0, &[7]);
        for way in 0..3 {
            assert!(!matches!(damage(&buffer, way), Ok(Ok(_))), "{way}");
            let mut first = [0];
            buffer.read_at(0, &mut first);
            assert_eq!(first, [7]);
        }
    }

    #[test]
    fn questions_and_holes_do_not_reach_the_hosts_pages() {
        alone!();
        sandboxes!(SB.allow_jit());
        let page = map_shared(PAGE, READ_WRITE, NO_FILE).unwrap();
        poke(page, 7u8);
        let attempt = |(page, way): (usize, u8)| {
            let own = map_shared(PAGE, READ_WRITE, NO_FILE).unwrap();
            match way {
                0 => advise(page, PAGE, MADV_REMOVE),
                1 => remap(page, [0, PAGE], MREMAP_MAYMOVE, 0).inspect(|view| poke(*view, 0u8)),
                2 => remap(own, [0, PAGE], MREMAP_MAYMOVE | MREMAP_FIXED, page),
                3 => map_as(page, PAGE, CODE | PROT_WRITE, MAP_SHARED | MAP_FIXED, NO_FILE),
                4 => system_call(SYS_mincore, &[page, PAGE, own]),
                5 => system_call(SYS_mincore, &[own, PAGE, page]),
                _ => system_call(SYS_msync, &[page, PAGE, MS_INVALIDATE as usize]),
            }
        };
        for way in 0..7 {
            let answer = SB.call(attempt, (page, way));
            // In a worker the address is the worker's own business.
            assert!(BACKEND != Backend::Mpk || !matches!(answer, Ok(Ok(_))), "{way}");
            assert_eq!(peek(page), 7, "{way}");
        }
    }

    #[test]
    fn a_mapping_goes_where_it_is_asked_to_or_fails() {
        sandboxes!(SB);
        let body = |()| {
            let reserved =
                map_as(0, 100 << 30, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, NO_FILE).unwrap();
            system_call(SYS_munmap, &[reserved, 100 << 30]).unwrap();
            let wanted = reserved + (50 << 30);
            assert_eq!(map_as(wanted, PAGE, READ_WRITE, MAP_PRIVATE, NO_FILE), Ok(wanted));
            poke(wanted, 7u8);
            let event = system_call(SYS_eventfd2, &[]).unwrap();
            assert_eq!(map_as(wanted, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, event), Err(ENODEV));
            peek(wanted)
        };
        assert_eq!(SB.call(body, ()).unwrap(), 7);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn small_addresses_are_given_or_refused() {
        sandboxes!(SB);
        let low = SB.call(|()| map_as(0, PAGE, READ_WRITE, MAP_PRIVATE | MAP_32BIT, NO_FILE), ());
        if BACKEND == Backend::Mpk {
            assert_eq!(low.unwrap(), Err(ENOMEM));
            assert_mentions(refused(&SB), "mmap");
        } else {
            assert!(low.unwrap().unwrap() < 1 << 32);
        }
    }
);

#[test]
fn hostile_code_gets_its_jit_only_in_a_process() {
    static CHOSEN: Sandbox = Sandbox::named("chosen").allow_jit().threat(Threat::HostileCode);
    static PINNED: Sandbox =
        Sandbox::named("pinned").allow_jit().threat(Threat::HostileCode).backend(Backend::Mpk);
    assert_eq!(kind_of(PINNED.call(generate_code, ())), FaultKind::Unavailable);
    match CHOSEN.call(generate_code, ()) {
        Ok(results) => {
            assert_eq!(
                (CHOSEN.active_backend().unwrap(), results),
                (Backend::Process, [Ok(31); 4])
            );
        }
        Err(fault) => assert_mentions(fault, "needs Landlock"),
    }
    CHOSEN.shutdown();
}
