//! Turns a fork of the server into a broker.

use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SaFlags, Signal};
use sandgate_core::os::paths::{self, CWD};
use sandgate_core::os::process::exit_now;
use sandgate_core::policy::Policy;
use sandgate_core::policy::files::FileState;

use super::channel::Channel;
use super::client::Client;
use super::waiting::GIVE_UP;
use crate::protocol::broker::LARGEST_MESSAGE;
use crate::sys::signal_frame::SignalFrame;
use crate::sys::signals::{self, SignalHandler};

/// The code with which a broker exits if its worker's `/tmp` has grown too large.
pub const OVERRUN: i32 = 75;

/// What the server works out once for all its brokers.
pub struct BrokerConfig {
    pub policy: &'static Policy,
    /// The calls for which the host's seccomp filter would kill a broker.
    pub fatal_calls: Vec<i64>,
    pub server_id: u32,
}

/// Whom a new broker serves.
pub struct Peers {
    pub channel: Channel,
    pub worker_id: i32,
    pub host: UnixStream,
}

/// Serves the worker until it has gone, or the host is done with it.
pub fn become_broker(config: &BrokerConfig, peers: Peers) -> ! {
    // A panic must not unwind into a copy of the server's frames.
    let _ = catch_unwind(AssertUnwindSafe(|| serve(config, peers)));
    exit_now(0)
}

fn serve(config: &BrokerConfig, Peers { channel, worker_id, host }: Peers) -> Option<()> {
    let BrokerConfig { policy, fatal_calls, server_id } = config;
    set_pdeathsig(Signal::SIGKILL).ok().filter(|()| parent_id() == *server_id)?;
    if policy.temp_bytes.is_some() {
        signals::set_handler::<FinishSoon>(Signal::SIGTERM, SaFlags::empty()).ok()?;
    }
    signals::set_handler::<Interrupt>(GIVE_UP, SaFlags::empty()).ok()?;
    let directory = paths::open(CWD, c".", libc::O_PATH, 0)
        // It takes no right to search the directory.
        .or_else(|_| paths::open(CWD, c"/proc/thread-self/cwd", libc::O_PATH, 0));
    let state = FileState::new(policy, directory.ok()?.into(), || exit_now(OVERRUN));
    let (lent, waiting, offered) = Default::default();
    let mut client =
        Client { host, channel, worker_id, policy, fatal_calls, state, lent, waiting, offered };
    let mut buffer = vec![0; LARGEST_MESSAGE];
    loop {
        match client.is_host_next() {
            true => client.obey_next().ok()?,
            false => client.serve_next(&mut buffer)?,
        }
    }
}

/// Only makes a system call return.
struct Interrupt;

// SAFETY: it does nothing.
unsafe impl SignalHandler for Interrupt {
    fn handle(_: i32, _: &mut SignalFrame) {}
}

/// Leaves a broker whose worker has gone the time to delete its `/tmp`.
struct FinishSoon;

// SAFETY: it makes one system call, which cannot fail.
unsafe impl SignalHandler for FinishSoon {
    fn handle(_: i32, _: &mut SignalFrame) {
        const SECONDS: u32 = 5;
        nix::unistd::alarm::set(SECONDS);
    }
}
