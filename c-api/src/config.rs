//! The settings. Each function has the name of the Rust method that it stands for.

use std::ffi::{OsStr, OsString, c_char};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::Mutex;
use std::time::Duration;

use sandgate::{Backend, Format, HostMemory, OnRefusal, SandboxBuilder, Start, Threat};
use sandgate_core::os::lock;

use crate::arg::{offset_of, sandgate_function};
use crate::boundary::{self, in_host, output};
use crate::handles::{Object, object, sandgate_config, sandgate_sandbox};
use crate::place::Place;
use crate::status::*;

/// Where a sandbox's guests live.
pub type sandgate_backend = u32;
/// In this process, behind an x86 protection key. It holds bugs, but not hostile code.
pub const SANDGATE_BACKEND_MPK: sandgate_backend = 1;
/// In worker processes.
pub const SANDGATE_BACKEND_PROCESS: sandgate_backend = 2;
/// Nowhere: there is no protection. Only `SANDGATE_BACKEND=none` chooses it, in a build that has it.
pub const SANDGATE_BACKEND_NONE: sandgate_backend = 3;

/// What a sandbox must withstand.
pub type sandgate_threat = u32;
/// Wild reads and writes, crashes, hangs and leaks. The default.
pub const SANDGATE_THREAT_BUGS: sandgate_threat = 11;
/// Code that an attacker has taken over. It needs the process backend.
pub const SANDGATE_THREAT_HOSTILE_CODE: sandgate_threat = 12;

/// What an mpk guest may do with the host's memory. It can never write it.
pub type sandgate_host_memory = u32;
/// Nothing. The default.
pub const SANDGATE_HOST_MEMORY_HIDDEN: sandgate_host_memory = 21;
/// Read all of it. Inputs are then not copied, and keep the alignment that they have.
pub const SANDGATE_HOST_MEMORY_READABLE: sandgate_host_memory = 22;

/// What a guest's memory starts as.
pub type sandgate_start = u32;
/// The program as it is before `main`. The default.
pub const SANDGATE_START_FRESH: sandgate_start = 31;
/// A copy of the host as it is when the sandbox starts, secrets included. It pins the process backend.
pub const SANDGATE_START_FORK: sandgate_start = 32;

/// What happens when a guest is refused a file that exists.
pub type sandgate_on_refusal = u32;
/// Its system call fails with `EACCES`. The default.
pub const SANDGATE_ON_REFUSAL_ERRNO: sandgate_on_refusal = 41;
/// The call ends with `SANDGATE_FAULT_DENIED`.
pub const SANDGATE_ON_REFUSAL_FAULT: sandgate_on_refusal = 42;

type Change = Box<dyn Fn(SandboxBuilder) -> SandboxBuilder + Send>;

#[derive(Default)]
pub(crate) struct Config {
    changes: Vec<Change>,
    read: Vec<OsString>,
    write: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    passed_variables: Vec<String>,
    /// Each function's offset, and the handle of its sandbox.
    pub callable: Vec<(usize, usize)>,
    /// A sandbox must not start without a setting that was asked for.
    refused: Option<Failure>,
}

object!(sandgate_config => Mutex<Config>);

impl Config {
    /// Applies all but `callable`.
    pub fn apply(&self, builder: SandboxBuilder) -> Outcome<SandboxBuilder> {
        if let Some(failure) = &self.refused {
            return Err(failure.clone().within("a setting was refused"));
        }
        let builder = builder
            .codec(Format::Fast)
            .allow_read(&self.read)
            .allow_write(&self.write)
            .env::<OsString, OsString>(&self.variables)
            .allow_env(&self.passed_variables);
        Ok(self.changes.iter().fold(builder, |builder, change| change(builder)))
    }
}

fn edit(
    name: &'static str,
    config: *mut sandgate_config,
    edit: impl FnOnce(&mut Config) -> Outcome,
) -> sandgate_status {
    in_host(name, || {
        let mut config = lock(Mutex::<Config>::of(config)?);
        edit(&mut config).inspect_err(|failure| {
            config.refused.get_or_insert_with(|| failure.clone().within(name));
        })
    })
}

fn set<T: Copy + Send + 'static>(
    name: &'static str,
    config: *mut sandgate_config,
    setting: fn(SandboxBuilder, T) -> SandboxBuilder,
    value: Outcome<T>,
) -> sandgate_status {
    edit(name, config, |config| {
        let value = value?;
        config.changes.push(Box::new(move |builder| setting(builder, value)));
        Ok(())
    })
}

fn switch(
    name: &'static str,
    config: *mut sandgate_config,
    setting: fn(SandboxBuilder) -> SandboxBuilder,
) -> sandgate_status {
    set(name, config, |builder, setting| setting(builder), Ok(setting))
}

fn one_of<T: Copy>(value: u32, choices: [(u32, T); 2]) -> Outcome<T> {
    let chosen = choices.iter().find(|(number, _)| *number == value).map(|(_, choice)| *choice);
    chosen.ok_or_else(|| Failure::invalid(format!("{value} is none of this setting's constants")))
}

fn within(value: usize, range: RangeInclusive<usize>) -> Outcome<usize> {
    let text = || format!("{value} is not from {} to {}", range.start(), range.end());
    range.contains(&value).then_some(value).ok_or_else(|| Failure::invalid(text()))
}

/// C often lets 0 or -1 stand for no limit, so neither is taken at its word.
pub(crate) fn limit(value: u64) -> Outcome<u64> {
    let text = || format!("{} is no limit; to have none, set none", value.cast_signed());
    (value.cast_signed() > 0).then_some(value).ok_or_else(|| Failure::invalid(text()))
}

fn time(milliseconds: u64) -> Outcome<Duration> {
    limit(milliseconds).map(Duration::from_millis)
}

fn size(bytes: usize) -> Outcome<usize> {
    limit(bytes as u64).and(Ok(bytes))
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn os_string(name: &str, text: *const c_char) -> Outcome<OsString> {
    // SAFETY: the caller vouches for it.
    Ok(OsStr::from_bytes(unsafe { boundary::text(name, text) }?.to_bytes()).into())
}

/// # Safety
/// As for [`os_string`].
unsafe fn path_at(path: *const c_char) -> Outcome<OsString> {
    // SAFETY: the caller vouches for it.
    let path = Some(unsafe { os_string("path", path) }?).filter(|path| !path.is_empty());
    path.ok_or_else(|| Failure::invalid("path is empty"))
}

/// Makes a set of the default settings, which the caller owns until `sandgate_config_free`.
///
/// Once a function below has refused a value, `sandgate_sandbox_new` refuses the whole set. So only
/// that needs a check.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_config_new(config: *mut *mut sandgate_config) -> sandgate_status {
    // SAFETY: C passes null or a place to write.
    let config = unsafe { output("config", config, ptr::null_mut()) };
    in_host("sandgate_config_new", || {
        let config = config?;
        Mutex::<Config>::default().into_handle().map(|handle| *config = handle)
    })
}

/// Frees the settings. The sandboxes that were made from them stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_config_free(config: *mut sandgate_config) -> sandgate_status {
    // SAFETY: C frees no handle that another thread is using.
    in_host("sandgate_config_free", || unsafe { Mutex::<Config>::free(config) })
}

/// Pins the backend, whatever `SANDGATE_BACKEND` says. By default it is mpk where that works.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_backend(
    config: *mut sandgate_config,
    backend: sandgate_backend,
) -> sandgate_status {
    let choices =
        [(SANDGATE_BACKEND_MPK, Backend::Mpk), (SANDGATE_BACKEND_PROCESS, Backend::Process)];
    set("sandgate_config_backend", config, SandboxBuilder::backend, one_of(backend, choices))
}

/// Says what the sandbox must withstand.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_threat(
    config: *mut sandgate_config,
    threat: sandgate_threat,
) -> sandgate_status {
    let choices =
        [(SANDGATE_THREAT_BUGS, Threat::Bugs), (SANDGATE_THREAT_HOSTILE_CODE, Threat::HostileCode)];
    set("sandgate_config_threat", config, SandboxBuilder::threat, one_of(threat, choices))
}

/// Says whether an mpk guest may read the host's memory.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_host_memory(
    config: *mut sandgate_config,
    host_memory: sandgate_host_memory,
) -> sandgate_status {
    let choices = [
        (SANDGATE_HOST_MEMORY_HIDDEN, HostMemory::Hidden),
        (SANDGATE_HOST_MEMORY_READABLE, HostMemory::Readable),
    ];
    set(
        "sandgate_config_host_memory",
        config,
        SandboxBuilder::host_memory,
        one_of(host_memory, choices),
    )
}

/// Says what a guest's memory starts as.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_start(
    config: *mut sandgate_config,
    start: sandgate_start,
) -> sandgate_status {
    let choices = [(SANDGATE_START_FRESH, Start::Fresh), (SANDGATE_START_FORK, Start::Fork)];
    set("sandgate_config_start", config, SandboxBuilder::start, one_of(start, choices))
}

/// Says what happens when a guest is refused a file that exists.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_on_refusal(
    config: *mut sandgate_config,
    on_refusal: sandgate_on_refusal,
) -> sandgate_status {
    let choices = [
        (SANDGATE_ON_REFUSAL_ERRNO, OnRefusal::Errno),
        (SANDGATE_ON_REFUSAL_FAULT, OnRefusal::Fault),
    ];
    set(
        "sandgate_config_on_refusal",
        config,
        SandboxBuilder::on_refusal,
        one_of(on_refusal, choices),
    )
}

/// Lets up to `count` guests serve callers in parallel, from 1, the default, to 4096.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_instances(
    config: *mut sandgate_config,
    count: usize,
) -> sandgate_status {
    set("sandgate_config_instances", config, SandboxBuilder::instances, within(count, 1..=4096))
}

/// Keeps `count` fresh guests ready, from 0, the default, to 4096.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_spares(
    config: *mut sandgate_config,
    count: usize,
) -> sandgate_status {
    set("sandgate_config_spares", config, SandboxBuilder::spares, within(count, 0..=4096))
}

/// Starts every call from a fresh guest.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_transient(config: *mut sandgate_config) -> sandgate_status {
    switch("sandgate_config_transient", config, SandboxBuilder::transient)
}

/// Ends a call that runs for longer, not counting its time in the queue. By default there is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_timeout_ms(
    config: *mut sandgate_config,
    milliseconds: u64,
) -> sandgate_status {
    set("sandgate_config_timeout_ms", config, SandboxBuilder::timeout, time(milliseconds))
}

/// Bounds a whole call, with the queue and the start of a guest. By default there is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_deadline_ms(
    config: *mut sandgate_config,
    milliseconds: u64,
) -> sandgate_status {
    set("sandgate_config_deadline_ms", config, SandboxBuilder::deadline, time(milliseconds))
}

/// With `count` callers waiting, fails the next at once. With 0, nobody waits. By default there is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_max_queue(
    config: *mut sandgate_config,
    count: usize,
) -> sandgate_status {
    set("sandgate_config_max_queue", config, SandboxBuilder::max_queue, Ok(count))
}

/// Replaces a guest once it has served `count` calls. By default there is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_max_calls(
    config: *mut sandgate_config,
    count: u64,
) -> sandgate_status {
    set("sandgate_config_max_calls", config, SandboxBuilder::max_calls, limit(count))
}

/// Ends a guest that has had no call for this long. By default guests stay.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_idle_timeout_ms(
    config: *mut sandgate_config,
    milliseconds: u64,
) -> sandgate_status {
    set("sandgate_config_idle_timeout_ms", config, SandboxBuilder::idle_timeout, time(milliseconds))
}

/// Ends a guest that has more than `bytes` of its own in RAM. By default there is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_memory_limit(
    config: *mut sandgate_config,
    bytes: usize,
) -> sandgate_status {
    set("sandgate_config_memory_limit", config, SandboxBuilder::memory_limit, size(bytes))
}

/// Sets the size of a guest's main stack, from 64 KiB to 2 GiB. The default is 8 MiB.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_stack_size(
    config: *mut sandgate_config,
    bytes: usize,
) -> sandgate_status {
    set(
        "sandgate_config_stack_size",
        config,
        SandboxBuilder::stack_size,
        within(bytes, 64 << 10..=2 << 30),
    )
}

/// Bounds a call's arguments, and also its results. The default is 1 GiB. More than 16 GiB counts as that.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_max_message(
    config: *mut sandgate_config,
    bytes: usize,
) -> sandgate_status {
    set("sandgate_config_max_message", config, SandboxBuilder::max_message, size(bytes))
}

/// Gives each guest an empty /tmp of its own, which holds up to `bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_temp_dir(
    config: *mut sandgate_config,
    bytes: usize,
) -> sandgate_status {
    set("sandgate_config_temp_dir", config, SandboxBuilder::temp_dir, size(bytes))
}

/// Sends the lines of the guests' stderr to the handler of `sandgate_set_log_handler` instead.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_forward_logs(config: *mut sandgate_config) -> sandgate_status {
    switch("sandgate_config_forward_logs", config, SandboxBuilder::forward_logs)
}

/// Lets guests use TCP and UDP, and read the files that name resolution needs.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_allow_network(config: *mut sandgate_config) -> sandgate_status {
    switch("sandgate_config_allow_network", config, SandboxBuilder::allow_network)
}

/// Lets guests read /usr/share, /usr/local/share, and the system's fonts and CA certificates.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_allow_system_data(
    config: *mut sandgate_config,
) -> sandgate_status {
    switch("sandgate_config_allow_system_data", config, SandboxBuilder::allow_system_data)
}

/// Lets guests make symbolic links, hard links and FIFOs in writable paths.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_allow_links(config: *mut sandgate_config) -> sandgate_status {
    switch("sandgate_config_allow_links", config, SandboxBuilder::allow_links)
}

/// Lets guests have memory that is writable and executable.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_allow_jit(config: *mut sandgate_config) -> sandgate_status {
    switch("sandgate_config_allow_jit", config, SandboxBuilder::allow_jit)
}

/// Runs a guest's own handlers for `SIGSEGV`, `SIGBUS`, `SIGILL`, `SIGFPE` and `SIGTRAP`.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_allow_fault_handlers(
    config: *mut sandgate_config,
) -> sandgate_status {
    switch("sandgate_config_allow_fault_handlers", config, SandboxBuilder::allow_fault_handlers)
}

/// Adds a file or directory that guests may read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_config_allow_read(
    config: *mut sandgate_config,
    path: *const c_char,
) -> sandgate_status {
    // SAFETY: C passes null or a string.
    let path = unsafe { path_at(path) };
    edit("sandgate_config_allow_read", config, |config| path.map(|it| config.read.push(it)))
}

/// Adds a file or directory that guests may also change, and create and delete in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_config_allow_write(
    config: *mut sandgate_config,
    path: *const c_char,
) -> sandgate_status {
    // SAFETY: C passes null or a string.
    let path = unsafe { path_at(path) };
    edit("sandgate_config_allow_write", config, |config| path.map(|it| config.write.push(it)))
}

/// Adds a variable of the host's that guests get. A name that ends in `*` matches all that start like it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_config_allow_env(
    config: *mut sandgate_config,
    name: *const c_char,
) -> sandgate_status {
    // SAFETY: C passes null or a string.
    let name = unsafe { boundary::utf8("name", name) };
    edit("sandgate_config_allow_env", config, |config| {
        name.map(|it| config.passed_variables.push(it.into()))
    })
}

/// Sets a variable in guests only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_config_env(
    config: *mut sandgate_config,
    name: *const c_char,
    value: *const c_char,
) -> sandgate_status {
    // SAFETY: C passes null or a string for each.
    let (name, value) = unsafe { (os_string("name", name), os_string("value", value)) };
    edit("sandgate_config_env", config, |config| {
        let (name, value) = (name?, value?);
        if name.is_empty() || name.as_bytes().contains(&b'=') {
            return Err(Failure::invalid("name is empty, or has a '='"));
        }
        config.variables.retain(|(earlier, _)| *earlier != name);
        config.variables.push((name, value));
        Ok(())
    })
}

/// Lets guests run `function` in the sandbox `callee`, with `sandgate_call_nested`.
///
/// A function has one callee, which cannot be a session. The caller keeps `callee`: once that is
/// freed, such calls are denied.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_config_allow_call(
    config: *mut sandgate_config,
    callee: *const sandgate_sandbox,
    function: sandgate_function,
) -> sandgate_status {
    edit("sandgate_config_allow_call", config, |config| {
        let offset = offset_of(function)?;
        if config.callable.iter().any(|(allowed, _)| *allowed == offset) {
            return Err(Failure::invalid("the function has a callee already"));
        }
        Place::callee(callee)?;
        config.callable.push((offset, callee.addr()));
        Ok(())
    })
}
