//! Recognises and encodes the few instructions that are patched in a guest's code.

use memchr::memmem;

pub const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// `xor eax, eax`, which follows the `wrpkru` in glibc's `pkey_set`.
pub const ZERO_EAX: [u8; 2] = [0x31, 0xc0];
/// `ud2; nop`, which is as long as a `wrpkru`.
pub const TRAP: [u8; 3] = [0x0f, 0x0b, 0x90];
/// The opcode of `call` with a 32-bit distance.
pub const CALL: u8 = 0xe8;
/// That of `jmp`.
pub const JUMP: u8 = 0xe9;
/// The length of either.
pub const BRANCH_LEN: usize = 5;

/// In the loader's lazy binding.
pub const LOADERS_XRSTOR: [u8; 7] = [
    0x31, 0xd2, // xor edx, edx
    0x0f, 0xae, 0x6c, 0x24, 0x40, // xrstor [rsp + 0x40]
];
/// What is called in place of that `xrstor`.
pub const CHECKED_XRSTOR: [u8; 13] = [
    0x0f, 0xae, 0x6c, 0x24, 0x48, // xrstor [rsp + 0x48], past the return address
    0xf6, 0xc4, 0x02, // test ah, 2: bit 9 of eax would have asked for PKRU
    0x75, 0x01, // jnz to the ud2
    0xc3, // ret
    0x0f, 0x0b, // ud2
];

/// The end of `__syscall_cancel_arch`. From glibc 2.41 on, a program with threads makes every
/// cancellable call there.
pub const CANCELLABLE_CALL: [u8; 17] = [
    0x4c, 0x8b, 0x44, 0x24, 0x08, // mov r8, [rsp + 8]
    0x4c, 0x8b, 0x4c, 0x24, 0x10, // mov r9, [rsp + 16]
    0x4c, 0x89, 0x5c, 0x24, 0x08, // mov [rsp + 8], r11
    0x0f, 0x05, // syscall
];
/// Where a program with one thread makes them, in `__internal_syscall_cancel`.
const CANCELLABLE_CALL_ALONE: [u8; 9] = [
    0x48, 0x8b, 0x44, 0x24, 0x10, // mov rax, [rsp + 16]
    0x0f, 0x05, // syscall
    0x5b, // pop rbx
    0xc3, // ret
];

/// The offsets in `code` at which a `wrpkru` or an `xrstor` starts, whether or not it is meant as one.
pub fn find_gadgets(code: &[u8]) -> Vec<usize> {
    // The opcode that `xrstor` shares with the fences and others. The ModRM byte behind it tells
    // them apart: two bits of mode, then three that extend the opcode, then three of register.
    const GROUP_15: [u8; 2] = [0x0f, 0xae];
    const XRSTOR: u8 = 5;
    const REGISTER_MODE: u8 = 3;
    let is_xrstor = |at: &usize| {
        let mod_rm = code.get(at + GROUP_15.len());
        mod_rm.is_some_and(|byte| byte >> 3 & 0b111 == XRSTOR && byte >> 6 != REGISTER_MODE)
    };
    memmem::find_iter(code, &WRPKRU)
        .chain(memmem::find_iter(code, &GROUP_15).filter(is_xrstor))
        .collect()
}

/// `opcode` with a 32-bit distance, as it must read at `from` to reach `to`.
pub fn branch(opcode: u8, from: usize, to: usize) -> Option<[u8; BRANCH_LEN]> {
    let distance = i32::try_from(to.wrapping_sub(from + BRANCH_LEN) as isize).ok()?;
    let [a, b, c, d] = distance.to_le_bytes();
    Some([opcode, a, b, c, d])
}

/// Whether `code` is any byte and then `mov eax, number`.
pub fn is_move_to_eax(code: &[u8], number: i64) -> bool {
    const MOV_EAX: u8 = 0xb8;
    // A REX prefix with its B bit, whatever its W, R and X bits, would make the register r8.
    const REX_B: u8 = 0x41;
    const REX_WRX: u8 = 0x0e;
    let &[prefix, MOV_EAX, a, b, c, d] = code else { return false };
    i64::from(i32::from_le_bytes([a, b, c, d])) == number && prefix & !REX_WRX != REX_B
}

/// Whether the `syscall` that ends at `site` in `code` is one that glibc's cancellable calls share.
/// The instruction before either is as long as a jump, and does the same at any address.
pub fn is_cancellable_call(code: &[u8], site: usize) -> bool {
    code[..site].ends_with(&CANCELLABLE_CALL)
        || code[site - SYSCALL.len() - BRANCH_LEN..].starts_with(&CANCELLABLE_CALL_ALONE)
}

/// Whether `code` is `cmp rax, -4096` or `cmp rax, -4095`, glibc's tests for an errno.
pub fn is_errno_test(code: &[u8]) -> bool {
    const REX_W: u8 = 0x48;
    const CMP_RAX: u8 = 0x3d;
    let &[REX_W, CMP_RAX, a, b, c, d] = code else { return false };
    matches!(i32::from_le_bytes([a, b, c, d]), -4096 | -4095)
}

/// Code that jumps to one of the gate's system call entries, and has it return behind this code.
pub fn call_gate(entry: usize, host_rights: u32) -> Vec<u8> {
    const MOV_R11D: [u8; 2] = [0x41, 0xbb];
    /// `lea rcx, [rip + distance]`.
    const LEA_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];
    /// `jmp [rip]`, to the address that follows it.
    const JUMP_INDIRECT: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    const DISTANCE: u32 = (JUMP_INDIRECT.len() + size_of::<usize>()) as u32;
    let (rights, distance) = (host_rights.to_le_bytes(), DISTANCE.to_le_bytes());
    [&MOV_R11D[..], &rights, &LEA_RCX, &distance, &JUMP_INDIRECT, &entry.to_le_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::find_gadgets;

    #[test]
    fn gadgets_are_found_at_any_offset_and_fences_are_not() {
        let inside_an_immediate = [0xb8, 0x0f, 0x01, 0xef, 0x00];
        assert_eq!(find_gadgets(&inside_an_immediate), [1]);
        assert_eq!(find_gadgets(&[0x48, 0x0f, 0xae, 0x2f]), [1]);
        let lfence_and_fxrstor = [0x0f, 0xae, 0xe8, 0x0f, 0xae, 0x0f];
        assert!(find_gadgets(&lfence_and_fxrstor).is_empty());
    }
}
