// Gives a guest's thread all its registers at once, to start a signal handler or to go on after one.
// It runs with the guest's rights, so it can do nothing that the guest could not.
//
// In: edx = 0, and rsp as drawn.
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
    iretq                                   // the one jump that needs no register and spares the red zone
