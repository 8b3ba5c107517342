//! Takes the log records and the stderr of a guest whose sandbox forwards them.

use sandgate_core::host::LogInbox;
use sandgate_core::os::Errno;
use sandgate_core::policy::supervise::{GuestThread, Syscall};
use sandgate_core::protocol::logs::{LARGEST_RECORD, LOG_DESCRIPTOR};

use super::Monitor;

/// How much of a large write is taken before the next look for a stop.
const CHUNK: usize = 32 << 10;

impl Monitor<'_> {
    /// Returns `None` for a call that has nothing to do with logs.
    #[inline(never)]
    pub(super) fn serve_log_call(
        &self,
        inbox: &LogInbox,
        call: &Syscall,
    ) -> Option<Result<usize, Errno>> {
        let [number, second, third, ..] = call.args;
        let is_stderr = || self.output_stream(number as i32) == Some(2);
        Some(match call.number {
            libc::SYS_write if number == LOG_DESCRIPTOR => self.take_record(inbox, second, third),
            libc::SYS_write if is_stderr() => self.take_stderr(inbox, &[[second, third]]),
            libc::SYS_writev if is_stderr() => {
                self.read_vectors(second, third).and_then(|parts| self.take_stderr(inbox, &parts))
            }
            // It is no terminal, whatever the host's is. The table has served the other requests.
            libc::SYS_ioctl if is_stderr() => Err(libc::ENOTTY),
            _ => return None,
        })
    }

    fn take_record(&self, inbox: &LogInbox, address: usize, len: usize) -> Result<usize, Errno> {
        if len > LARGEST_RECORD {
            return Err(libc::EMSGSIZE);
        }
        let mut bytes = vec![0; len];
        self.read(address, &mut bytes)?;
        inbox.receive_record(&bytes)
    }

    fn read_vectors(&self, address: usize, count: usize) -> Result<Vec<[usize; 2]>, Errno> {
        if count > libc::UIO_MAXIOV as usize {
            return Err(libc::EINVAL);
        }
        let mut vectors = vec![[[0; 8]; 2]; count];
        if count != 0 {
            self.read(address, vectors.as_flattened_mut().as_flattened_mut())?;
        }
        Ok(vectors.into_iter().map(|vector| vector.map(usize::from_ne_bytes)).collect())
    }

    fn take_stderr(&self, inbox: &LogInbox, parts: &[[usize; 2]]) -> Result<usize, Errno> {
        let chunks = parts.iter().flat_map(|&[address, len]| {
            (0..len).step_by(CHUNK).map(move |at| (address.wrapping_add(at), CHUNK.min(len - at)))
        });
        let (mut bytes, mut written) = (Vec::new(), 0);
        for (address, len) in chunks.take_while(|_| !self.domain.is_stopped()) {
            bytes.resize(len, 0);
            if let Err(errno) = self.read(address, &mut bytes) {
                return if written == 0 { Err(errno) } else { Ok(written) };
            }
            self.domain.stderr.push(&bytes);
            inbox.receive_stderr(&bytes);
            written += len;
        }
        Ok(written)
    }
}
