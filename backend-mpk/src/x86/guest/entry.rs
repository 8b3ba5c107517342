//! A guest's start, and its way to the host.

use std::arch::asm;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use sandgate_core::fault::{Cause, FaultKind};
use sandgate_core::guest::entry::Startup;
use sandgate_core::guest::{self, Guest, HostLink, SharedExchange};
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::process::auxiliary;
use sandgate_core::os::{coverage, image};
use sandgate_core::protocol::Mailbox;

use crate::x86::abi::{AT_SANDGATE, BootInfo, SYS_SHARE_EXCHANGE, exit_reason};

static LEAVE: AtomicUsize = AtomicUsize::new(0);
static HOST_RIGHTS: AtomicU32 = AtomicU32::new(0);
/// Set by the host in a guest that it takes a snapshot of. Any other is loaded anew each time.
pub static HAS_SNAPSHOT: AtomicBool = AtomicBool::new(false);

struct GateLink;

impl HostLink for GateLink {
    #[inline(always)]
    fn exchange(_: &Mailbox) {
        // The guest's stack while the host has the turn:
        //
        //   | the caller's frame |
        //   | rbx                |
        //   | rbp                | <- rsp = GuestContext::sp
        //
        // Assembly that is inlined can have only numbers as labels.
        // SAFETY: the gate comes back to the label with the same stack pointer. rbx and rbp are
        // saved here, and every other register is declared as changed.
        unsafe {
            asm!(
                "push rbx",
                "push rbp",
                "lea r11, [rip + 2f]",
                "jmp rdi",
                "2:", // the host resumes the guest here
                "pop rbp",
                "pop rbx",
                in("rdi") LEAVE.load(Relaxed),
                in("eax") HOST_RIGHTS.load(Relaxed),
                inout("r13") exit_reason::MESSAGE => _,
                out("r12") _,
                out("r14") _,
                out("r15") _,
                clobber_abi("C"),
            );
        }
    }

    fn share_exchange() -> SharedExchange {
        Sharing::announce(true);
        let sharing = Sharing;
        Box::new(move |mailbox| {
            let _until_dropped = &sharing;
            Self::exchange(mailbox);
        })
    }

    fn await_first_call(mailbox: &Mailbox) -> bool {
        Self::exchange(mailbox);
        if HAS_SNAPSHOT.load(Relaxed) {
            become_child();
        }
        true
    }
}

/// While it lives, the monitor takes messages from every thread.
struct Sharing;

impl Sharing {
    fn announce(is_shared: bool) {
        // SAFETY: the monitor answers this number itself, and changes only the registers that any
        // system call does.
        unsafe {
            asm!(
                "syscall",
                inout("rax") SYS_SHARE_EXCHANGE => _,
                in("rdi") usize::from(is_shared),
                out("rcx") _,
                out("r11") _,
            );
        }
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        Self::announce(false);
    }
}

fn become_child() {
    // SAFETY: a guest with a snapshot has one thread. The monitor makes no process, and answers as
    // the kernel answers a child.
    if unsafe { libc::fork() } != 0 {
        guest::fail(&Cause::new(FaultKind::Panic, "a fresh guest could not run its fork handlers"));
    }
}

/// Where a guest starts whose state was kept between two calls. The host makes it look as if the
/// exchange had called this, so the call loop needs no test of its own.
pub extern "C" fn resume_as_child() {
    Guest::current().inspect(|guest| guest.mailbox.forget_reach());
    become_child();
}

/// Serves calls for ever if this copy of the program is an `mpk` guest, and returns otherwise.
///
/// # Safety
/// Call it only from the `.init_array` hook that `startup` describes.
pub unsafe fn enter_if_guest(startup: Startup) {
    // SAFETY: the kernel never sets the tag, and the loader points it at a `BootInfo` that stays.
    let Some(boot) = (unsafe { (auxiliary(AT_SANDGATE) as *const BootInfo).as_ref() }) else {
        return;
    };
    // Only a program has such guests. One of its libraries may have another copy of sandgate.
    if image::is_library() {
        return;
    }
    LEAVE.store(boot.leave, Relaxed);
    HOST_RIGHTS.store(boot.host_rights as u32, Relaxed);
    guest::prepare();
    coverage::leave_profile_to_host();
    // SAFETY: this function never returns from here. The host mapped the mailbox for the guest's
    // whole life, and it is leaked, so never unmapped.
    let view = unsafe {
        startup.run_remaining_constructors();
        Mapping::own(boot.mailbox, boot.mailbox_size)
    };
    let mailbox = Box::leak(Box::new(Mailbox::new(view, boot.mailbox_size, boot.max_message)));
    // SAFETY: the mailbox came from the host, which loaded this copy of its own image.
    unsafe { guest::run_call_loop::<GateLink>(mailbox) }
}
