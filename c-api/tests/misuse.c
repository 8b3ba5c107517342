// Null and wrong arguments.

#include "check.h"

static void ignore(void *context, sandgate_log_level level, const char *target, const char *text) {
    (void)context, (void)level, (void)target, (void)text;
}

static void try_as_a_sandbox(void *wrong, const char *why) {
    sandgate_sandbox *session = wrong;
    sandgate_shared *shared;
    sandgate_backend backend;
    void *data;
    char *text = wrong;
    OK(sandgate_shared_new(1, &shared, &data));
    INVALID(CALL0(wrong, count), why);
    INVALID(sandgate_setup(wrong, count, NULL, 0), why);
    INVALID(sandgate_snapshot(wrong, count, NULL, 0), why);
    INVALID(sandgate_session_new(wrong, &session), why);
    INVALID(sandgate_session_new_for_ms(wrong, 1, &session), why);
    INVALID(sandgate_warm_up(wrong), why);
    INVALID(sandgate_cancel(wrong), why);
    INVALID(sandgate_reset(wrong), why);
    INVALID(sandgate_shutdown(wrong), why);
    INVALID(sandgate_active_backend(wrong, &backend), why);
    INVALID(sandgate_report(wrong, &text), why);
    INVALID(sandgate_shared_grant(shared, wrong, SANDGATE_ACCESS_READ_ONLY), why);
    INVALID(sandgate_config_allow_call(settings(), wrong, count), why);
    CHECK(session == NULL && text == NULL);
}

TEST(a_wrong_handle_is_refused) {
    sandgate_sandbox *freed = sandbox_with(settings());
    OK(sandgate_sandbox_free(freed));
    // It takes the place of the freed one.
    sandgate_sandbox *sandbox = sandbox_with(settings());
    sandgate_config *config = settings();
    try_as_a_sandbox(NULL, "the sandgate_sandbox is null");
    void *wrong[] = {freed, config, &freed, (void *)1, (void *)-1};
    for (size_t at = 0; at < LENGTH(wrong); at++) {
        try_as_a_sandbox(wrong[at], "is not a sandgate_sandbox");
        INVALID(sandgate_sandbox_free(wrong[at]), "sandgate_sandbox_free: ");
        INVALID(sandgate_shared_free(wrong[at]), "is not a sandgate_shared");
        INVALID(sandgate_shared_grant(wrong[at], sandbox, SANDGATE_ACCESS_READ_ONLY), "is not a sandgate_shared");
    }
    INVALID(sandgate_config_transient((void *)sandbox), "is not a sandgate_config");
    INVALID(sandgate_config_free((void *)sandbox), "is not a sandgate_config");
    OK(sandgate_sandbox_free(NULL));
    OK(sandgate_config_free(NULL));
    OK(sandgate_shared_free(NULL));
    CHECK(result_of(sandbox, count) == 1);
}

TEST(a_null_pointer_is_refused) {
    sandgate_sandbox *sandbox = sandbox_with(settings()), *made = sandbox;
    sandgate_shared *shared;
    void *data;
    INVALID(sandgate_config_new(NULL), "sandgate_config_new: config is null");
    INVALID(sandgate_config_timeout_ms(NULL, 1), "is null");
    INVALID(sandgate_sandbox_new(NULL, settings(), &made), "name is null");
    CHECK(made == NULL);
    INVALID(sandgate_sandbox_new("\xff", settings(), &made), "not UTF-8");
    INVALID(sandgate_sandbox_new("name", NULL, &made), "is null");
    INVALID(sandgate_sandbox_new("name", settings(), NULL), "sandbox is null");
    INVALID(sandgate_session_new(sandbox, NULL), "session is null");
    INVALID(sandgate_session_new_for_ms(sandbox, 0, &made), "0 is no limit");
    INVALID(sandgate_active_backend(sandbox, NULL), "backend is null");
    INVALID(sandgate_report(sandbox, NULL), "text is null");
    INVALID(sandgate_shared_new(1, NULL, &data), "shared is null");
    INVALID(sandgate_shared_new(1, &shared, NULL), "data is null");
    FAILS(sandgate_shared_new(SIZE_MAX, &shared, &data), SANDGATE_FAULT_OUT_OF_MEMORY, "cannot map");
    INVALID(sandgate_set_log_handler(SANDGATE_LOG_WARN, NULL, NULL), "handler is null");
    INVALID(sandgate_set_log_handler(0, ignore, NULL), "no sandgate_log_level");
    INVALID(CALL0(sandbox, NULL), "function is null");
    INVALID(sandgate_setup(sandbox, NULL, NULL, 0), "function is null");
    INVALID(sandgate_snapshot(sandbox, count, NULL, 1), "args is null");
    INVALID(sandgate_call(sandbox, count, NULL, 1, NULL), "args is null");
}

TEST(a_wrong_argument_is_refused_before_the_call) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    const struct {
        sandgate_arg arg;
        const char *why;
    } cases[] = {
        {{0}, "args[1]: 0 is no sandgate_arg_kind"},
        {sandgate_arg_input(NULL, 1), "args[1]: data is null"},
        {sandgate_arg_string(NULL), "data is null"},
        {sandgate_arg_output(NULL, 1), "data is null"},
        {sandgate_arg_inout(&sandbox, (size_t)-1), "size is negative"},
        {sandgate_arg_shared(NULL), "is null"},
        {sandgate_arg_fd(-1), "descriptor -1 is not open"},
        {sandgate_arg_kept_fd(999), "descriptor 999 is not open"},
    };
    CHECK(result_of(sandbox, count) == 1);
    for (size_t at = 0; at < LENGTH(cases); at++) {
        sandgate_arg args[] = {sandgate_arg_number(0), cases[at].arg};
        INVALID(CALL(sandbox, count, args, NULL), cases[at].why);
        INVALID(sandgate_setup(sandbox, count, args, 2), "args[1]");
    }
    sandgate_arg many[SANDGATE_MAX_ARGS + 1] = {{0}};
    INVALID(CALL(sandbox, count, many, NULL), "17 arguments");
    INVALID(sandgate_call_nested(count, NULL, 0, NULL), "no guest");
    sandgate_function foreign = (sandgate_function)(uintptr_t)&many;
    INVALID(CALL0(sandbox, foreign), "another library");
    INVALID(sandgate_config_allow_call(settings(), sandbox, foreign), "another library");
    CHECK(result_of(sandbox, count) == 2);
}

#define SPOILS(setting, why) \
    do { \
        sandgate_config *config = settings(); \
        sandgate_sandbox *made; \
        INVALID(setting, why); \
        OK(sandgate_config_transient(config)); \
        INVALID(sandgate_sandbox_new("spoilt", config, &made), why); \
    } while (0)

TEST(no_sandbox_starts_without_a_setting_that_was_refused) {
    sandgate_sandbox *callee = sandbox_with(settings()), *session, *made;
    OK(sandgate_session_new(callee, &session));
    SPOILS(sandgate_config_backend(config, SANDGATE_BACKEND_NONE), "sandgate_config_backend: 3 is none");
    SPOILS(sandgate_config_threat(config, SANDGATE_BACKEND_PROCESS), "sandgate_config_threat");
    SPOILS(sandgate_config_host_memory(config, 0), "none of");
    SPOILS(sandgate_config_start(config, 0), "none of");
    SPOILS(sandgate_config_on_refusal(config, 0), "none of");
    SPOILS(sandgate_config_instances(config, 0), "not from 1 to 4096");
    SPOILS(sandgate_config_spares(config, 4097), "not from 0 to 4096");
    SPOILS(sandgate_config_stack_size(config, 1), "not from 65536");
    SPOILS(sandgate_config_timeout_ms(config, 0), "0 is no limit");
    SPOILS(sandgate_config_deadline_ms(config, (uint64_t)-1), "-1 is no limit");
    SPOILS(sandgate_config_max_calls(config, 0), "no limit");
    SPOILS(sandgate_config_memory_limit(config, 0), "no limit");
    SPOILS(sandgate_config_allow_read(config, NULL), "path is null");
    SPOILS(sandgate_config_allow_write(config, NULL), "path is null");
    SPOILS(sandgate_config_allow_write(config, ""), "path is empty");
    SPOILS(sandgate_config_env(config, "NAME=", "value"), "has a '='");
    SPOILS(sandgate_config_allow_env(config, NULL), "name is null");
    SPOILS(sandgate_config_env(config, "NAME", NULL), "value is null");
    SPOILS(sandgate_config_allow_call(config, callee, NULL), "function is null");
    SPOILS(sandgate_config_allow_call(config, session, count), "session");

    sandgate_config *config = settings();
    OK(sandgate_config_allow_call(config, callee, count));
    OK(sandgate_sandbox_free(callee));
    INVALID(sandgate_sandbox_new("orphan", config, &made), "a callee");
    INVALID(sandgate_config_allow_call(config, session, count), "has a callee already");
}

GUEST(act_as_a_host) {
    sandgate_config *config = (void *)args;
    FAILS(sandgate_config_new(&config), SANDGATE_FAULT_DENIED, "a guest cannot");
    CHECK(config == NULL);
    return CALL0((sandgate_sandbox *)(intptr_t)args[0].number, count);
}

TEST(a_guest_cannot_act_as_a_host) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    sandgate_arg args[] = {sandgate_arg_number((intptr_t)sandbox)};
    int status;
    OK(CALL(sandbox, act_as_a_host, args, &status));
    CHECK(status == SANDGATE_FAULT_DENIED);
}
