//! The limits that the server takes on, so that every worker inherits them.

use std::io;
use std::os::fd::RawFd;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope, path_beneath_rules,
};
use nix::sys::prctl::{set_dumpable, set_no_new_privs};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sandgate_core::os::numbers::{RLIMIT_CPU, RLIMIT_NOFILE};
use sandgate_core::os::{Errno, attributes, seccomp};
use sandgate_core::policy::process::RESOURCES;
use sandgate_core::policy::temp_dir::TempDir;

use crate::protocol::server::ServerConfig;
use crate::sys::{credentials, descriptor};
use crate::worker::DescriptorLayout;

/// Timers and queued signals count against a limit that all the user's processes share.
const MOST_QUEUED_SIGNALS: u64 = 4096;

fn failed(step: &'static str) -> impl Fn(nix::Error) -> String {
    move |error| format!("cannot {step}: {}", io::Error::from(error))
}

fn set_limit(resource: Resource, limit: u64) -> Result<(), String> {
    setrlimit(resource, limit, limit).map_err(failed("set a limit"))
}

/// Leaves room for a guest's descriptors and the hidden ones. Workers close the `servers_own`.
pub fn limit_descriptors(servers_own: &[RawFd]) -> Result<DescriptorLayout, String> {
    let mut kept = descriptor::list_open()
        .map_err(|error| format!("cannot count its descriptors: {error}"))?;
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).map_err(failed("read a limit"))?;
    kept.retain(|number| descriptor::is_open(*number) && !servers_own.contains(number));
    let layout = DescriptorLayout::plan(&kept, hard_limit)
        .ok_or("the limit on descriptors leaves a worker no room")?;
    // Each worker lowers its own. The limit also bounds the user's descriptors in flight, and those
    // that a guest sends to itself must not keep the server from sending any.
    set_limit(Resource::RLIMIT_NOFILE, hard_limit)?;
    Ok(layout)
}

/// Returns the Landlock ruleset for its workers. The server stays outside that, as its brokers must.
pub fn confine_server(config: &ServerConfig) -> Result<Option<RulesetCreated>, String> {
    if config.policy.temp_bytes.is_some() {
        TempDir::prepare();
    }
    let (queued, _) = getrlimit(Resource::RLIMIT_SIGPENDING).map_err(failed("read a limit"))?;
    set_limit(Resource::RLIMIT_SIGPENDING, (queued / 2).min(MOST_QUEUED_SIGNALS))?;
    set_limit(Resource::RLIMIT_CORE, 0)?;
    cap_limits().map_err(|errno| failed("set a limit")(nix::Error::from_raw(errno)))?;
    set_no_new_privs().map_err(failed("give up new privileges"))?;
    // Before the probes below, whose children may be killed.
    set_dumpable(false).map_err(failed("forbid tracing and core dumps"))?;
    let may_try = may_try_landlock().map_err(|error| format!("cannot try Landlock: {error}"))?;
    let landlock =
        may_try.then(forbid_all_files).flatten().and_then(|ruleset| ruleset.create().ok());
    if config.hostile && landlock.is_none() {
        return Err(
            "Threat::HostileCode needs Landlock, which the kernel or the container lacks".into()
        );
    }
    drop_capabilities().map_err(|error| format!("cannot drop capabilities: {error}"))?;
    Ok(landlock)
}

/// A worker may set its own limits, so the hard ones come down to where the host has its soft ones.
fn cap_limits() -> Result<(), Errno> {
    for resource in (0..RESOURCES).filter(|resource| *resource != RLIMIT_NOFILE) {
        let [soft, hard] = attributes::limits(resource)?;
        // One more second lets `SIGXCPU` come first, which says why the worker has ended.
        let capped = soft.saturating_add((resource == RLIMIT_CPU).into());
        if capped < hard {
            attributes::set_limits(resource, [soft, capped])?;
        }
    }
    Ok(())
}

/// A service that has none often has a filter that kills for `capset` too.
fn drop_capabilities() -> io::Result<()> {
    if credentials::has_no_capabilities() {
        return Ok(());
    }
    if !seccomp::fatal_among([libc::SYS_capset])?.is_empty() {
        return Err(io::Error::other("a seccomp filter kills callers of capset"));
    }
    credentials::clear_capabilities()
}

fn may_try_landlock() -> io::Result<bool> {
    let calls = [libc::SYS_landlock_create_ruleset, libc::SYS_landlock_restrict_self];
    Ok(seccomp::fatal_among(calls)?.is_empty())
}

/// A worker gets every file from its broker, so it needs no rule.
fn forbid_all_files() -> Option<Ruleset> {
    // By default the crate does what it can in silence, and that may be nothing.
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = required.handle_access(AccessFs::from_all(ABI::V1)).ok()?;
    let ruleset = ruleset.set_compatibility(CompatLevel::BestEffort);
    ruleset.handle_access(AccessFs::from_all(ABI::V3)).ok()
}

/// A template's ruleset. It leaves what a new worker opens for itself, and from Linux 6.12 on keeps
/// the template's signals to its own workers.
pub fn template_ruleset() -> Option<RulesetCreated> {
    let ruleset = forbid_all_files()?.scope(Scope::Signal).ok()?.create().ok()?;
    ruleset.add_rules(path_beneath_rules(["/proc", "/dev/null"], AccessFs::ReadFile)).ok()
}
