// sandgate runs a function of a C or C++ program in a sandbox, where it cannot corrupt, crash or hang
// the program. The manual is docs/c.md. cbindgen generates this file: do not edit it.
//
// These rules hold for every function:
//
// - One that can fail returns a sandgate_status, and sandgate_last_fault() has the details. No Rust
//   panic and no guest's exception comes out of it.
// - A null pointer is SANDGATE_INVALID_ARGUMENT unless its function allows it, as each `_free` does. So is
//   a handle that has been freed or is of another type. Other pointers cannot be checked.
// - It keeps no pointer that it is given, and takes over nothing, unless it says so. Where it fails to
//   make something, it sets the place for that to null.
// - Any thread may call it, at the same time as others. But do not free a handle that another thread is
//   using, call it from a signal handler, or leave it by pthread_cancel or longjmp.
// - Those that take a sandgate_config, sandgate_sandbox or sandgate_shared are the host's. In a guest
//   they give SANDGATE_FAULT_DENIED.

#ifndef SANDGATE_H
#define SANDGATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The most arguments that one call takes.
#define SANDGATE_MAX_ARGS 16

// The settings for sandboxes.
typedef struct sandgate_config sandgate_config;

// A sandbox, or a session in one.
typedef struct sandgate_sandbox sandgate_sandbox;

// Memory that the host and its guests all map.
typedef struct sandgate_shared sandgate_shared;

// `SANDGATE_OK`, or the kind of a failure. Later releases may add kinds.
typedef int sandgate_status;

// Why a function failed. Later releases may add fields at the end.
typedef struct sandgate_fault {
    // What the function returned.
    sandgate_status kind;
    // The signal that ended the guest, or 0.
    int signal;
    // For `SANDGATE_FAULT_EXIT`, the code that the guest passed to `exit`.
    int exit_code;
    // Whether the processor gave the address of an invalid access.
    bool has_address;
    // That address, in the guest.
    size_t address;
    // Names the sandbox, the function and the cause, in UTF-8. A guest's text in it is escaped.
    const char *message;
} sandgate_fault;

// Says which `sandgate_arg_` function made an argument.
typedef uint32_t sandgate_arg_kind;

// One argument. The function gets a copy whose pointer and descriptor are valid in the guest.
//
// A copied buffer is aligned to 16 bytes there, and lasts until the function returns. Its bytes
// cross as they are, so a pointer among them means nothing on the other side.
typedef struct sandgate_arg {
    // Says which of the other fields count.
    sandgate_arg_kind kind;
    // A descriptor.
    int fd;
    // A number.
    int64_t number;
    // A buffer.
    void *data;
    // The bytes in that buffer.
    size_t size;
    // The bytes of an output that count.
    size_t used;
    // A shared buffer.
    const struct sandgate_shared *shared;
} sandgate_arg;

// Where a sandbox's guests live.
typedef uint32_t sandgate_backend;

// What a sandbox must withstand.
typedef uint32_t sandgate_threat;

// What an mpk guest may do with the host's memory. It can never write it.
typedef uint32_t sandgate_host_memory;

// What a guest's memory starts as.
typedef uint32_t sandgate_start;

// What happens when a guest is refused a file that exists.
typedef uint32_t sandgate_on_refusal;

// A function that runs in a guest. Its result reaches the caller, to whom sandgate leaves its meaning.
//
// It must be in the same executable or shared library as sandgate. A C++ exception that leaves it
// is `SANDGATE_FAULT_ABORT`, and `pthread_exit` is a fault too.
typedef int (*sandgate_function)(struct sandgate_arg *args, size_t count);

// What a sandbox's guests may do with a shared buffer.
typedef uint32_t sandgate_access;

// How much an event matters. A lower number matters more.
typedef uint32_t sandgate_log_level;

// Takes an event. `target` is "sandgate", or "sandgate::stderr" for a guest's line. Both strings
// last until it returns.
//
// Several threads may run it at once. It must return, and must not call sandgate.
typedef void (*sandgate_log_handler)(void *context,
                                     sandgate_log_level level,
                                     const char *target,
                                     const char *text);

// It worked.
#define SANDGATE_OK 0

// An argument was null, out of range, already freed or of another type. Nothing was done.
#define SANDGATE_INVALID_ARGUMENT 1

// A bug in sandgate.
#define SANDGATE_INTERNAL_ERROR 2

// An invalid memory access.
#define SANDGATE_FAULT_MEMORY 3

// The guest's stack ran out.
#define SANDGATE_FAULT_STACK_OVERFLOW 4

// Another fatal signal.
#define SANDGATE_FAULT_SIGNAL 5

// `abort`, a stack canary, a failed malloc check or an uncaught C++ exception.
#define SANDGATE_FAULT_ABORT 6

// The guest called `exit`.
#define SANDGATE_FAULT_EXIT 7

// A Rust panic in the guest.
#define SANDGATE_FAULT_PANIC 8

// The call ran past the timeout or the deadline, or past the end of its session.
#define SANDGATE_FAULT_TIMEOUT 9

// The guest passed its memory limit, or an allocation failed.
#define SANDGATE_FAULT_OUT_OF_MEMORY 10

// A system call that could only serve an escape, or something that was not granted.
#define SANDGATE_FAULT_DENIED 11

// The reply failed validation.
#define SANDGATE_FAULT_BAD_REPLY 12

// The arguments or the results passed `max_message`.
#define SANDGATE_FAULT_TOO_LARGE 13

// A nested call needs the instance that is waiting for it.
#define SANDGATE_FAULT_REENTRANT 14

// A guest passed on a shared buffer that the running call was not given.
#define SANDGATE_FAULT_STALE_HANDLE 15

// The sandbox cannot start. The message says why and what to do.
#define SANDGATE_FAULT_UNAVAILABLE 16

// As many callers as `max_queue` allows were waiting. The call has not begun.
#define SANDGATE_FAULT_BUSY 17

// `sandgate_cancel` has ended the call.
#define SANDGATE_FAULT_CANCELLED 18

// From `sandgate_arg_number`.
#define SANDGATE_ARG_NUMBER 1

// From `sandgate_arg_input` or `sandgate_arg_string`.
#define SANDGATE_ARG_INPUT 2

// From `sandgate_arg_output`.
#define SANDGATE_ARG_OUTPUT 3

// From `sandgate_arg_inout`.
#define SANDGATE_ARG_INOUT 4

// From `sandgate_arg_allocated`.
#define SANDGATE_ARG_ALLOCATED 5

// From `sandgate_arg_shared`.
#define SANDGATE_ARG_SHARED 6

// From `sandgate_arg_writable_shared`.
#define SANDGATE_ARG_WRITABLE_SHARED 7

// From `sandgate_arg_fd`.
#define SANDGATE_ARG_FD 8

// From `sandgate_arg_kept_fd`.
#define SANDGATE_ARG_KEPT_FD 9

// From `sandgate_arg_returned_fd`.
#define SANDGATE_ARG_RETURNED_FD 10

// In this process, behind an x86 protection key. It holds bugs, but not hostile code.
#define SANDGATE_BACKEND_MPK 1

// In worker processes.
#define SANDGATE_BACKEND_PROCESS 2

// Nowhere: there is no protection. Only `SANDGATE_BACKEND=none` chooses it, in a build that has it.
#define SANDGATE_BACKEND_NONE 3

// Wild reads and writes, crashes, hangs and leaks. The default.
#define SANDGATE_THREAT_BUGS 11

// Code that an attacker has taken over. It needs the process backend.
#define SANDGATE_THREAT_HOSTILE_CODE 12

// Nothing. The default.
#define SANDGATE_HOST_MEMORY_HIDDEN 21

// Read all of it. Inputs are then not copied, and keep the alignment that they have.
#define SANDGATE_HOST_MEMORY_READABLE 22

// The program as it is before `main`. The default.
#define SANDGATE_START_FRESH 31

// A copy of the host as it is when the sandbox starts, secrets included. It pins the process backend.
#define SANDGATE_START_FORK 32

// Its system call fails with `EACCES`. The default.
#define SANDGATE_ON_REFUSAL_ERRNO 41

// The call ends with `SANDGATE_FAULT_DENIED`.
#define SANDGATE_ON_REFUSAL_FAULT 42

// Read it.
#define SANDGATE_ACCESS_READ_ONLY 51

// Read and write it.
#define SANDGATE_ACCESS_READ_WRITE 52

// An error.
#define SANDGATE_LOG_ERROR 61

// Such as a fault, or a line of a guest's stderr.
#define SANDGATE_LOG_WARN 62

// Such as the choice of a backend.
#define SANDGATE_LOG_INFO 63

// Such as the start of a guest.
#define SANDGATE_LOG_DEBUG 64

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The last failure on this thread. It is never null: before the first, its kind is `SANDGATE_OK`.
//
// sandgate owns it and its message, which last until the thread's next failure or its end.
const struct sandgate_fault *sandgate_last_fault(void);

// The name of a status, such as "SANDGATE_FAULT_MEMORY", or "unknown". The text is static.
const char *sandgate_status_name(sandgate_status status);

// A number.
struct sandgate_arg sandgate_arg_number(int64_t number);

// Bytes that the function may read, and must not write. The caller keeps them.
struct sandgate_arg sandgate_arg_input(const void *data, size_t size);

// An input that is a string, with its NUL. If `text` is null, the call is refused.
struct sandgate_arg sandgate_arg_string(const char *text);

// A buffer of the caller's for the function to fill. There it starts as zeros, and `used` as `size`.
//
// The function may lower `used`. That many bytes are copied back, and the caller's `used` is set.
struct sandgate_arg sandgate_arg_output(void *data, size_t size);

// A buffer of the caller's that is copied to the function, and all of it back.
struct sandgate_arg sandgate_arg_inout(void *data, size_t size);

// An output whose size only the function knows. It sets `data` to memory from `malloc`, which
// sandgate frees, and `size`.
//
// The caller's `data` becomes a copy, which the caller must `free`. It is null if the function set
// none, or the call failed.
struct sandgate_arg sandgate_arg_allocated(void);

// A shared buffer that the sandbox has been granted, to read. The function finds it at `data`,
// without a copy. The caller keeps it.
//
// That guest can reach it there, with all the access of its grant, until either is gone.
struct sandgate_arg sandgate_arg_shared(const struct sandgate_shared *shared);

// Like `sandgate_arg_shared`, to read and write. A guest passes one on only if it has it so itself.
struct sandgate_arg sandgate_arg_writable_shared(const struct sandgate_shared *shared);

// An open file, pipe or socket, lent for the call. The caller keeps its descriptor.
//
// The function may close its own; otherwise sandgate does. A guest that keeps a duplicate is
// discarded after the call.
struct sandgate_arg sandgate_arg_fd(int fd);

// Like `sandgate_arg_fd`, but the guest owns its descriptor from then on. The caller keeps its own.
struct sandgate_arg sandgate_arg_kept_fd(int fd);

// A descriptor that the function returns. It sets `fd` to one of its own, which sandgate closes.
//
// The caller's `fd` becomes a copy with `FD_CLOEXEC`, which the caller must `close`. It is -1 if the
// function set none, or the call failed. It may be any file, pipe or socket that the guest has, so
// it may block, and a write to it may raise `SIGPIPE`.
struct sandgate_arg sandgate_arg_returned_fd(void);

// Makes a set of the default settings, which the caller owns until `sandgate_config_free`.
//
// Once a function below has refused a value, `sandgate_sandbox_new` refuses the whole set. So only
// that needs a check.
sandgate_status sandgate_config_new(struct sandgate_config **config);

// Frees the settings. The sandboxes that were made from them stay.
sandgate_status sandgate_config_free(struct sandgate_config *config);

// Pins the backend, whatever `SANDGATE_BACKEND` says. By default it is mpk where that works.
sandgate_status sandgate_config_backend(struct sandgate_config *config, sandgate_backend backend);

// Says what the sandbox must withstand.
sandgate_status sandgate_config_threat(struct sandgate_config *config, sandgate_threat threat);

// Says whether an mpk guest may read the host's memory.
sandgate_status sandgate_config_host_memory(struct sandgate_config *config, sandgate_host_memory host_memory);

// Says what a guest's memory starts as.
sandgate_status sandgate_config_start(struct sandgate_config *config, sandgate_start start);

// Says what happens when a guest is refused a file that exists.
sandgate_status sandgate_config_on_refusal(struct sandgate_config *config, sandgate_on_refusal on_refusal);

// Lets up to `count` guests serve callers in parallel, from 1, the default, to 4096.
sandgate_status sandgate_config_instances(struct sandgate_config *config, size_t count);

// Keeps `count` fresh guests ready, from 0, the default, to 4096.
sandgate_status sandgate_config_spares(struct sandgate_config *config, size_t count);

// Starts every call from a fresh guest.
sandgate_status sandgate_config_transient(struct sandgate_config *config);

// Ends a call that runs for longer, not counting its time in the queue. By default there is no limit.
sandgate_status sandgate_config_timeout_ms(struct sandgate_config *config, uint64_t milliseconds);

// Bounds a whole call, with the queue and the start of a guest. By default there is no limit.
sandgate_status sandgate_config_deadline_ms(struct sandgate_config *config, uint64_t milliseconds);

// With `count` callers waiting, fails the next at once. With 0, nobody waits. By default there is no limit.
sandgate_status sandgate_config_max_queue(struct sandgate_config *config, size_t count);

// Replaces a guest once it has served `count` calls. By default there is no limit.
sandgate_status sandgate_config_max_calls(struct sandgate_config *config, uint64_t count);

// Ends a guest that has had no call for this long. By default guests stay.
sandgate_status sandgate_config_idle_timeout_ms(struct sandgate_config *config, uint64_t milliseconds);

// Ends a guest that has more than `bytes` of its own in RAM. By default there is no limit.
sandgate_status sandgate_config_memory_limit(struct sandgate_config *config, size_t bytes);

// Sets the size of a guest's main stack, from 64 KiB to 2 GiB. The default is 8 MiB.
sandgate_status sandgate_config_stack_size(struct sandgate_config *config, size_t bytes);

// Bounds a call's arguments, and also its results. The default is 1 GiB. More than 16 GiB counts as that.
sandgate_status sandgate_config_max_message(struct sandgate_config *config, size_t bytes);

// Gives each guest an empty /tmp of its own, which holds up to `bytes`.
sandgate_status sandgate_config_temp_dir(struct sandgate_config *config, size_t bytes);

// Sends the lines of the guests' stderr to the handler of `sandgate_set_log_handler` instead.
sandgate_status sandgate_config_forward_logs(struct sandgate_config *config);

// Lets guests use TCP and UDP, and read the files that name resolution needs.
sandgate_status sandgate_config_allow_network(struct sandgate_config *config);

// Lets guests read /usr/share, /usr/local/share, and the system's fonts and CA certificates.
sandgate_status sandgate_config_allow_system_data(struct sandgate_config *config);

// Lets guests make symbolic links, hard links and FIFOs in writable paths.
sandgate_status sandgate_config_allow_links(struct sandgate_config *config);

// Lets guests have memory that is writable and executable.
sandgate_status sandgate_config_allow_jit(struct sandgate_config *config);

// Runs a guest's own handlers for `SIGSEGV`, `SIGBUS`, `SIGILL`, `SIGFPE` and `SIGTRAP`.
sandgate_status sandgate_config_allow_fault_handlers(struct sandgate_config *config);

// Adds a file or directory that guests may read.
sandgate_status sandgate_config_allow_read(struct sandgate_config *config, const char *path);

// Adds a file or directory that guests may also change, and create and delete in.
sandgate_status sandgate_config_allow_write(struct sandgate_config *config, const char *path);

// Adds a variable of the host's that guests get. A name that ends in `*` matches all that start like it.
sandgate_status sandgate_config_allow_env(struct sandgate_config *config, const char *name);

// Sets a variable in guests only.
sandgate_status sandgate_config_env(struct sandgate_config *config, const char *name, const char *value);

// Lets guests run `function` in the sandbox `callee`, with `sandgate_call_nested`.
//
// A function has one callee, which cannot be a session. The caller keeps `callee`: once that is
// freed, such calls are denied.
sandgate_status sandgate_config_allow_call(struct sandgate_config *config,
                                           const struct sandgate_sandbox *callee,
                                           sandgate_function function);

// Makes a sandbox, which the caller owns until `sandgate_sandbox_free`. It starts at its first call.
//
// Faults show its name. The caller keeps `config`, whose later changes do not count. For the
// defaults, pass a new one: null is refused, so that a failed `sandgate_config_new` drops no limit.
sandgate_status sandgate_sandbox_new(const char *name,
                                     const struct sandgate_config *config,
                                     struct sandgate_sandbox **sandbox);

// Frees a sandbox or a session, and ends its guests. A sandbox's sessions stay until each is freed.
sandgate_status sandgate_sandbox_free(struct sandgate_sandbox *sandbox);

// Takes a fresh guest for the sole use of `session`, which the caller owns until
// `sandgate_sandbox_free`. It goes where a sandbox does, but takes no setup or snapshot, and is no callee.
//
// The guest keeps its state from call to call, even in a transient sandbox. It counts as one of
// the sandbox's instances, and this waits for one as a call does.
sandgate_status sandgate_session_new(const struct sandgate_sandbox *sandbox,
                                     struct sandgate_sandbox **session);

// Like `sandgate_session_new`. After `milliseconds`, the wait for a guest and every call in the
// session fail with `SANDGATE_FAULT_TIMEOUT`.
sandgate_status sandgate_session_new_for_ms(const struct sandgate_sandbox *sandbox,
                                            uint64_t milliseconds,
                                            struct sandgate_sandbox **session);

// Starts all instances and spares now, so that no call has to.
sandgate_status sandgate_warm_up(const struct sandgate_sandbox *sandbox);

// Ends the calls that are running or queued with `SANDGATE_FAULT_CANCELLED`, and does not wait for
// that. Later calls work.
sandgate_status sandgate_cancel(const struct sandgate_sandbox *sandbox);

// Discards the guests and their state. One that is in a call finishes it first.
sandgate_status sandgate_reset(const struct sandgate_sandbox *sandbox);

// Waits for running calls, and frees the sandbox's protection key or processes. A later call starts
// it again.
sandgate_status sandgate_shutdown(const struct sandgate_sandbox *sandbox);

// Gives the backend in use. It starts the sandbox if need be.
sandgate_status sandgate_active_backend(const struct sandgate_sandbox *sandbox, sandgate_backend *backend);

// Says, for people, what is enforced, why on this backend, and what guests were refused. It starts
// the sandbox if need be. The caller must `free` the text.
sandgate_status sandgate_report(const struct sandgate_sandbox *sandbox, char **text);

// Whether this code runs inside a sandbox.
bool sandgate_in_guest(void);

// Makes a zeroed buffer of `size` bytes, which the caller owns until `sandgate_shared_free`. `data`
// is its address in the host, at the start of a page. A guest has it at another address.
//
// It outlives faults. A guest that may write it can do so at any time, so copy a value out before
// you check it. Each buffer takes two descriptors: put many small things in one.
sandgate_status sandgate_shared_new(size_t size, struct sandgate_shared **shared, void **data);

// Lets a sandbox and all its sessions use the buffer, even if `sandbox` is one session. Write access
// cannot be taken back.
sandgate_status sandgate_shared_grant(struct sandgate_shared *shared,
                                      const struct sandgate_sandbox *sandbox,
                                      sandgate_access access);

// Frees the buffer. Its address is then invalid, in the host and in guests.
sandgate_status sandgate_shared_free(struct sandgate_shared *shared);

// Runs `function` on `args` in a guest of the sandbox, and puts what it returns in `result`.
//
// `result` may be null, and so may `args` if `count` is 0. The caller keeps `args`, which must not lie
// in a shared buffer. Outputs come back whatever the function returns. A failure leaves their bytes
// and `result` as they were, and sets each `used` to 0. After a fault the next call gets a fresh guest.
sandgate_status sandgate_call(const struct sandgate_sandbox *sandbox,
                              sandgate_function function,
                              struct sandgate_arg *args,
                              size_t count,
                              int *result);

// In a guest: like `sandgate_call`, in the sandbox that `sandgate_config_allow_call` gave for `function`.
//
// A fault there leaves this guest as it is. It works on the thread that runs the guest's own
// function, and passes on only those shared buffers that are among that function's arguments.
sandgate_status sandgate_call_nested(sandgate_function function,
                                     struct sandgate_arg *args,
                                     size_t count,
                                     int *result);

// Runs `function` in every guest now, and again in each fresh one before its first call.
//
// It takes only numbers and inputs, which are copied. The function must return 0: anything else
// is `SANDGATE_FAULT_ABORT`. If it fails now, it is not kept.
sandgate_status sandgate_setup(const struct sandgate_sandbox *sandbox,
                               sandgate_function function,
                               const struct sandgate_arg *args,
                               size_t count);

// Runs `function` once, in a guest of its own. Every later guest starts from the state that it left.
//
// Its arguments and result are as for `sandgate_setup`. The timeout does not apply. If it works, the
// guests that exist are discarded; if not, nothing changes. It must leave no thread, pipe or socket,
// and it runs again whenever its state is not at hand.
sandgate_status sandgate_snapshot(const struct sandgate_sandbox *sandbox,
                                  sandgate_function function,
                                  const struct sandgate_arg *args,
                                  size_t count);

// Has `handler` take the events of all sandboxes, from `SANDGATE_LOG_ERROR` to `level`.
//
// It works once in a process. The handler and `context`, which may be null, must stay valid from then on.
sandgate_status sandgate_set_log_handler(sandgate_log_level level,
                                         sandgate_log_handler handler,
                                         void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SANDGATE_H */
