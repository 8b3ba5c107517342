//! What an audit has found.

use std::collections::HashMap;
use std::fmt;

use sandgate_core::fault::Location;
use sandgate_core::text::printable;

use super::{Distinct, Log, Memory, Tally, allocator};
use crate::settings::Settings;

/// The host memory that a sandbox's guests have used, from
/// [`Sandbox::audit_report`](crate::Sandbox::audit_report).
///
/// Its `Display` text is for people, and may change.
#[derive(Clone, Debug)]
pub struct AuditReport {
    sandbox: String,
    is_audited: bool,
    accesses: Vec<HostAccess>,
}

/// One function's reads, or its writes, of the memory from one allocation site.
#[derive(Clone, Debug)]
pub struct HostAccess {
    symbol: String,
    is_write: bool,
    memory: Memory<String>,
    tally: Tally,
}

impl AuditReport {
    pub(super) fn new(settings: &Settings, log: Log) -> Self {
        let mut log = Vec::from_iter(log);
        log.sort_by_key(|(_, tally)| tally.order);
        let (mut accesses, mut places) = (Vec::<HostAccess>::new(), HashMap::new());
        for (Distinct { instruction, is_write, memory }, tally) in log {
            let memory = match memory {
                Memory::Allocated(stack) => Memory::Allocated(stack.site()),
                Memory::Static => Memory::Static,
                Memory::Other => Memory::Other,
            };
            let symbol = name_of(&instruction);
            let key = (symbol.clone(), is_write, memory.clone());
            let place = *places.entry(key).or_insert(accesses.len());
            match accesses.get_mut(place) {
                Some(earlier) => earlier.tally.count += tally.count,
                None => accesses.push(HostAccess { symbol, is_write, memory, tally }),
            }
        }
        Self { sandbox: settings.name.to_string(), is_audited: settings.audit, accesses }
    }

    /// The distinct accesses, in the order in which each first happened.
    pub fn accesses(&self) -> impl ExactSizeIterator<Item = &HostAccess> {
        self.accesses.iter()
    }
}

fn name_of(instruction: &Location) -> String {
    instruction.symbol().unwrap_or_else(|| match instruction {
        Location::File(path, _) => {
            printable(path.file_name().unwrap_or_default().as_encoded_bytes(), 256)
        }
        Location::Unknown(_) => "generated code".into(),
    })
}

impl HostAccess {
    /// The function that made the access, or the name of its file if that has no symbol for it.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// Whether it wrote. An instruction that both reads and writes one place counts as a write.
    pub fn is_write(&self) -> bool {
        self.is_write
    }

    /// How many times it happened.
    pub fn count(&self) -> u64 {
        self.tally.count
    }

    /// The host address that it used first.
    pub fn address(&self) -> usize {
        self.tally.first_address
    }

    /// The function that allocated the memory, with its file and line if there is debug information.
    ///
    /// Only what came from a [`TrackingAllocator`](crate::TrackingAllocator) has one.
    pub fn allocation_site(&self) -> Option<&str> {
        if let Memory::Allocated(site) = &self.memory { Some(site) } else { None }
    }

    /// The size of the allocation that holds [`address`](Self::address), if it has a site.
    pub fn allocation_size(&self) -> Option<usize> {
        self.tally.size
    }
}

impl fmt::Display for HostAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { count, first_address, size, .. } = self.tally;
        let (verb, argument) = if self.is_write { ("wrote", "&mut") } else { ("read", "&") };
        write!(f, "{} {verb} ", self.symbol)?;
        match &self.memory {
            Memory::Allocated(site) => {
                write!(f, "a block of {} bytes from {site}", size.unwrap_or_default())
            }
            Memory::Static => write!(f, "a static or constant at {first_address:#x}"),
            Memory::Other => write!(f, "untracked memory at {first_address:#x}"),
        }?;
        let times = if count == 1 { "once".into() } else { format!("{count} times") };
        write!(f, " {times}; pass it as a {argument} argument or move it into a Shared")
    }
}

impl fmt::Display for AuditReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sandbox {:?}: ", self.sandbox)?;
        match self.accesses.len() {
            _ if !self.is_audited => f.write_str("not audited; add audit() to its settings"),
            0 => f.write_str("no access to host memory"),
            1 => f.write_str("1 distinct access to host memory"),
            count => write!(f, "{count} distinct accesses to host memory"),
        }?;
        self.accesses.iter().try_for_each(|access| write!(f, "\n  {access}"))?;
        if self.accesses.iter().any(|access| access.memory == Memory::Other) {
            f.write_str(if allocator::is_installed() {
                "\n  untracked memory is on a stack, from C's malloc, mapped, or already freed"
            } else {
                "\n  install sandgate::TrackingAllocator to see where heap memory was allocated"
            })?;
        }
        Ok(())
    }
}
