//! The limits that the server takes on, so that every worker inherits them.

use std::io;
use std::os::fd::RawFd;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, make_bitflags,
};
use nix::sys::prctl::{set_dumpable, set_no_new_privs};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sandgate_core::os::{Errno, attributes, seccomp};
use sandgate_core::policy::Policy;
use sandgate_core::policy::process::RESOURCES;

use crate::protocol::server::{FileEnforcement, ServerConfig};
use crate::sys::{credentials, descriptor};
use crate::worker::DescriptorLayout;

/// The first version of Landlock that also holds truncation.
const LANDLOCK: ABI = ABI::V3;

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

pub fn confine_server(config: &ServerConfig) -> Result<FileEnforcement, String> {
    let (queued, _) = getrlimit(Resource::RLIMIT_SIGPENDING).map_err(failed("read a limit"))?;
    set_limit(Resource::RLIMIT_SIGPENDING, (queued / 2).min(MOST_QUEUED_SIGNALS))?;
    set_limit(Resource::RLIMIT_CORE, 0)?;
    cap_limits().map_err(|errno| failed("set a limit")(nix::Error::from_raw(errno)))?;
    set_no_new_privs().map_err(failed("give up new privileges"))?;
    // Before the probes below, whose children may be killed.
    set_dumpable(false).map_err(failed("forbid tracing and core dumps"))?;
    // Before the capabilities go: root may need them to reach a granted path.
    let may_try = may_try_landlock().map_err(|error| format!("cannot try Landlock: {error}"))?;
    let files = may_try
        .then(|| restrict_files(&config.policy))
        .flatten()
        .unwrap_or(FileEnforcement::Refused);
    if config.hostile && files != FileEnforcement::Landlock {
        return Err(format!(
            "Threat::HostileCode needs Landlock from Linux 6.2 or later, and here files are {}",
            files.describe()
        ));
    }
    drop_capabilities().map_err(|error| format!("cannot drop capabilities: {error}"))?;
    Ok(files)
}

/// A worker may set its own limits, so the hard ones come down to where the host has its soft ones.
fn cap_limits() -> Result<(), Errno> {
    for resource in (0..RESOURCES).filter(|resource| *resource != libc::RLIMIT_NOFILE) {
        let [soft, hard] = attributes::limits(resource)?;
        // One more second lets `SIGXCPU` come first, which says why the worker has ended.
        let capped = soft.saturating_add((resource == libc::RLIMIT_CPU).into());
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
    let calls = [
        libc::SYS_landlock_create_ruleset,
        libc::SYS_landlock_add_rule,
        libc::SYS_landlock_restrict_self,
    ];
    Ok(seccomp::fatal_among(calls)?.is_empty())
}

fn restrict_files(policy: &Policy) -> Option<FileEnforcement> {
    let read = make_bitflags!(AccessFs::{ReadFile | ReadDir});
    let write = read
        | make_bitflags!(AccessFs::{WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer});
    let mut ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(LANDLOCK)).ok()?.create().ok()?;
    for rule in &policy.paths {
        // A path that has gone since the host resolved it grants nothing.
        let Ok(path) = PathFd::new(&rule.real) else { continue };
        let access = if rule.writable { write } else { read };
        let access =
            if rule.real.is_dir() { access } else { access & AccessFs::from_file(LANDLOCK) };
        ruleset = ruleset.add_rule(PathBeneath::new(path, access)).ok()?;
    }
    // The crate does what it can in silence, so its status is the only sign of what holds.
    Some(match ruleset.restrict_self().ok()?.ruleset {
        RulesetStatus::FullyEnforced => FileEnforcement::Landlock,
        RulesetStatus::PartiallyEnforced => FileEnforcement::OldLandlock,
        RulesetStatus::NotEnforced => FileEnforcement::Refused,
    })
}
