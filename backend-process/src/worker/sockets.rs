//! What core's handler for socket calls needs of a worker. This runs in the signal handler.

use sandgate_core::os::Errno;
use sandgate_core::os::mapping::Mapping;
use sandgate_core::policy::sockets::SocketCaller;

use super::state::WorkerGlobals;

impl SocketCaller for WorkerGlobals {
    fn with_scratch(
        &self,
        len: usize,
        work: impl FnOnce(usize) -> Result<usize, Errno>,
    ) -> Result<usize, Errno> {
        let scratch = Mapping::private(len).map_err(|_| libc::ENOMEM)?;
        work(scratch.start() as usize)
    }
}
