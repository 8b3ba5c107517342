#include <setjmp.h>
#include <stdlib.h>

/* Writes at `index` of 16 bytes. Just past them, only a sanitizer notices. */
int write_at(size_t index) {
    /* The sanitizer can follow a jump only on a stack that it knows. */
    static jmp_buf back;
    if (!setjmp(back)) {
        longjmp(back, 1);
    }
    volatile char *bytes = malloc(16);
    bytes[index] = 7;
    int written = bytes[index];
    free((void *)bytes);
    return written;
}
