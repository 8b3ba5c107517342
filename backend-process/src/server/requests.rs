//! The server's loop.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;

use landlock::RulesetCreated;
use nix::unistd::Pid;
use sandgate_core::policy::temp_dir::TempDir;

use super::filter::{self, FilterConfig};
use super::lockdown::template_ruleset;
use super::workers::{Forked, WorkerTable};
use crate::broker::{BrokerConfig, Channel, Peers, become_broker};
use crate::protocol::server::{Role, ServerRequest, SpawnReply};
use crate::sys::stack::GuardedStack;
use crate::sys::{poll, process};
use crate::transport::framing;
use crate::worker::{FromHost, FromServer, TemplateRules, WorkerConfig, become_worker};

pub struct ForkServer {
    /// First, so that the workers have gone when the host sees the socket close.
    pub workers: WorkerTable,
    pub socket: UnixStream,
    pub prepared: Prepared,
}

/// What the server has made ready before its first request.
pub struct Prepared {
    pub signalfd: File,
    pub host_id: i32,
    /// Whether it may try to use pidfds.
    pub pidfds: bool,
    pub worker: &'static WorkerConfig,
    /// What the filter of `worker` was compiled from.
    pub filter: FilterConfig,
    pub broker: BrokerConfig,
    /// Each worker runs on its own copy.
    pub stack: GuardedStack,
    pub landlock: Option<RulesetCreated>,
}

impl Prepared {
    /// In a new worker. It ends rather than go without Landlock where the others have it.
    fn template_rules(&self) -> TemplateRules {
        let ruleset = || template_ruleset().unwrap_or_else(|| process::exit_worker(libc::EPERM));
        TemplateRules {
            filter: filter::compile(&FilterConfig { is_template: true, ..self.filter }),
            offspring_filter: filter::template::offspring_filter(),
            landlock: self.landlock.as_ref().map(|_| ruleset()),
        }
    }
}

/// What a fork of the server has yet to set up.
enum NewChild {
    Worker {
        from_host: FromHost,
        /// Leads to its broker.
        broker: OwnedFd,
        role: Role,
    },
    Broker(Peers),
}

impl ForkServer {
    /// Returns when the host has gone.
    pub fn serve_requests(mut self) -> io::Result<()> {
        while parent_id() as i32 == self.prepared.host_id {
            let (keys, sockets): (Vec<_>, Vec<_>) = self.workers.without_brokers().unzip();
            let own = [self.socket.as_fd(), self.prepared.signalfd.as_fd()];
            let ready = poll::wait_for_input(own.into_iter().chain(sockets));
            let (&[has_request, has_signal], asking) = ready.split_first_chunk().expect("its own");
            for (key, _) in keys.into_iter().zip(asking).filter(|(_, is_asking)| **is_asking) {
                if let Some(peers) = self.workers.fork_broker(key, self.prepared.worker) {
                    become_broker(&self.leave().0, peers);
                }
            }
            if has_signal {
                self.prepared.signalfd.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
                self.workers.reap_exited();
            }
            if has_request && let Some(new) = self.answer_request()? {
                let (from_host, broker, role) = match new {
                    NewChild::Worker { from_host, broker, role } => (from_host, broker, role),
                    NewChild::Broker(peers) => become_broker(&self.leave().0, peers),
                };
                let template = (role != Role::Calls).then(|| self.prepared.template_rules());
                let config = self.prepared.worker;
                let (_, stack, landlock) = self.leave();
                TempDir::forget_preparation();
                become_worker(FromServer { config, stack, broker, landlock, template }, from_host);
            }
        }
        Ok(())
    }

    /// In a new child: closes the descriptors that only the server may hold.
    fn leave(self) -> (BrokerConfig, GuardedStack, Option<RulesetCreated>) {
        self.workers.disown();
        (self.prepared.broker, self.prepared.stack, self.prepared.landlock)
    }

    /// Returns `Some` only in a new child.
    fn answer_request(&mut self) -> io::Result<Option<NewChild>> {
        let (request, mut descriptors) = framing::receive(&self.socket)?;
        match request {
            ServerRequest::Spawn { mailbox_size, ipc_name, role } => {
                let reply = match <[OwnedFd; 3]>::try_from(descriptors) {
                    Ok([mailbox, socket, output]) => {
                        let socket = socket.into();
                        let from_host =
                            FromHost { mailbox, mailbox_size, socket, output, ipc_name };
                        match self.workers.fork(self.prepared.worker, role) {
                            Ok(Forked::Server(worker)) => Ok(worker),
                            Ok(Forked::Worker { broker }) => {
                                return Ok(Some(NewChild::Worker { from_host, broker, role }));
                            }
                            Err(errno) => Err(errno),
                        }
                    }
                    Err(_) => Err(libc::EMFILE),
                };
                self.send_spawn_reply(&reply)?;
            }
            ServerRequest::Adopt(id) => {
                let (id, channel) = (Pid::from_raw(id), descriptors.pop().map(Channel));
                let reply = self.workers.adopt(id, channel, self.prepared.worker);
                self.send_spawn_reply(&reply)?;
            }
            ServerRequest::Broker(key) => {
                if let Some(peers) = self.workers.fork_broker(key, self.prepared.worker) {
                    return Ok(Some(NewChild::Broker(peers)));
                }
                let link = self.workers.take_link_to_broker(key);
                framing::send(&self.socket, &(), link.as_ref().map(AsFd::as_fd).as_slice())?;
            }
            ServerRequest::Status(key) => {
                framing::send(&self.socket, &self.workers.status(key), &[])?
            }
            ServerRequest::Kill(key) => self.workers.kill(key),
            ServerRequest::Forget(key) => self.workers.forget(key),
        }
        Ok(None)
    }

    fn send_spawn_reply(&self, reply: &SpawnReply) -> io::Result<()> {
        let watched = reply.as_ref().ok().filter(|_| self.prepared.pidfds);
        let pidfd = watched.and_then(|worker| process::open_pidfd(Pid::from_raw(worker.pid)).ok());
        framing::send(&self.socket, reply, pidfd.as_ref().map(AsFd::as_fd).as_slice())
    }
}
