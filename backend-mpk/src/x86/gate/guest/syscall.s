// The ways from a guest's `syscall` to the monitor. They lie in the host's copy of the gate, but run
// on the guest's stack and with its rights.
//
// In:  rax, rdi, rsi, rdx, r10, r8 and r9 as for the kernel, rcx = the return address,
//      r11d = a guess at the host's rights.
// Out: rax = the result. rcx and r11 have changed, as after a `syscall`.
//
// The guest's stack while the monitor runs:
//
//   | the caller's frame              |
//   +---------------------------------+ <- rsp at the `syscall`
//   | red zone                        |
//   +---------------------------------+
//   | return address                  |  \
//   | flags                           |   | `SyscallFrame`
//   | rbx, rbp, r12 to r15            |   |
//   | rdi, rsi, rdx, r10, r8, r9      |  /
//   +---------------------------------+ <--+
//   | padding                         |    |
//   | an XSAVE area, or xmm0 to xmm15 |    |
//   +---------------------------------+ <- | -- rsp + vectors_at
//   | padding                         |    |
//   | address of the `SyscallFrame`   | ---+
//   +---------------------------------+ <- rsp = GuestContext::sp, aligned for XSAVE

// Builds all that lies below the red zone, with `room` bytes for vector registers. It moves what
// `sandgate_leave` would overwrite: r12 = the return address, r14 = the number, r15 = rdx.
.macro sandgate_push_registers room=0
    push rcx
    pushfq
    .irp r, rbx,rbp,r12,r13,r14,r15,rdi,rsi,rdx,r10,r8,r9
    push \r
    .endr
    mov r12, rcx
    mov r14, rax
    mov r15, rdx
    mov r13d, {exit_syscall}
    mov rbx, rsp
    sub rsp, {vectors_at} + \room
    and rsp, -{xsave_align}
    mov [rsp], rbx
.endm

// Leaves:
//
//   | red zone       |
//   | return address |
//   | flags          | <- rsp
.macro sandgate_pop_registers
    mov rsp, [rsp]
    .irp r, r9,r8,r10,rdx,rsi,rdi,r15,r14,r13,r12,rbp,rbx
    pop \r
    .endr
.endm

// Keeps every register that the kernel would.
sandgate_symbol sandgate_syscall
    lea rsp, [rsp - {red_zone}]
    sandgate_push_registers {xsave_size}
    xor edx, edx                            // also the upper half of the components
    .set .Lheader_word, 0
    .rept {xsave_header_words}              // XRSTOR wants the rest of the header zero
    mov [rsp + {vectors_at} + {xsave_header} + {word} * .Lheader_word], rdx
    .set .Lheader_word, .Lheader_word + 1
    .endr
    mov eax, {xsave_vectors}
    xsave64 [rsp + {vectors_at}]
    mov eax, r11d
    lea r11, [rip + sandgate_syscall_resume]
    jmp sandgate_leave
sandgate_symbol sandgate_syscall_resume     // rsi = the result, edx = 0
    mov eax, {xsave_vectors}
    xrstor64 [rsp + {vectors_at}]
    cmp eax, {xsave_vectors}                // whoever jumps here to load PKRU gets no further
    jne sandgate_trap
    mov rax, rsi
    sandgate_pop_registers
    popfq
    pop rcx
    lea rsp, [rsp + {red_zone}]
    jmp rcx

// For call sites in libc, which is built for SSE alone and keeps no flags across a call.
sandgate_symbol sandgate_libc_syscall
    lea rsp, [rsp - {red_zone}]
    cmp rax, {sys_clock_gettime}
    je .Llibc_read_clock
.Llibc_to_monitor:
    sandgate_push_registers {sse_size}
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps [rsp + {vectors_at} + {xmm_size} * \n], xmm\n
    .endr
    mov eax, r11d
    lea r11, [rip + .Llibc_resume]
    jmp sandgate_leave
.Llibc_resume:                              // rax = the result
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps xmm\n, [rsp + {vectors_at} + {xmm_size} * \n]
    .endr
.Llibc_return:
    sandgate_pop_registers
    mov rcx, [rsp + {flags_to_return_address}]
    lea rsp, [rsp + {flags_to_red_zone} + {red_zone}]
    jmp rcx
// The vDSO's data is host memory. So its clock runs with the host readable, though not writable.
// The stack is as drawn, with no vector registers.
.Llibc_read_clock:
    cmp edi, {last_basic_clock}
    ja .Llibc_to_monitor
    sandgate_push_registers
    xor ecx, ecx
    rdpkru
    mov ebx, eax
    and eax, ~{host_access_disabled}
    wrpkru
    sandgate_check_guest_rights
    call [rip + {vdso_clock}]
    movsxd rsi, eax
    mov eax, ebx
    xor ecx, ecx
    xor edx, edx
    wrpkru
    sandgate_check_guest_rights
    mov rax, rsi
    jmp .Llibc_return
