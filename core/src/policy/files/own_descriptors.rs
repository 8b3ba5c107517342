//! Answers a `stat` of one of the guest's descriptors, which needs no judging. glibc and Rust make
//! every `fstat` such a call. This runs beside the guest, and neither allocates nor locks.

use libc::{AT_EMPTY_PATH, AT_FDCWD};

use super::call::{FileCall, Operation};
use crate::os::Errno;
use crate::os::paths::{self, STAT_SIZE};
use crate::policy::supervise::{GuestThread, Syscall};

impl FileCall {
    /// The result, if it is such a call.
    pub fn stat_descriptor(&self, caller: &impl GuestThread) -> Option<Result<usize, Errno>> {
        let [number, _] = self.directories;
        if !self.is_stat() || self.lookup & AT_EMPTY_PATH == 0 || number == AT_FDCWD {
            return None;
        }
        let mut first_byte = [0];
        if let [Some(path @ 1..), _] = self.paths {
            caller.read(path, &mut first_byte).ok()?;
        }
        (first_byte == [0]).then(|| self.stat(number, caller))
    }

    fn stat(&self, number: i32, caller: &impl GuestThread) -> Result<usize, Errno> {
        let stream = caller.output_stream(number);
        let real = stream.map_or_else(|| caller.descriptor(number), Ok)?;
        let record = self.output.address;
        let fstat = Syscall { number: libc::SYS_fstat, args: [real, record, 0, 0, 0, 0] };
        let Operation::Statx { flags, mask } = self.operation else {
            return caller.forward(&fstat);
        };
        if stream.is_none() {
            let args = [real, 0, (flags | AT_EMPTY_PATH) as usize, mask as usize, record, 0];
            match caller.forward(&Syscall { number: libc::SYS_statx, args }) {
                // A filter cannot read a path, and Linux takes a null one only from 6.11 on.
                Err(libc::EFAULT) => {}
                result => return result,
            }
        }
        let mut stat = [0; STAT_SIZE];
        caller.forward(&fstat)?;
        caller.read(record, &mut stat)?;
        caller.write(record, &paths::stat_to_statx(stat)).map(|()| 0)
    }
}
