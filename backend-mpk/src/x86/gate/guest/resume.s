// Gives a guest's thread all its registers at once, to start a signal handler or to go on after one.
// It runs with the guest's rights, so it can do nothing that the guest could not.
//
// In: edx = 0, rsp as drawn, and rip also in the thread's `JUMP_SLOT`.
//
//   | an XSAVE area           |
//   +-------------------------+ <- rsp + resume_vectors_at
//   | padding                 |  \
//   | rip, cs, flags, rsp, ss |   | `ResumeFrame`
//   | 15 general registers    |  /
//   +-------------------------+ <- rsp
sandgate_symbol sandgate_resume
    mov eax, {xsave_vectors}
    xrstor64 [rsp + {resume_vectors_at}]
    cmp eax, {xsave_vectors}                // whoever jumps here to load PKRU gets no further
    jne sandgate_trap
    .irp r, r8,r9,r10,r11,r12,r13,r14,r15,rdi,rsi,rbp,rbx,rdx,rax,rcx
    pop \r
    .endr
    test qword ptr [rsp + {resume_flags}], {trap_flag}
    jnz .Lresume_stepping
    lea rsp, [rsp + {resume_flags}]
    popfq
    pop rsp
    jmp fs:[{jump_slot}]                    // needs no register, and nothing on the thread's stack
// Only this lets one instruction run before the trap. It is not the usual way, because QEMU 7 takes it
// for the kernel's own, and with SMAP that kernel then crashes.
.Lresume_stepping:
    iretq
