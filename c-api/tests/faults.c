// What ends a call, and what the host then learns.

#include "check.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

GUEST(aborts) { abort(); }
GUEST(exits) { exit(3); }
GUEST(traps) { return raise(SIGILL); }

static int descend(volatile char *above) {
    volatile char frame[512] = {*above};
    return *above ? 0 : descend(frame) + frame[1];
}
GUEST(overflows) { return descend(&(volatile char){0}); }

GUEST(hoards) {
    static char *volatile block;
    for (int round = 0; round < 4096; round++)
        memset(block = malloc(1 << 20), 1, 1 << 20);
    return 0;
}

TEST(each_fault_has_its_kind_and_the_next_call_works) {
    sandgate_config *config = settings();
    OK(sandgate_config_memory_limit(config, 32 << 20));
    OK(sandgate_config_stack_size(config, 256 << 10));
    sandgate_sandbox *sandbox = sandbox_with(config);
    const sandgate_fault *last = sandgate_last_fault();
    CHECK(last->kind == SANDGATE_OK && result_of(sandbox, count) == 1 && result_of(sandbox, count) == 2);

    FAILS(CALL0(sandbox, crash), SANDGATE_FAULT_MEMORY, "sandbox \"tested\", function crash: ");
    last = sandgate_last_fault();
    CHECK(last->signal == SIGSEGV && last->has_address && last->address == 24);
    CHECK(result_of(sandbox, count) == 1 && last->kind == SANDGATE_FAULT_MEMORY);

    FAILS(CALL0(sandbox, aborts), SANDGATE_FAULT_ABORT, "aborts");
    FAILS(CALL0(sandbox, exits), SANDGATE_FAULT_EXIT, "exits");
    last = sandgate_last_fault();
    CHECK(last->exit_code == 3 && !last->has_address);
    FAILS(CALL0(sandbox, traps), SANDGATE_FAULT_SIGNAL, "SIGILL");
    FAILS(CALL0(sandbox, overflows), SANDGATE_FAULT_STACK_OVERFLOW, "overflows");
    FAILS(CALL0(sandbox, hoards), SANDGATE_FAULT_OUT_OF_MEMORY, "hoards");
    CHECK(result_of(sandbox, count) == 1);
    CHECK(!strcmp(sandgate_status_name(SANDGATE_FAULT_EXIT), "SANDGATE_FAULT_EXIT"));
    CHECK(!strcmp(sandgate_status_name(-1), "unknown"));
}

GUEST(write_through) { return *(volatile int *)(intptr_t)args[0].number = 1; }

TEST(a_pointer_of_the_host_is_of_no_use) {
    static int global;
    int local = 0, *heap = calloc(1, sizeof *heap), *targets[] = {&global, &local, heap};
    sandgate_sandbox *sandbox = sandbox_with(settings());
    for (size_t at = 0; at < LENGTH(targets); at++) {
        sandgate_arg args[] = {sandgate_arg_number((intptr_t)targets[at])};
        // A worker may have memory of its own at that address.
        sandgate_status status = CALL(sandbox, write_through, args, NULL);
        CHECK(*targets[at] == 0 && (status == SANDGATE_FAULT_MEMORY || !is_on_mpk()));
    }
    free(heap);
}

TEST(limits_on_time_end_a_loop) {
    sandgate_status (*const limits[])(sandgate_config *, uint64_t) = {sandgate_config_timeout_ms,
                                                                      sandgate_config_deadline_ms};
    for (size_t at = 0; at < LENGTH(limits); at++) {
        sandgate_config *config = settings();
        OK(limits[at](config, 50));
        FAILS(CALL0(sandbox_with(config), spin), SANDGATE_FAULT_TIMEOUT, at ? "deadline" : "timeout");
    }
}

GUEST(tell_and_spin) { return write(args[0].fd, "", 1) == 1 ? spin(args, arg_count) : 1; }

struct spinner {
    sandgate_sandbox *sandbox;
    int ends[2];
};

static void *be_cancelled(void *context) {
    struct spinner *spinner = context;
    sandgate_arg args[] = {sandgate_arg_fd(spinner->ends[1])};
    FAILS(CALL(spinner->sandbox, tell_and_spin, args, NULL), SANDGATE_FAULT_CANCELLED, "tell_and_spin");
    return NULL;
}

TEST(another_thread_is_turned_away_and_cancels) {
    sandgate_config *config = settings();
    OK(sandgate_config_max_queue(config, 0));
    struct spinner spinner = {.sandbox = sandbox_with(config)};
    pthread_t thread;
    CHECK(pipe(spinner.ends) == 0 && pthread_create(&thread, NULL, be_cancelled, &spinner) == 0);
    CHECK(read(spinner.ends[0], &(char){0}, 1) == 1);
    FAILS(CALL0(spinner.sandbox, count), SANDGATE_FAULT_BUSY, "count");
    OK(sandgate_cancel(spinner.sandbox));
    CHECK(pthread_join(thread, NULL) == 0 && sandgate_last_fault()->kind == SANDGATE_FAULT_BUSY);
    CHECK(result_of(spinner.sandbox, count) == 1);
}

GUEST(write_to) { return (int)write(args[0].fd, "x", 1); }
GUEST(print) { return (int)write(1, "x", 1); }

// Rust programs ignore SIGPIPE, and C programs die of it.
TEST(a_closed_pipe_does_not_signal_the_host) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    int ends[2], written;
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR && pipe(ends) == 0 && close(ends[0]) == 0);
    sandgate_arg args[] = {sandgate_arg_fd(ends[1])};
    OK(CALL(sandbox, write_to, args, &written));
    CHECK(written == -1 && dup2(ends[1], 1) == 1 && result_of(sandbox, print) == -1);
}

static volatile sig_atomic_t ticks;
static void tick(int number) { ticks += number == SIGUSR1; }
static void *keep_signalling(void *thread) {
    while (ticks < 20) {
        pthread_kill(*(pthread_t *)thread, SIGUSR1);
        usleep(1000);
    }
    return NULL;
}
GUEST(work) {
    for (volatile int round = 0; round < 1000000; round++) {
    }
    return 1;
}

TEST(the_hosts_signal_handler_runs_during_calls) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    pthread_t self = pthread_self(), other;
    OK(sandgate_warm_up(sandbox));
    CHECK(signal(SIGUSR1, tick) != SIG_ERR && pthread_create(&other, NULL, keep_signalling, &self) == 0);
    while (ticks < 20)
        CHECK(result_of(sandbox, work) == 1);
    CHECK(pthread_join(other, NULL) == 0);
}

TEST(a_forked_host_has_guests_of_its_own) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    CHECK(result_of(sandbox, count) == 1);
    pid_t child = fork();
    if (child == 0)
        exit(result_of(sandbox, count) == 1 && sandgate_sandbox_free(sandbox) == SANDGATE_OK ? 0 : 1);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0 && result_of(sandbox, count) == 2);
}

static void fail_at_the_end(void *sandbox) { FAILS(CALL0(sandbox, exits), SANDGATE_FAULT_EXIT, "exited with code 3"); }

static void *fail_now_and_at_the_end(void *sandbox) {
    pthread_key_t key;
    FAILS(CALL0(sandbox, crash), SANDGATE_FAULT_MEMORY, "crash");
    CHECK(pthread_key_create(&key, fail_at_the_end) == 0 && pthread_setspecific(key, sandbox) == 0);
    return NULL;
}

TEST(a_thread_that_is_ending_can_call_and_learns_why_that_failed) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, fail_now_and_at_the_end, sandbox_with(settings())) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
}

static void *make_a_sandbox(void *made) { return *(sandgate_sandbox **)made = sandbox_with(settings()); }

TEST(a_thread_with_a_small_stack_can_make_a_sandbox) {
    pthread_t thread;
    pthread_attr_t small;
    sandgate_sandbox *sandbox;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN + 8192) == 0);
    CHECK(pthread_create(&thread, &small, make_a_sandbox, &sandbox) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(result_of(sandbox, count) == 1);
}
