//! The calls that reach beyond the guest. Those that could serve only to get out end it.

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
        SYS_open_by_handle_at SYS_init_module SYS_finit_module SYS_delete_module SYS_kexec_load SYS_kexec_file_load
        SYS_reboot.

    "libraries probe for these and fall back": Decline [] else ENOSYS =>
        SYS_pkey_alloc SYS_io_uring_setup SYS_map_shadow_stack SYS_rseq_slice_yield.
    "they look into other processes, or act on them": Refuse [] else EPERM =>
        SYS_kcmp SYS_process_mrelease SYS_perf_event_open SYS_listns.
    "they set the machine's clock, name or state": Refuse [] else EPERM =>
        SYS_settimeofday SYS_clock_settime SYS_adjtimex SYS_clock_adjtime SYS_sethostname SYS_setdomainname SYS_swapon
        SYS_swapoff SYS_acct SYS_syslog SYS_vhangup SYS_quotactl SYS_quotactl_fd.
    "they make, list or watch whole file systems": Refuse [] else EPERM =>
        SYS_open_tree SYS_open_tree_attr SYS_move_mount SYS_fsopen SYS_fsconfig SYS_fsmount SYS_fspick SYS_mount_setattr
        SYS_statmount SYS_listmount SYS_fanotify_init SYS_fanotify_mark; SYS_ustat SYS_sysfs.
    "flags such as immutability, and the projects that quotas go by": Refuse [] else ENOSYS => SYS_file_getattr SYS_file_setattr.
    "objects that other programs can name, and that outlive the guest": Refuse [] else ENOSYS =>
        SYS_shmget SYS_shmctl SYS_semget SYS_semop SYS_semtimedop SYS_semctl SYS_msgget SYS_msgsnd SYS_msgrcv SYS_msgctl
        SYS_mq_open SYS_mq_unlink SYS_mq_timedsend SYS_mq_timedreceive SYS_mq_notify SYS_mq_getsetattr
        SYS_add_key SYS_request_key SYS_keyctl.
    "their requests name descriptors out of a filter's sight, and complete later": Refuse [] else ENOSYS =>
        SYS_io_setup SYS_io_destroy SYS_io_submit SYS_io_cancel SYS_io_getevents SYS_io_pgetevents.
    "under mpk they would bind or describe the host's thread": Refuse [] else ENOSYS =>
        SYS_landlock_create_ruleset SYS_landlock_add_rule SYS_landlock_restrict_self SYS_lsm_get_self_attr
        SYS_lsm_set_self_attr SYS_lsm_list_modules; SYS_get_thread_area.
    "Linux has dropped these, never had them, or keeps them for its own probes": Decline [] else ENOSYS =>
        SYS_nfsservctl SYS_lookup_dcookie; SYS_uselib SYS__sysctl SYS_create_module SYS_get_kernel_syms SYS_query_module
        SYS_getpmsg SYS_putpmsg SYS_afs_syscall SYS_tuxcall SYS_security SYS_vserver SYS_epoll_ctl_old SYS_epoll_wait_old
        SYS_uretprobe SYS_uprobe.
};
