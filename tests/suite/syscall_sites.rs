//! `mpk` rewrites the two sites through which glibc 2.41 makes every cancellable call.
#![cfg(all(target_arch = "x86_64", target_env = "gnu"))]

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr, thread};

use crate::harness::*;
use crate::probes::*;

const BACKEND: Backend = Backend::Mpk;

/// More than it takes for a site to be rewritten.
const OFTEN: usize = 40;
const JUMP: u8 = 0xe9;

/// What `__internal_syscall_cancel` does in a program with one thread.
const ALONE: &[u8] = &[
    0x53, // push rbx
    0x48, 0x8b, 0x44, 0x24, 0x10, // mov rax, [rsp + 16]
    0x0f, 0x05, // syscall
    0x5b, // pop rbx
    0xc3, // ret
];
/// `__syscall_cancel_arch`, which it calls otherwise, after its test for a pending cancellation.
const THREADED: &[u8] = &[
    0x49, 0x89, 0xfb, // mov r11, rdi
    0x48, 0x89, 0xf0, // mov rax, rsi
    0x48, 0x89, 0xd7, // mov rdi, rdx
    0x48, 0x89, 0xce, // mov rsi, rcx
    0x4c, 0x89, 0xc2, // mov rdx, r8
    0x4d, 0x89, 0xca, // mov r10, r9
    0x4c, 0x8b, 0x44, 0x24, 0x08, // mov r8, [rsp + 8]
    0x4c, 0x8b, 0x4c, 0x24, 0x10, // mov r9, [rsp + 16]
    0x4c, 0x89, 0x5c, 0x24, 0x08, // mov [rsp + 8], r11
    0x0f, 0x05, // syscall
    0xc3, // ret
];

/// A guest's copy of one of these functions.
#[derive(Clone, Copy)]
struct Function {
    start: usize,
    syscall: usize,
}

impl Function {
    const OFFSET: usize = 64;

    /// Writes it to a file that has libc's name.
    fn write(code: &[u8], scratch: &Scratch) -> PathBuf {
        let (path, mut page) = (scratch.join("libc.so.shape"), [0xcc; PAGE]);
        page[Self::OFFSET..][..code.len()].copy_from_slice(code);
        fs::write(&path, page).unwrap();
        path
    }

    fn map(code: &[u8], path: &Path) -> Self {
        let file = File::open(path).unwrap();
        let (protection, flags) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE);
        let args = [0, PAGE, protection as usize, flags as usize, file.as_raw_fd() as usize];
        let start = system_call(libc::SYS_mmap, &args).unwrap() + Self::OFFSET;
        Self { start, syscall: start + syscall_in(code) }
    }

    /// # Safety
    /// The arguments must amount to a system call that does no harm.
    unsafe fn call(self, [a, b, c, d, e, f, g]: [usize; 7]) -> isize {
        type Body = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> isize;
        // SAFETY: both functions follow C's convention, and stay mapped.
        unsafe { mem::transmute::<usize, Body>(self.start)(a, b, c, d, e, f, g, 0) }
    }
}

fn is_rewritten(syscall: usize) -> bool {
    // SAFETY: each site here is readable, and has at least five bytes of code before its `syscall`.
    unsafe { ((syscall - 5) as *const u8).read_volatile() == JUMP }
}

fn syscall_in(code: &[u8]) -> usize {
    code.windows(2).position(|it| it == [0x0f, 0x05]).unwrap()
}

/// Where the caller's libc is loaded, and from which file.
fn own_libc() -> (usize, &'static str) {
    // SAFETY: all zeros are valid for the result, and libc and its name stay loaded.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        assert_ne!(libc::dladdr(libc::read as *const _, &mut found), 0);
        (found.dli_fbase as usize, CStr::from_ptr(found.dli_fname).to_str().unwrap())
    }
}

/// Gives `body` a sandbox, and a file with `code` that it may read.
fn with_file(code: &[u8], body: impl FnOnce(&'static Sandbox, PathBuf)) {
    let scratch = Scratch::new();
    let path = Function::write(code, &scratch);
    let sandbox = leaked(Sandbox::named("sites").backend(BACKEND).allow_read(granted(&path)));
    lease!(*sandbox);
    body(sandbox, path);
}

#[test]
fn the_site_for_one_thread_is_rewritten_and_serves_any_call() {
    let pass_bytes = |path: PathBuf| {
        let (function, (reader, writer)) = (Function::map(ALONE, &path), io::pipe().unwrap());
        let transfer = |number: i64, end: i32, byte: &mut u8| {
            let byte = ptr::from_mut(byte) as usize;
            // SAFETY: it moves the one byte.
            unsafe { function.call([end as usize, byte, 1, 0, 0, 0, number as usize]) }
        };
        for mut sent in 1..=OFTEN as u8 {
            let mut received = 0;
            assert_eq!(transfer(libc::SYS_write, writer.as_raw_fd(), &mut sent), 1);
            assert_eq!(transfer(libc::SYS_read, reader.as_raw_fd(), &mut received), 1);
            assert_eq!(received, sent);
        }
        assert_eq!(transfer(libc::SYS_read, -1, &mut 0), -libc::EBADF as isize);
        is_rewritten(function.syscall)
    };
    with_file(ALONE, |sandbox, path| assert!(sandbox.call(pass_bytes, path).unwrap()));
}

/// glibc cancels a thread if its signal finds it at or before that `syscall`, and not behind it.
#[test]
fn the_site_for_threads_is_rewritten_and_a_waiting_thread_is_still_seen_there() {
    static INTERRUPTED_AT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn note_place(_: i32, _: &libc::siginfo_t, context: &libc::ucontext_t) {
        INTERRUPTED_AT.store(context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize, SeqCst);
    }
    let interrupt_a_reader = |path: PathBuf| {
        let (function, (reader, mut writer)) =
            (Function::map(THREADED, &path), io::pipe().unwrap());
        let (sa_sigaction, sa_flags) =
            (note_place as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        // SAFETY: all zeros are a valid action, and the handler only stores a word.
        unsafe {
            let action = libc::sigaction { sa_sigaction, sa_flags, ..mem::zeroed() };
            assert_eq!(libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut()), 0);
        }
        let waiter = thread::spawn(move || {
            let (mut byte, end) = (0u8, reader.as_raw_fd() as usize);
            let args = [0, libc::SYS_read as usize, end, &raw mut byte as usize, 1, 0, 0];
            // SAFETY: it reads the one byte.
            (unsafe { function.call(args) }, byte)
        });
        wait_until("a signal finds the thread at its `syscall`", || {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR1) };
            INTERRUPTED_AT.load(SeqCst) == function.syscall
        });
        writer.write_all(&[7]).unwrap();
        assert_eq!(waiter.join().unwrap(), (1, 7));
        is_rewritten(function.syscall)
    };
    with_file(THREADED, |sandbox, path| assert!(sandbox.call(interrupt_a_reader, path).unwrap()));
}

#[test]
#[ignore = "needs glibc 2.41, which the machine `glibc` of .ci/qemu has"]
fn the_real_library_has_both_sites_and_they_are_rewritten() {
    static SANDBOX: Sandbox = Sandbox::named("glibc").backend(BACKEND);
    lease!(SANDBOX);
    let file = fs::read(own_libc().1).unwrap();
    // The real function does more between its `push` and the rest.
    let offsets = [&ALONE[1..], THREADED].map(|code| {
        file.windows(code.len()).position(|it| it == code).expect("no such site") + syscall_in(code)
    });
    let read_and_start_a_thread = |offsets: [usize; 2]| {
        // libc's code lies as far from its base as from the start of its file.
        let [alone, threaded] = offsets.map(|offset| own_libc().0 + offset);
        let pass_bytes = || {
            let (mut reader, mut writer) = io::pipe().unwrap();
            for sent in 1..=OFTEN as u8 {
                let mut received = [0];
                writer.write_all(&[sent]).unwrap();
                reader.read_exact(&mut received).unwrap();
                assert_eq!(received, [sent]);
            }
        };
        pass_bytes();
        let before_threads = [is_rewritten(alone), is_rewritten(threaded)];
        thread::spawn(pass_bytes).join().unwrap();
        (before_threads, is_rewritten(threaded))
    };
    assert_eq!(SANDBOX.call(read_and_start_a_thread, offsets).unwrap(), ([true, false], true));
}
