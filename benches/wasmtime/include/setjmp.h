/* Debian's wasi-libc has no setjmp. With these an error in libpng traps, and success costs nothing. */

#pragma once

typedef int jmp_buf[1];

#define setjmp(buffer) 0

static inline _Noreturn void longjmp(jmp_buf buffer, int value) { __builtin_trap(); }
