//! sandgate's own threads, which here are std's.

use std::ffi::CStr;
use std::io;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

pub use std::thread::sleep;

use super::system::without_signals;

/// It bounds the work that a hostile reply can cause, and no guest is distrusted here.
pub fn cpu_time() -> Duration {
    Duration::ZERO
}

pub struct Thread(JoinHandle<()>);

impl Thread {
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    pub fn join(self) {
        let _ = self.0.join();
    }
}

pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    let builder = Builder::new().name(name.to_string_lossy().into());
    without_signals(|| builder.spawn(work)).map(Thread)
}
