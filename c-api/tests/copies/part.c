// One part of a program in which each has its own copy of sandgate. It is compiled once for each
// library, with PART as a name, and once for the program.

#include <sandgate.h>
#include <stdio.h>

#ifdef PART
#define BACKEND(config) sandgate_config_backend(config, SANDGATE_BACKEND_PROCESS)
#else
#define BACKEND(config)
#define PART program
bool first(int), second(int), program(int);
int main(void) { return !(first(1) && program(2) && second(3)); }
#endif

static int twice(sandgate_arg *args, size_t count) { return count == 1 ? 2 * (int)args[0].number : 0; }

bool PART(int number) {
    sandgate_config *config;
    sandgate_sandbox *sandbox;
    sandgate_arg arg = sandgate_arg_number(number);
    int result = 0;
    sandgate_config_new(&config);
    BACKEND(config);
    sandgate_sandbox_new(__func__, config, &sandbox);
    if (sandgate_call(sandbox, twice, &arg, 1, &result) != SANDGATE_OK)
        fprintf(stderr, "%s\n", sandgate_last_fault()->message);
    return result == 2 * number;
}
