//! Turns a guest's termination, and what it left behind, into the cause of a fault.

use nix::sys::signal::Signal;

use crate::fault::{Access, Cause, Crash, FaultKind, Location, Termination};
use crate::policy::call_name;
use crate::protocol::{CrashLog, StderrTail};
use crate::text::printable;

/// The cause, with all that the guest left behind. `locate` finds an address in its code.
#[cold]
pub fn diagnose(
    termination: Termination,
    log: &CrashLog,
    stderr: &StderrTail,
    locate: impl Fn(usize) -> Location,
) -> Box<Cause> {
    let stderr = stderr.take_lines();
    let text = printable(&log.text.take(), 2048);
    let mut cause = match (termination, log.declared()) {
        (Termination::Exit(_), Some(kind)) => Cause::new(kind, text),
        // A panic that could not unwind.
        (Termination::Signal(libc::SIGABRT), _) if !text.is_empty() => {
            Cause::new(FaultKind::Panic, text)
        }
        (Termination::Signal(libc::SIGABRT), _)
            if stderr.iter().any(|line| is_failed_allocation(line)) =>
        {
            Cause::new(FaultKind::OutOfMemory, "an allocation failed")
        }
        _ => cause_of(termination),
    };
    cause.origin = match termination {
        Termination::Crash(Crash { instruction, .. })
        | Termination::StackOverflow(Some(instruction)) => Some(locate(instruction)),
        _ => None,
    };
    cause.backtrace = log.frames().map(locate).collect();
    cause.stderr = stderr;
    cause
}

fn cause_of(termination: Termination) -> Box<Cause> {
    let by_signal =
        |signal: i32, cause: Box<Cause>| Box::new(Cause { signal: Some(signal), ..*cause });
    match termination {
        Termination::Crash(Crash {
            signal: signal @ (libc::SIGSEGV | libc::SIGBUS),
            address,
            access,
            ..
        }) => {
            let access = match access {
                Access::Read => "read",
                Access::Write => "write",
                Access::Execute => "jump",
                Access::Unknown => "memory access",
            };
            let text = match address {
                Some(address) => format!("invalid {access} at {address:#x}"),
                None => format!("invalid {access}"),
            };
            let mut cause = Cause::new(FaultKind::Memory, text);
            (cause.signal, cause.address) = (Some(signal), address);
            cause
        }
        Termination::StackOverflow(_) => {
            by_signal(libc::SIGSEGV, Cause::new(FaultKind::StackOverflow, "stack overflow"))
        }
        Termination::Signal(libc::SIGABRT) => {
            by_signal(libc::SIGABRT, Cause::new(FaultKind::Abort, "aborted"))
        }
        Termination::Crash(Crash { signal, .. }) | Termination::Signal(signal) => by_signal(
            signal,
            Cause::new(FaultKind::Signal, format!("fatal signal {signal}{}", signal_name(signal))),
        ),
        Termination::Exit(code) => {
            let cause = Cause::new(FaultKind::Exit, format!("exited with code {code}"));
            Box::new(Cause { exit_code: Some(code), ..*cause })
        }
        Termination::Denied(number) => {
            Cause::new(FaultKind::Denied, format!("denied system call {}", call_name(number)))
        }
        Termination::TempDirOverrun => Cause::new(
            FaultKind::OutOfMemory,
            "its /tmp has passed the bound of temp_dir, or can no longer be measured",
        ),
        Termination::BrokerLost => Cause::new(
            FaultKind::Unavailable,
            "the broker that opens its files has ended, or could not be started",
        ),
        Termination::Stopped => Cause::new(FaultKind::Timeout, "stopped by the host"),
    }
}

/// Rust and C++ both abort when an allocation fails, and say so first.
fn is_failed_allocation(line: &str) -> bool {
    (line.starts_with("memory allocation of ") && line.ends_with(" failed"))
        || line.ends_with("std::bad_alloc")
}

fn signal_name(signal: i32) -> String {
    match Signal::try_from(signal) {
        Ok(Signal::SIGFPE) => " (SIGFPE, an arithmetic error)".into(),
        Ok(Signal::SIGILL) => " (SIGILL, an illegal instruction)".into(),
        Ok(signal) => format!(" ({signal})"),
        Err(_) => String::new(),
    }
}
