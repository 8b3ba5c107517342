// Numbers, and buffers that are copied or shared.

#include "check.h"

GUEST(add_all) {
    int64_t sum = 0;
    for (size_t at = 0; at < arg_count; at++)
        sum += args[at].number;
    return sandgate_in_guest() ? (int)sum : 0;
}

TEST(numbers_cross_and_the_result_comes_back) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    sandgate_backend backend;
    OK(sandgate_active_backend(sandbox, &backend));
    CHECK(backend == (is_on_mpk() ? SANDGATE_BACKEND_MPK : SANDGATE_BACKEND_PROCESS));
    sandgate_arg args[SANDGATE_MAX_ARGS] = {sandgate_arg_number(INT64_MIN), sandgate_arg_number(INT64_MAX)};
    for (size_t at = 2; at < LENGTH(args); at++)
        args[at] = sandgate_arg_number(-3);
    int sum;
    OK(CALL(sandbox, add_all, args, &sum));
    CHECK(sum == -43 && !sandgate_in_guest());
}

// Puts the input, reversed, in the output and in a new block, and adds it to the inout.
GUEST(mix) {
    const unsigned char *input = args[0].data;
    unsigned char *output = args[1].data, *inout = args[2].data;
    size_t size = args[0].size;
    for (size_t at = 0; at < 3; at++)
        CHECK((uintptr_t)args[at].data % 16 == 0);
    CHECK(args[1].used == args[1].size);
    for (size_t at = 0; at < args[1].size; at++)
        CHECK(output[at] == 0);
    for (size_t at = 0; at < size; at++) {
        output[at] = input[size - 1 - at];
        inout[at] += input[at];
    }
    args[1].used = args[3].size = size;
    args[3].data = memcpy(malloc(size + 1), output, size);
    return 7;
}

static void check_mixing(const sandgate_sandbox *sandbox) {
    static const size_t sizes[] = {3 << 20, 0, 1, 15, 16, 17, 1023, 1024, 4097, 70001};
    for (size_t round = 0; round < LENGTH(sizes); round++) {
        size_t size = sizes[round];
        unsigned char *input = malloc(size + 1), *output = malloc(size + 5), *inout = malloc(size + 1);
        memset(output, 0xee, size + 5);
        for (size_t at = 0; at < size; at++)
            input[at] = (unsigned char)(at * 31 + round), inout[at] = 2;
        sandgate_arg args[] = {sandgate_arg_input(input, size), sandgate_arg_output(output, size + 5),
                               sandgate_arg_inout(inout, size), sandgate_arg_allocated()};
        int result;
        OK(CALL(sandbox, mix, args, &result));
        CHECK(result == 7 && args[1].used == size && args[1].size == size + 5 && args[3].size == size);
        for (size_t at = 0; at < size; at++)
            CHECK(output[at] == input[size - 1 - at] && inout[at] == (unsigned char)(input[at] + 2));
        CHECK(args[3].data && memcmp(args[3].data, output, size) == 0 && output[size] == 0xee);
        free(input), free(output), free(inout), free(args[3].data);
    }
}

TEST(buffers_of_any_size_cross_both_ways) { check_mixing(sandbox_with(settings())); }

TEST(buffers_cross_where_the_guest_may_read_the_host) {
    sandgate_config *config = settings();
    OK(sandgate_config_host_memory(config, SANDGATE_HOST_MEMORY_READABLE));
    check_mixing(sandbox_with(config));
}

GUEST(measure_text) { return args[0].size == strlen(args[0].data) + 1 ? (int)args[0].size : -1; }
GUEST(nothing) { return 0; }

TEST(strings_and_empty_buffers_cross) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    sandgate_arg args[] = {sandgate_arg_string("gate"), sandgate_arg_input(NULL, 0), sandgate_arg_output(NULL, 0),
                           sandgate_arg_inout(NULL, 0), sandgate_arg_allocated(), sandgate_arg_returned_fd()};
    int size;
    OK(CALL(sandbox, measure_text, args, &size));
    CHECK(size == 5 && args[4].data == NULL && args[5].fd == -1);
}

GUEST(write_then_misbehave) {
    memset(args[1].data, 'x', args[1].size);
    memset(args[2].data, 'x', args[2].size);
    args[3].data = calloc(args[3].size = 32, 1);
    switch (args[0].number) {
    case 0: return crash(args, arg_count);
    case 1: args[1].used = args[1].size = 5; break;
    case 2: args[1].used = SIZE_MAX; break;
    case 3: args[3].size = SIZE_MAX / 4; break;
    default: free(args[3].data);
    }
    return 0;
}

TEST(a_failed_call_changes_no_output) {
    static const sandgate_status kinds[] = {SANDGATE_FAULT_MEMORY, SANDGATE_FAULT_BAD_REPLY, SANDGATE_FAULT_BAD_REPLY,
                                            SANDGATE_FAULT_TOO_LARGE, SANDGATE_FAULT_ABORT};
    sandgate_sandbox *sandbox = sandbox_with(settings());
    for (size_t way = 0; way < LENGTH(kinds); way++) {
        char output[8] = "before", inout[8] = "before";
        sandgate_arg args[] = {sandgate_arg_number((int64_t)way), sandgate_arg_output(output, 4),
                               sandgate_arg_inout(inout, 4), sandgate_arg_allocated()};
        // As an earlier call would have left them.
        args[1].used = 3, args[3].data = output;
        int result = 11;
        FAILS(CALL(sandbox, write_then_misbehave, args, &result), kinds[way], "write_then_misbehave");
        CHECK(!strcmp(output, "before") && !strcmp(inout, "before"));
        CHECK(result == 11 && args[1].used == 0 && args[3].data == NULL);
    }
    CHECK(result_of(sandbox, count) == 1);
}

struct job {
    sandgate_arg args[3];
    char output;
};

GUEST(redirect) {
    struct job *job = args[0].data;
    job->args[1].data = job->args[2].data = (void *)(intptr_t)args[2].number;
    return *(char *)args[1].data = 'x';
}

TEST(arguments_that_lie_in_an_output_stay_the_callers) {
    static char victim;
    struct job job = {{sandgate_arg_inout(&job, sizeof job), sandgate_arg_output(&job.output, 1),
                       sandgate_arg_number((intptr_t)&victim)}, 0};
    OK(CALL(sandbox_with(settings()), redirect, job.args, NULL));
    CHECK(victim == 0 && job.output == 'x' && job.args[1].data == &job.output && job.args[2].data == NULL);
}

TEST(max_message_bounds_the_arguments) {
    static char large[8192];
    sandgate_config *config = settings();
    OK(sandgate_config_max_message(config, 4096));
    sandgate_sandbox *sandbox = sandbox_with(config);
    sandgate_arg args[] = {sandgate_arg_input(large, sizeof large), sandgate_arg_output(large, sizeof large),
                           sandgate_arg_output(large, SIZE_MAX / 2)};
    for (size_t at = 0; at < LENGTH(args); at++)
        FAILS(sandgate_call(sandbox, nothing, &args[at], 1, NULL), SANDGATE_FAULT_TOO_LARGE, "max_message");
}

GUEST(increment_last) { return ++((char *)args[0].data)[args[0].size - 1]; }
GUEST(read_last) { return ((char *)args[0].data)[args[0].size - 1]; }

TEST(a_shared_buffer_follows_each_sandboxes_grant) {
    sandgate_sandbox *writer = sandbox_with(settings()), *reader = sandbox_with(settings());
    sandgate_shared *shared;
    void *data;
    OK(sandgate_shared_new(5000, &shared, &data));
    char *last = (char *)data + 4999;
    sandgate_arg args[] = {sandgate_arg_shared(shared)}, writable[] = {sandgate_arg_writable_shared(shared)};
    FAILS(CALL(reader, read_last, args, NULL), SANDGATE_FAULT_DENIED, "not been granted");

    OK(sandgate_shared_grant(shared, writer, SANDGATE_ACCESS_READ_WRITE));
    OK(sandgate_shared_grant(shared, reader, SANDGATE_ACCESS_READ_ONLY));
    int seen;
    *last = 40;
    OK(CALL(writer, increment_last, writable, NULL));
    OK(CALL(reader, read_last, args, &seen));
    CHECK(*last == 41 && seen == 41);
    FAILS(CALL(reader, increment_last, writable, NULL), SANDGATE_FAULT_DENIED, "for this use");
    FAILS(CALL(reader, increment_last, args, NULL), SANDGATE_FAULT_MEMORY, "write");
    FAILS(CALL0(writer, crash), SANDGATE_FAULT_MEMORY, "crash");
    CHECK(*last == 41);

    INVALID(sandgate_shared_grant(shared, writer, SANDGATE_ACCESS_READ_ONLY), "taken back");
    OK(CALL(reader, read_last, args, NULL));
    OK(sandgate_shared_grant(shared, reader, SANDGATE_ACCESS_READ_WRITE));
    OK(CALL(reader, increment_last, writable, NULL));
    OK(CALL(writer, increment_last, writable, NULL));
    CHECK(*last == 43);
}

static volatile char *remembered;
GUEST(remember) { return remembered = args[0].data, 0; }
GUEST(recall) { return *remembered; }

TEST(a_guest_has_a_shared_buffer_until_it_is_freed) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    sandgate_shared *shared;
    void *data;
    OK(sandgate_shared_new(1, &shared, &data));
    OK(sandgate_shared_grant(shared, sandbox, SANDGATE_ACCESS_READ_ONLY));
    sandgate_arg args[] = {sandgate_arg_shared(shared)};
    OK(CALL(sandbox, remember, args, NULL));
    *(char *)data = 9;
    CHECK(result_of(sandbox, recall) == 9);
    OK(sandgate_shared_free(shared));
    FAILS(CALL0(sandbox, recall), SANDGATE_FAULT_MEMORY, "recall");
    INVALID(CALL(sandbox, remember, args, NULL), "has been freed");
}
