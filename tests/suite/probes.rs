//! What the containment tests do inside a guest.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandgate_core::guest::Guest;
pub use sandgate_core::os::mapping::page_size;
use sandgate_core::os::syscall;
use sandgate_core::protocol::ToHost;
use serde_fast::Sink;

use crate::harness::*;

/// The largest page that a kernel may have. A test that counts or touches pages needs [`page_size`].
pub const PAGE: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4096 };

/// Lengthens a time that work must fit in. `.ci/arm` asks for that when it builds, so guests know too.
pub const SLOWDOWN: u32 = if option_env!("SANDGATE_TEST_SLOW_TIMERS").is_some() { 20 } else { 1 };

/// A system call's value, or its errno.
pub type Answer = Result<usize, i32>;

/// Issues a system call without going through libc. Missing arguments are zero.
pub fn system_call(number: i64, args: &[usize]) -> Answer {
    let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    // SAFETY: the tests name only their own memory and descriptors, and check what became of them.
    syscall::split(unsafe { syscall::raw(number, args) })
}

/// Lets a guest of `sandbox` issue a system call.
pub fn call_in(sandbox: &'static Sandbox, number: i64, args: &[usize]) -> Result<Answer, Fault> {
    sandbox.call(|(number, args)| system_call(number, &args), (number, args.to_vec()))
}

/// Checks that the system call ends the guest with a message that names it.
#[track_caller]
pub fn assert_denied(sandbox: &'static Sandbox, name: &str, number: i64, args: &[usize]) {
    let fault = call_in(sandbox, number, args).expect_err(name);
    assert_eq!(fault.kind(), FaultKind::Denied, "{name}: {fault}");
    assert_mentions(fault, &format!("system call {name}"));
}

/// Maps fresh private memory.
pub fn map(len: usize, protection: i32) -> Answer {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    system_call(libc::SYS_mmap, &[0, len, protection as usize, flags as usize, usize::MAX])
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

/// A list for `allow_read` or `allow_write`.
pub fn granted(path: &Path) -> &'static [&'static str] {
    vec![&*path.to_str().unwrap().to_owned().leak()].leak()
}

/// A sandbox whose settings are known only at run time.
pub fn leaked(sandbox: Sandbox) -> &'static Sandbox {
    Box::leak(Box::new(sandbox))
}

/// Sends `payload` in place of an encoded `T`. If the host accepts it, reset the sandbox.
pub fn forge<T>(payload: Vec<u8>) -> T {
    let guest = Guest::current().unwrap();
    let mut writer = guest.mailbox.writer(0);
    writer.write(&payload).unwrap();
    guest.ask(ToHost::Reply { len: writer.payload().len });
    unreachable!("the host went on with a guest that has forged its reply")
}

/// A length as serde-fast writes it, with what follows.
pub fn counted(count: usize, rest: &[u8]) -> Vec<u8> {
    [&count.to_ne_bytes(), rest].concat()
}

/// The most address space that this process has ever had. It shows untouched allocations too.
pub fn peak_address_space() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPeak:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Installs a seccomp filter that gives one verdict for call `number`, and another for the rest.
pub fn filter_this_thread(number: i64, verdict: u32, otherwise: u32) {
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32),
        step(libc::BPF_RET, 0, otherwise),
        step(libc::BPF_RET, 0, verdict),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    system_call(libc::SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS as usize, 1]).unwrap();
    let mode = libc::SECCOMP_SET_MODE_FILTER as usize;
    system_call(libc::SYS_seccomp, &[mode, 0, &raw const program as usize]).unwrap();
}
