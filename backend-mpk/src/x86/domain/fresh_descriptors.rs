//! The descriptors that each fresh guest starts with.

use std::sync::Arc;

use rustix::fs::{OFlags, SeekFrom, fcntl_setfl, seek};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::stdio::ReservedStdio;
use sandgate_core::os::{Errno, paths};

use super::descriptors::{DescriptorTable, Target};
use super::open_file::OpenFile;

pub struct FreshDescriptors {
    /// It holds a stand-in at each number of `files`.
    table: DescriptorTable,
    files: Vec<KeptFile>,
}

/// An open file that each guest gets anew, so that none finds the offset, flags or locks of another.
struct KeptFile {
    /// It only names the file.
    place: Descriptor,
    flags: i32,
    offset: u64,
    numbers: Vec<i32>,
}

fn reserve_stdio() -> Result<ReservedStdio, Errno> {
    ReservedStdio::reserve().map_err(|_| libc::EMFILE)
}

impl KeptFile {
    fn new(file: &OpenFile, numbers: Vec<i32>) -> Result<Self, Errno> {
        let flags = paths::status_flags(file.number())?;
        // These say how the file came to be open, and would not do for a link in `/proc`.
        let unnamed = if flags & libc::O_TMPFILE == libc::O_TMPFILE { libc::O_TMPFILE } else { 0 };
        let flags = flags & !(libc::O_NOFOLLOW | unnamed);
        // Some devices have none.
        let offset = seek(&**file, SeekFrom::Current(0)).unwrap_or(0);
        Ok(Self { place: paths::reopen(file.number(), libc::O_PATH)?, flags, offset, numbers })
    }

    fn open(&self) -> Result<OpenFile, Errno> {
        // No timeout could end a wait for a lease or a device.
        let flags = self.flags | libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenFile::new(paths::reopen(self.place.number(), flags)?)?;
        if self.flags & libc::O_PATH == 0 {
            let flags = OFlags::from_bits_retain(self.flags as u32);
            fcntl_setfl(&*file, flags).map_err(|error| error.raw_os_error())?;
        }
        if self.offset != 0 {
            seek(&*file, SeekFrom::Start(self.offset)).map_err(|error| error.raw_os_error())?;
        }
        Ok(file)
    }
}

impl FreshDescriptors {
    /// Guests share what `table` holds, as workers share what their server's constructors opened.
    pub fn shared(table: &DescriptorTable) -> Self {
        Self { table: table.clone(), files: Vec::new() }
    }

    /// Each guest opens the files of `table` again. It gives up their locks.
    pub fn reopened(table: &DescriptorTable) -> Result<Self, Errno> {
        let (_reserved, mut fresh) = (reserve_stdio()?, Self::shared(table));
        let mut left = Vec::from_iter(table.numbered_files());
        while let Some(&(_, file)) = left.first() {
            let copies = left.extract_if(.., |(_, other)| other.shares_offset_with(file));
            let numbers = Vec::from_iter(copies.map(|(number, _)| number));
            for number in &numbers {
                fresh.table.get(*number)?.target = Target::EmptyInput;
            }
            fresh.files.push(KeptFile::new(file, numbers)?);
            file.unlock();
        }
        Ok(fresh)
    }

    /// Replaces `table`. What that held is closed first, so that there is room.
    pub fn restore(&self, table: &mut DescriptorTable) -> Result<(), Errno> {
        table.clone_from(&self.table);
        let _reserved = (!self.files.is_empty()).then(reserve_stdio).transpose()?;
        for kept in &self.files {
            let file = kept.open()?;
            for number in &kept.numbers[1..] {
                table.get(*number)?.target = Target::Own(Arc::new(file.duplicate()?));
            }
            table.get(kept.numbers[0])?.target = Target::Own(Arc::new(file));
        }
        Ok(())
    }
}
