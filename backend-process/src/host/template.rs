//! The host's side of a worker that keeps a snapshot, and forks others from it.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::{
    Control, GuestFiles, Instance, LogInbox, NewGuest, SharedMemory, Template,
};
use sandgate_core::os::lock;
use sandgate_core::protocol::{Mailbox, ToGuest, ToHost};
use sandgate_core::text::printable;

use super::instance::{Birthright, WorkerInstance};
use super::launch::ServerHandle;
use super::servers::{Servers, reserve_stdio};
use super::worker_process::{WorkerProcess, fork_failed};
use crate::broker::Channel;
use crate::protocol::server::ServerRequest;

/// A worker that runs a snapshot's function.
pub struct FutureTemplate {
    /// Until it has become one.
    worker: Option<WorkerInstance>,
    servers: Arc<Servers>,
    control: Arc<dyn Control>,
}

impl FutureTemplate {
    pub fn new(worker: WorkerInstance, servers: Arc<Servers>) -> Self {
        Self { control: worker.control(), worker: Some(worker), servers }
    }

    fn worker(&mut self) -> &mut WorkerInstance {
        self.worker.as_mut().expect("a template serves no calls")
    }
}

impl Instance for FutureTemplate {
    fn run(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        self.worker().run(mailbox)
    }

    fn rewind(&mut self, _: &Mailbox) -> bool {
        false
    }

    fn keep_state(&mut self, mailbox: &Mailbox) -> Outcome<Option<Box<dyn Template>>> {
        mailbox.post(ToGuest::Keep);
        self.run(mailbox)?;
        match mailbox.message_from_guest() {
            Ok(ToHost::Kept(true)) => {}
            Ok(ToHost::Kept(false)) => {
                let text = printable(&mailbox.crash_log().text.take(), 2048);
                return Err(Cause::new(FaultKind::Denied, text));
            }
            _ => {
                return Err(Cause::bad_reply(
                    "the worker did not answer a request to keep its state",
                ));
            }
        }
        let mailbox =
            mailbox.twin().map_err(|error| Cause::unavailable("map the mailbox", error))?;
        let worker = self.worker.take().expect("it has just run");
        Ok(Some(Box::new(WorkerTemplate {
            servers: Arc::clone(&self.servers),
            server: Arc::clone(worker.server()),
            memory_baseline: worker.memory_baseline(),
            has_served: AtomicBool::new(false),
            link: Mutex::new(Some((worker, mailbox))),
        })))
    }

    #[allow(unsafe_code)] // the trait declares it so; it does nothing
    unsafe fn copy_out(&mut self, _: usize, _: *mut u8, _: usize) -> bool {
        false
    }

    fn map(&mut self, mailbox: &Mailbox, memory: &SharedMemory, writable: bool) -> Outcome<usize> {
        self.worker().map(mailbox, memory, writable)
    }

    fn unmap(&mut self, mailbox: &Mailbox, address: usize, size: usize) -> Outcome<()> {
        self.worker().unmap(mailbox, address, size)
    }

    fn files(&mut self) -> &mut dyn GuestFiles {
        self.worker()
    }

    fn control(&self) -> Arc<dyn Control> {
        Arc::clone(&self.control)
    }

    fn log_inbox(&self) -> Option<Arc<LogInbox>> {
        self.worker.as_ref()?.log_inbox()
    }
}

struct WorkerTemplate {
    servers: Arc<Servers>,
    /// The parent of the template, and of its workers.
    server: Arc<ServerHandle>,
    memory_baseline: usize,
    /// Whether a worker has started from it.
    has_served: AtomicBool,
    /// Until the template is lost.
    link: Mutex<Option<(WorkerInstance, Mailbox)>>,
}

impl WorkerTemplate {
    fn fork(&self, birthright: Birthright<'_>) -> Outcome<WorkerProcess> {
        // The template is not trusted with the broker's end.
        let (channel, broker) = Channel::new().map_err(|errno| fork_failed(errno.into()))?;
        let [mailbox, socket, output] = birthright.descriptors;
        let mut link = lock(&self.link);
        let (template, own_mailbox) = link
            .as_mut()
            .ok_or_else(|| Cause::unavailable("fork a worker", "its template has ended"))?;
        let forked = template.fork(own_mailbox, &[mailbox, socket, output, broker.as_fd()]);
        let id = forked.inspect_err(|_| *link = None)?.map_err(fork_failed)?;
        drop(link);
        WorkerProcess::request(
            &self.server.connection,
            &ServerRequest::Adopt(id),
            &[channel.0.as_fd()],
        )
        .inspect_err(|_| self.server.may_have_orphan.store(true, Relaxed))
    }
}

impl Template for WorkerTemplate {
    fn spawn(&self) -> Outcome<Option<NewGuest>> {
        let _reserved = reserve_stdio()?;
        if self.servers.objection_to(&self.server).is_some() {
            return Ok(None);
        }
        let mut is_forked = false;
        let started = WorkerInstance::start(
            &self.servers,
            &self.server,
            Some(self.memory_baseline),
            |birthright| self.fork(birthright).inspect(|_| is_forked = true),
        );
        match started {
            Ok((mailbox, worker)) => {
                self.has_served.store(true, Relaxed);
                Ok(Some((mailbox, Box::new(worker))))
            }
            // What has worked before may have gone stale, as when its working directory is renamed.
            Err(_) if is_forked && self.has_served.load(Relaxed) => Ok(None),
            Err(_)
                if !is_forked
                    && (lock(&self.link).is_none() || self.server.connection.is_gone()) =>
            {
                Ok(None)
            }
            Err(cause) => Err(cause),
        }
    }
}
