/* Debian has no C++ library for musl. With these two names, the one for glibc links against it. */

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

/* Zero is always safe: reference counts then use atomics. */
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
    uint32_t value;
    if (getentropy(&value, sizeof value) != 0)
        abort();
    return value;
}
