//! The calls that could serve only to get out.

use libc::*;

use super::Rule;

pub const RULES: &[Rule] = rules! {
    "they change or get round memory protection": Deny [] else EPERM =>
        SYS_pkey_mprotect SYS_pkey_free SYS_shmat SYS_shmdt SYS_remap_file_pages SYS_userfaultfd SYS_personality
        SYS_io_uring_enter SYS_io_uring_register; SYS_modify_ldt SYS_set_thread_area SYS_iopl SYS_ioperm.
    "they reach into another process": Deny [] else EPERM =>
        SYS_ptrace SYS_process_vm_readv SYS_process_vm_writev SYS_process_madvise SYS_pidfd_getfd SYS_pidfd_send_signal.
    "they replace the program or its surroundings": Deny [] else EPERM =>
        SYS_execve SYS_execveat SYS_seccomp SYS_unshare SYS_setns SYS_chroot SYS_pivot_root SYS_mount SYS_umount2 SYS_bpf
        SYS_open_by_handle_at SYS_init_module SYS_finit_module SYS_kexec_load SYS_reboot.
};
