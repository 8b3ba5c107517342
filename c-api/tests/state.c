// What a guest starts from, and how long it lasts.

#include "check.h"

#include <pthread.h>
#include <unistd.h>

static int value;
GUEST(set_value) { return value = (int)args[0].number + (int)strlen(args[1].data), (uintptr_t)args[1].data % 16; }
GUEST(double_value) { return value *= 2, 0; }
GUEST(next_value) { return ++value; }
GUEST(fails) { return value = -1, 5; }

TEST(fresh_guests_start_from_the_snapshot_and_run_the_setups) {
    sandgate_config *config = settings();
    OK(sandgate_config_transient(config));
    OK(sandgate_config_spares(config, 1));
    sandgate_sandbox *sandbox = sandbox_with(config);
    value = 1000;
    CHECK(result_of(sandbox, next_value) == 1 && result_of(sandbox, next_value) == 1);

    sandgate_arg args[] = {sandgate_arg_number(3), sandgate_arg_string("seventeen letters")};
    OK(sandgate_snapshot(sandbox, set_value, args, LENGTH(args)));
    CHECK(result_of(sandbox, next_value) == 21 && result_of(sandbox, next_value) == 21);
    OK(sandgate_setup(sandbox, double_value, NULL, 0));
    CHECK(result_of(sandbox, next_value) == 41);

    FAILS(sandgate_snapshot(sandbox, fails, NULL, 0), SANDGATE_FAULT_ABORT, "fails: it returned 5");
    FAILS(sandgate_setup(sandbox, fails, NULL, 0), SANDGATE_FAULT_ABORT, "fails: it returned 5");
    FAILS(sandgate_snapshot(sandbox, crash, NULL, 0), SANDGATE_FAULT_MEMORY, "function crash");
    OK(sandgate_shutdown(sandbox));
    CHECK(result_of(sandbox, next_value) == 41);
}

TEST(a_session_has_a_guest_of_its_own) {
    sandgate_config *config = settings();
    OK(sandgate_config_instances(config, 2));
    sandgate_sandbox *sandbox = sandbox_with(config), *session, *second, *third;
    CHECK(result_of(sandbox, count) == 1);
    OK(sandgate_session_new(sandbox, &session));
    CHECK(result_of(session, count) == 1 && result_of(session, count) == 2 && result_of(session, count) == 3);
    FAILS(sandgate_setup(session, count, NULL, 0), SANDGATE_FAULT_DENIED, "session");

    OK(sandgate_session_new(sandbox, &second));
    FAILS(sandgate_session_new_for_ms(sandbox, 20, &third), SANDGATE_FAULT_TIMEOUT, "tested");
    CHECK(third == NULL && result_of(second, count) == 1);
    OK(sandgate_sandbox_free(second));
    OK(sandgate_session_new_for_ms(sandbox, INT64_MAX, &third));
    CHECK(result_of(third, count) == 1);

    OK(sandgate_sandbox_free(sandbox));
    CHECK(result_of(session, count) == 4);
    OK(sandgate_sandbox_free(session));
}

TEST(guests_are_replaced_when_told_or_worn) {
    sandgate_config *config = settings();
    OK(sandgate_config_max_calls(config, 2));
    sandgate_sandbox *sandbox = sandbox_with(config);
    CHECK(result_of(sandbox, count) == 1 && result_of(sandbox, count) == 2 && result_of(sandbox, count) == 1);
    OK(sandgate_reset(sandbox));
    CHECK(result_of(sandbox, count) == 1);
}

TEST(a_fork_starts_from_the_hosts_state) {
    sandgate_config *config = settings();
    OK(sandgate_config_start(config, SANDGATE_START_FORK));
    value = 60;
    CHECK(result_of(sandbox_with(config), next_value) == 61 && value == 60);
}

GUEST(echo) { return (int)args[0].number; }

static void *call_often(void *sandbox) {
    for (int round = 0; round < 500; round++) {
        sandgate_arg args[] = {sandgate_arg_number(round)};
        int result;
        OK(CALL(sandbox, echo, args, &result));
        CHECK(result == round);
        OK(sandgate_config_free(settings()));
    }
    return NULL;
}

TEST(threads_share_a_pool) {
    sandgate_config *config = settings();
    OK(sandgate_config_instances(config, 2));
    sandgate_sandbox *sandbox = sandbox_with(config);
    pthread_t threads[4];
    for (size_t at = 0; at < LENGTH(threads); at++)
        CHECK(pthread_create(&threads[at], NULL, call_often, sandbox) == 0);
    for (size_t at = 0; at < LENGTH(threads); at++)
        CHECK(pthread_join(threads[at], NULL) == 0);
}
