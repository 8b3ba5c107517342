//! Starts the backends that protect.

use sandgate_backend_process::{Options, Origin};
use sandgate_core::fault::Outcome;
use sandgate_core::host::{self, Config};
use sandgate_core::os::image;

use crate::settings::{Backend, HostMemory, Settings, Start, Threat, Transport};

/// Makes sure that the linker keeps the hook in any program that can start a guest, and that the
/// loader keeps the library that holds it.
pub fn prepare() {
    std::hint::black_box(&crate::guest::hook::HOOK);
    if image::is_library() {
        image::keep_loaded();
    }
}

/// Fails on a target without backends. `pinned` is the one that the settings need, and why.
pub fn require_backends(_pinned: Option<(Backend, &str)>) -> Outcome<()> {
    Ok(())
}

pub fn start_mpk(settings: &Settings, config: &Config) -> Outcome<Box<dyn host::Backend>> {
    let host_readable = settings.host_memory == HostMemory::Readable;
    #[cfg(feature = "audit")]
    if settings.audit {
        let observer = std::sync::Arc::new(crate::audit::observer(settings));
        return sandgate_backend_mpk::start_audited(config, host_readable, observer);
    }
    sandgate_backend_mpk::start(config, host_readable)
}

pub fn start_process(settings: &Settings, config: &Config) -> Outcome<Box<dyn host::Backend>> {
    let forks = settings.start == Start::Fork || settings.prefers_fork;
    let options = Options {
        origin: if forks { Origin::Fork } else { Origin::Fresh },
        hostile: settings.threat == Threat::HostileCode,
        ipc_channel: settings.transport != Transport::Memfd,
    };
    sandgate_backend_process::start(config, options)
}

pub fn start_one_call_fork(config: &Config) -> Outcome<Box<dyn host::Backend>> {
    let origin = Origin::ForkWithDescriptors;
    sandgate_backend_process::start(config, Options { origin, hostile: false, ipc_channel: false })
}
