//! Carries out what the host asks of a broker.

use std::io;
use std::os::fd::AsFd;

use sandgate_core::os::opening::Opening;
use sandgate_core::policy::files::{Leftover, LentDir, Recall};

use super::client::Client;
use super::inspection::inspect;
use crate::protocol::loans::{Finding, Order};
use crate::transport::framing;

impl Client<'_> {
    /// Fails if the host is done with the worker.
    pub fn obey_next(&mut self) -> io::Result<()> {
        let (order, mut descriptors) = framing::receive(&self.host)?;
        match order {
            Order::LendDir { number, is_writable } => {
                let root = descriptors.pop().ok_or(io::ErrorKind::QuotaExceeded)?.into();
                self.state.lend(LentDir { number, root, is_writable });
                Ok(())
            }
            Order::Fetch => {
                let offered = self.offered.take();
                let file = offered.as_ref().map(AsFd::as_fd);
                let opening = file.map(Opening::of).transpose()?;
                let is_lent = opening.is_some_and(|it| self.state.has_opened_in_lent_dir(it.id));
                framing::send(&self.host, &is_lent, file.as_slice())
            }
            Order::TakeBack(files) => {
                let finding: Finding = self.take_back(&files).map_err(|error| error.to_string());
                framing::send(&self.host, &finding, &[])
            }
        }
    }

    fn take_back(&mut self, files: &[Opening]) -> io::Result<Option<Leftover>> {
        self.offered = None;
        self.state.take_back_dirs();
        let recall = Recall::new(self.policy, &self.state, files)?;
        if recall.is_empty() {
            return Ok(None);
        }
        if !self.waiting.is_empty() {
            return Ok(Some(Leftover::InUse));
        }
        let found = inspect(self.worker_id, self.channel.0.as_fd(), &recall)?;
        if found.is_none() {
            self.state.forget_opened();
        }
        Ok(found)
    }
}
