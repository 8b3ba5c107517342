// Runs each test, or those that are named, in a process of its own.

#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

static struct {
    const char *name;
    void (*run)(void);
} tests[128];
static size_t test_count;

void add_test(const char *name, void (*test)(void)) {
    CHECK(test_count < LENGTH(tests));
    tests[test_count].name = name;
    tests[test_count++].run = test;
}

void check(bool holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: not so: %s\n", file, line, what);
        exit(1);
    }
}

void check_status(sandgate_status found, sandgate_status wanted, const char *part, const char *file, int line) {
    const sandgate_fault *last = sandgate_last_fault();
    if (found != wanted || (part && (last->kind != wanted || !strstr(last->message, part)))) {
        fprintf(stderr, "%s:%d: %s, not %s with \"%s\". The last fault: %s\n", file, line,
                sandgate_status_name(found), sandgate_status_name(wanted), part ? part : "", last->message);
        exit(1);
    }
}

sandgate_config *settings(void) {
    sandgate_config *config;
    OK(sandgate_config_new(&config));
    return config;
}

sandgate_sandbox *sandbox_with(sandgate_config *config) {
    sandgate_sandbox *sandbox;
    OK(sandgate_sandbox_new("tested", config, &sandbox));
    OK(sandgate_config_free(config));
    return sandbox;
}

int result_of(const sandgate_sandbox *sandbox, sandgate_function function) {
    int result = -1000;
    OK(sandgate_call(sandbox, function, NULL, 0, &result));
    return result;
}

bool is_on_mpk(void) { return strcmp(getenv("SANDGATE_BACKEND"), "mpk") == 0; }

int count(sandgate_arg *args, size_t arg_count) {
    static int calls;
    (void)args, (void)arg_count;
    return ++calls;
}

int crash(sandgate_arg *args, size_t arg_count) {
    static int *volatile wild = (int *)24;
    (void)args;
    return *wild = (int)arg_count;
}

int spin(sandgate_arg *args, size_t arg_count) {
    static volatile bool goes_on = true;
    (void)args, (void)arg_count;
    while (goes_on) {
    }
    return 0;
}

int main(int argc, char **argv) {
    size_t ran = 0, failed = 0;
    CHECK(getenv("SANDGATE_BACKEND") != NULL);
    for (size_t at = 0; at < test_count; at++) {
        if (argc > 1 && !strstr(tests[at].name, argv[1]))
            continue;
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            // Guests end with their host.
            alarm(240);
            tests[at].run();
            exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child);
        if (status != 0)
            printf("FAILED with status %#x: %s\n", status, tests[at].name);
        ran++, failed += status != 0;
    }
    printf("%zu of %zu tests passed on %s\n", ran - failed, ran, getenv("SANDGATE_BACKEND"));
    return failed || !ran;
}
