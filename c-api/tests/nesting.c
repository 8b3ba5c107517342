// Calls from one sandbox to another.

#include "check.h"

#include <pthread.h>
#include <unistd.h>

static sandgate_sandbox *calling(const sandgate_sandbox *callee, sandgate_function function) {
    sandgate_config *config = settings();
    OK(sandgate_config_allow_call(config, callee, function));
    OK(sandgate_config_allow_call(config, callee, crash));
    return sandbox_with(config);
}

GUEST(outer_count) {
    int result = 0;
    OK(sandgate_call_nested(count, NULL, 0, &result));
    return result * 100 + count(NULL, 0);
}

GUEST(outer_crash) {
    FAILS(sandgate_call_nested(crash, NULL, 0, NULL), SANDGATE_FAULT_MEMORY, "function crash");
    return (int)sandgate_last_fault()->address;
}

TEST(a_fault_rewinds_only_the_inner_sandbox) {
    sandgate_sandbox *inner = sandbox_with(settings()), *outer = calling(inner, count), *session;
    CHECK(result_of(inner, count) == 1 && result_of(outer, outer_count) == 201);
    CHECK(result_of(outer, outer_crash) == 24 && result_of(outer, outer_count) == 102);
    FAILS(CALL0(outer, crash), SANDGATE_FAULT_MEMORY, "crash");
    OK(sandgate_session_new(outer, &session));
    CHECK(result_of(session, outer_count) == 201);
}

GUEST(use_each_kind) {
    for (size_t at = 1; at < 4; at++)
        CHECK((uintptr_t)args[at].data % 16 == 0);
    args[2].used = (size_t)snprintf(args[2].data, args[2].size, "%s %d", (char *)args[1].data, (int)args[0].number);
    ++*(char *)args[3].data;
    ++*(char *)args[4].data;
    args[5].data = strdup("new"), args[5].size = 4;
    args[8].fd = dup(args[7].fd);
    return (int)write(args[6].fd, "a", 1) + (int)write(args[7].fd, "b", 1);
}

// The two functions differ only so that each can have its own callee.
GUEST(pass_on) {
    int result;
    OK(sandgate_call_nested(use_each_kind, args, arg_count, &result));
    return result + 10;
}

GUEST(pass_on_twice) {
    int result;
    OK(sandgate_call_nested(pass_on, args, arg_count, &result));
    return result + 100;
}

TEST(each_kind_of_argument_passes_through_two_guests) {
    sandgate_sandbox *inner = sandbox_with(settings()), *middle = calling(inner, use_each_kind);
    sandgate_sandbox *outer = calling(middle, pass_on);
    sandgate_shared *shared;
    void *data;
    OK(sandgate_shared_new(1, &shared, &data));
    OK(sandgate_shared_grant(shared, outer, SANDGATE_ACCESS_READ_WRITE));
    OK(sandgate_shared_grant(shared, middle, SANDGATE_ACCESS_READ_WRITE));
    OK(sandgate_shared_grant(shared, inner, SANDGATE_ACCESS_READ_WRITE));
    int lent[2], kept[2], result;
    char output[32] = "", inout = 5, got[4] = "";
    CHECK(pipe(lent) == 0 && pipe(kept) == 0);
    sandgate_arg args[] = {
        sandgate_arg_number(9), sandgate_arg_string("gate"), sandgate_arg_output(output, sizeof output),
        sandgate_arg_inout(&inout, 1), sandgate_arg_writable_shared(shared), sandgate_arg_allocated(),
        sandgate_arg_fd(lent[1]), sandgate_arg_kept_fd(kept[1]), sandgate_arg_returned_fd(),
    };
    OK(CALL(outer, pass_on_twice, args, &result));
    CHECK(result == 112 && args[2].used == 6 && !strcmp(output, "gate 9") && inout == 6 && *(char *)data == 1);
    CHECK(!strcmp(args[5].data, "new") && write(args[8].fd, "c", 1) == 1);
    CHECK(read(lent[0], got, 1) == 1 && read(kept[0], got + 1, 2) == 2 && !strcmp(got, "abc"));
    free(args[5].data);
}

GUEST(try_count) { return sandgate_call_nested(count, args, arg_count, NULL); }
GUEST(try_spin) { return sandgate_call_nested(spin, NULL, 0, NULL); }

GUEST(try_a_made_up_buffer) {
    sandgate_arg made_up[] = {sandgate_arg_shared((sandgate_shared *)(intptr_t)args[0].number)};
    return try_count(made_up, 1);
}

GUEST(try_to_widen) {
    args[0].kind = SANDGATE_ARG_WRITABLE_SHARED;
    return try_count(args, 1);
}

static void *try_on_a_thread(void *status) { return *(int *)status = try_count(NULL, 0), NULL; }

GUEST(try_from_a_thread) {
    pthread_t thread;
    int status;
    CHECK(pthread_create(&thread, NULL, try_on_a_thread, &status) == 0 && pthread_join(thread, NULL) == 0);
    return status;
}

TEST(a_guest_reaches_only_what_it_was_allowed) {
    sandgate_sandbox *inner = sandbox_with(settings()), *outer = calling(inner, count);
    CHECK(result_of(inner, try_count) == SANDGATE_FAULT_DENIED && result_of(outer, try_spin) == SANDGATE_FAULT_DENIED);
    CHECK(result_of(outer, try_from_a_thread) == SANDGATE_FAULT_DENIED);

    sandgate_shared *shared;
    void *data;
    int status;
    OK(sandgate_shared_new(1, &shared, &data));
    OK(sandgate_shared_grant(shared, outer, SANDGATE_ACCESS_READ_WRITE));
    sandgate_arg args[] = {sandgate_arg_shared(shared)};
    OK(CALL(outer, try_count, args, &status));
    CHECK(status == SANDGATE_FAULT_DENIED);
    OK(sandgate_shared_grant(shared, inner, SANDGATE_ACCESS_READ_WRITE));
    OK(CALL(outer, try_to_widen, args, &status));
    CHECK(status == SANDGATE_FAULT_STALE_HANDLE);
    const void *guesses[] = {shared, data};
    for (size_t at = 0; at < LENGTH(guesses); at++) {
        args[0] = sandgate_arg_number((intptr_t)guesses[at]);
        OK(CALL(outer, try_a_made_up_buffer, args, &status));
        CHECK(status == SANDGATE_FAULT_STALE_HANDLE);
    }
    CHECK(result_of(inner, count) == 1 && result_of(outer, try_count) == SANDGATE_OK);
    OK(sandgate_sandbox_free(inner));
    CHECK(result_of(outer, try_count) == SANDGATE_FAULT_DENIED);
}

TEST(the_outer_timeout_ends_the_inner_call) {
    sandgate_sandbox *inner = sandbox_with(settings());
    sandgate_config *config = settings();
    OK(sandgate_config_timeout_ms(config, 200));
    OK(sandgate_config_allow_call(config, inner, spin));
    FAILS(CALL0(sandbox_with(config), try_spin), SANDGATE_FAULT_TIMEOUT, "try_spin");
    CHECK(result_of(inner, count) == 1);
}
