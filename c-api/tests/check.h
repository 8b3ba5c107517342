// What the tests share. Each TEST runs on the backend that SANDGATE_BACKEND names.

#include <sandgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

void add_test(const char *name, void (*test)(void));
void check(bool holds, const char *what, const char *file, int line);
void check_status(sandgate_status found, sandgate_status wanted, const char *part, const char *file, int line);

// New settings, and a sandbox that takes them over.
sandgate_config *settings(void);
sandgate_sandbox *sandbox_with(sandgate_config *config);
// What a function without arguments returns.
int result_of(const sandgate_sandbox *sandbox, sandgate_function function);
bool is_on_mpk(void);

// For guests: how often `count` has run in this one, a wild write, and an endless loop.
int count(sandgate_arg *, size_t);
int crash(sandgate_arg *, size_t);
int spin(sandgate_arg *, size_t);

#ifdef __cplusplus
}
#endif

#define TEST(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); } \
    static void name(void)
#define GUEST(name) \
    static int name(__attribute__((unused)) sandgate_arg *args, __attribute__((unused)) size_t arg_count)

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(holds) check(holds, #holds, __FILE__, __LINE__)
#define OK(status) check_status(status, SANDGATE_OK, NULL, __FILE__, __LINE__)
// The last fault must be of that kind, and have `part` in its message.
#define FAILS(status, kind, part) check_status(status, kind, part, __FILE__, __LINE__)
#define INVALID(status, part) FAILS(status, SANDGATE_INVALID_ARGUMENT, part)
#define CALL(sandbox, function, args, result) sandgate_call(sandbox, function, args, LENGTH(args), result)
#define CALL0(sandbox, function) sandgate_call(sandbox, function, NULL, 0, NULL)
