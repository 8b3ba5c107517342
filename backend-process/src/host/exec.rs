//! Executes the program again, as a fork server.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::OFlag;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use sandgate_core::host::Config;
use sandgate_core::os::checkers::is_under_valgrind;
use sandgate_core::os::image;

use super::credentials::Credentials;
use super::preload::{LIBRARY, Preload};
use super::session;
use crate::protocol::server::SERVER_SOCKET_VARIABLE;
use crate::sys::process;

const PROGRAM: &CStr = c"/proc/self/exe";
const SOCKET: RawFd = 3;

/// Moves a descriptor clear of the numbers that the server gets its own at.
fn above_fixed_numbers(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    let copy = descriptor.try_clone()?;
    // Each copy that is too low stays open meanwhile, so the next is higher.
    if copy.as_raw_fd() > LIBRARY { Ok(copy) } else { above_fixed_numbers(copy) }
}

pub fn execute_server(
    config: &Config,
    credentials: &Credentials,
    could_gain_privileges: bool,
    socket: OwnedFd,
    library: Option<Preload>,
) -> io::Result<Pid> {
    let mut arguments = vec![image::program_path().as_os_str()];
    let mut environment = config.policy.environment.clone();
    let mut passed = vec![(above_fixed_numbers(socket)?, SOCKET)];
    if image::started_through_loader() {
        arguments.push(image::program_path().as_os_str());
    }
    if let Some(Preload { name, file }) = library {
        if let Some(file) = file {
            passed.push((above_fixed_numbers(file.into())?, LIBRARY));
        }
        let mut preload = environment
            .extract_if(.., |(name, _)| name == "LD_PRELOAD")
            .next()
            .unwrap_or(("LD_PRELOAD".into(), "".into()));
        preload.1.extend([OsStr::new(":"), name.as_os_str()]);
        environment.push(preload);
        // Should the loader ignore the library, the program's own `main` gets something harmless.
        arguments.push(OsStr::new("--version"));
    }
    // With another value in front, the program would run its `main`.
    environment.retain(|(name, _)| name != SERVER_SOCKET_VARIABLE);
    environment.push((SERVER_SOCKET_VARIABLE.into(), SOCKET.to_string().into()));

    let arguments = arguments
        .iter()
        .map(|argument| CString::new(argument.as_bytes()))
        .collect::<Result<Vec<_>, _>>()?;
    let environment = environment
        .iter()
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let environment = environment.collect::<Result<Vec<_>, _>>()?;
    // To the kernel, Valgrind's own program is the one that is running.
    let program = if is_under_valgrind() { &arguments[0] } else { PROGRAM };
    // If the host has only set its effective user or group, the kernel would take that for a set-uid
    // start. So the child first makes them its real ones too.
    let identity = credentials.assumed_identity();
    if identity.is_none() && !could_gain_privileges {
        return spawn(program, &arguments, &environment, &passed);
    }
    passed.push((above_fixed_numbers(File::open("/dev/null")?.into())?, libc::STDIN_FILENO));
    process::spawn_without_gain(identity, program, &arguments, &environment, &passed)
}

/// `std::process::Command` would fork to pass a descriptor, which is slow in a large host.
fn spawn(
    program: &CStr,
    arguments: &[CString],
    environment: &[CString],
    passed: &[(OwnedFd, RawFd)],
) -> io::Result<Pid> {
    let (mut actions, mut attributes) = (PosixSpawnFileActions::init()?, PosixSpawnAttr::init()?);
    for (descriptor, number) in passed {
        actions.add_dup2(descriptor.as_raw_fd(), *number)?;
    }
    actions.add_open(libc::STDIN_FILENO, c"/dev/null", OFlag::O_RDONLY, Mode::empty())?;
    // Either way, a signal to the host's group does not reach it.
    attributes.set_flags(match session::may_be_shared() {
        true => PosixSpawnFlags::POSIX_SPAWN_SETPGROUP,
        false => PosixSpawnFlags::from_bits_retain(libc::POSIX_SPAWN_SETSID as _),
    })?;
    Ok(posix_spawn(program, &actions, &attributes, arguments, environment)?)
}
