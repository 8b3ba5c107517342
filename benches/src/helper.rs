//! A second copy of this program that answers requests, in bincode over its standard pipes.
//! It measures what needs a process of its own, and is the far end of the peers.

use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write, stdin, stdout};
use std::os::fd::AsFd;
use std::process::{self, Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use bincode::config::legacy;
use bincode::serde::{decode_from_std_read, encode_into_std_write};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::floors::Floor;
use crate::guests::Route;
use crate::guests::bodies::Chore;
use crate::measure::{Contender, Pace};
use crate::peers::{self, Work};
use crate::sections::tenants::{self, Tenants};
use crate::sections::{calls, large, memory, snapshots, startup};
use crate::system;

/// The argument that makes this program's `main` an empty one.
pub const EXIT: &str = "--exit-at-once";
const SERVE: &str = "--serve";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Work(Work),
    /// Answers `Work` over an ipc-channel from now on, after connecting to this name.
    SwitchToIpcChannel(String),
    Floor(Floor, u64),
    Chore(Chore, u64),
    EmptyCalls(Route, u64),
    FirstCall(Route),
    OneCallForms(u64),
    MemoryPerInstance(Route),
    MemoryOfEcho(Option<Route>, usize),
    IdleCpuShare,
    IdleTenants(Tenants),
    EchoAtEachOffset(Route, Pace),
}

pub fn this_program() -> Command {
    Command::new(env::current_exe().expect("this program has a path"))
}

fn is_asked_to(role: &str) -> bool {
    env::args_os().nth(1).is_some_and(|argument| argument == role)
}

pub fn exit_if_asked() {
    if is_asked_to(EXIT) {
        process::exit(0);
    }
}

pub fn serve_if_asked() {
    if !is_asked_to(SERVE) {
        return;
    }
    let mut input = stdin().lock();
    // `Stdout` would search every reply for newlines.
    let output = stdout().as_fd().try_clone_to_owned().expect("stdout is open");
    let out = &mut BufWriter::new(File::from(output));
    while input.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
        match receive(&mut input) {
            Request::Work(work) => send(out, work.execute()),
            Request::SwitchToIpcChannel(name) => {
                send(out, ());
                peers::serve_ipc_channel(name);
            }
            Request::Floor(floor, calls) => send(out, floor.time(calls)),
            Request::Chore(chore, times) => send(out, chore.time(times)),
            Request::EmptyCalls(route, calls) => send(out, calls::time_empty(route, calls)),
            Request::OneCallForms(calls) => send(out, snapshots::time_one_call_forms(calls)),
            Request::FirstCall(route) => send(out, startup::time_first_call(route)),
            Request::MemoryPerInstance(route) => send(out, memory::per_instance(route)),
            Request::MemoryOfEcho(route, len) => send(out, memory::of_echo(route, len)),
            Request::IdleTenants(which) => send(out, tenants::measure_idle(which)),
            Request::IdleCpuShare => send(out, calls::idle_cpu_share()),
            Request::EchoAtEachOffset(route, pace) => {
                send(out, large::echo_at_each_offset(route, pace))
            }
        }
    }
    process::exit(0);
}

fn send(pipe: &mut impl Write, message: impl Serialize) {
    encode_into_std_write(message, pipe, legacy()).expect("the other process is listening");
    pipe.flush().expect("the other process is listening");
}

fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> T {
    decode_from_std_read(pipe, legacy()).expect("the other process sends a whole message")
}

pub struct Helper {
    // Fields drop in this order: closing the pipe ends the process.
    requests: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
    _process: Reaped,
}

struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

impl Helper {
    pub fn spawn() -> Self {
        Self::spawn_from(&mut this_program())
    }

    /// A helper with glibc's defaults, as a user's program has them.
    pub fn spawn_untuned() -> Self {
        Self::spawn_from(this_program().env_remove(system::TUNABLES))
    }

    fn spawn_from(command: &mut Command) -> Self {
        let child = command.arg(SERVE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = Reaped(child.expect("this program can run itself"));
        Self {
            requests: BufWriter::new(process.0.stdin.take().expect("stdin is piped")),
            replies: BufReader::new(process.0.stdout.take().expect("stdout is piped")),
            _process: process,
        }
    }

    /// `T` is what `serve_if_asked` sends for this request.
    pub fn ask<T: DeserializeOwned>(&mut self, request: Request) -> T {
        send(&mut self.requests, request);
        receive(&mut self.replies)
    }

    /// A contender whose turns this helper takes. `request` is given the number of calls.
    pub fn contender<'a>(
        mut self,
        name: &str,
        request: impl Fn(u64) -> Request + 'a,
    ) -> Contender<'a> {
        Contender::timed(name, move |turn| self.ask::<Option<Duration>>(request(turn.calls)))
    }
}
