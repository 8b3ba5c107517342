//! Every setting, on a `static` and on the builder.

use std::sync::Arc;
use std::time::Duration;

use sandgate::{Backend, Format, HostMemory, OnRefusal, Sandbox, Start, Threat, Transport};

const LONG: Duration = Duration::from_secs(600);

macro_rules! with_plain_settings {
    ($start:expr) => {
        $start
            .threat(Threat::Bugs)
            .host_memory(HostMemory::Readable)
            .start(Start::Fresh)
            .transport(Transport::Memfd)
            .codec(Format::Bincode)
            .instances(2)
            .spares(1)
            .transient()
            .timeout(LONG)
            .deadline(LONG)
            .idle_timeout(LONG)
            .max_queue(8)
            .max_calls(100)
            .max_depth(64)
            .max_message(1 << 20)
            .memory_limit(1 << 30)
            .stack_size(1 << 20)
            .temp_dir(1 << 20)
            .on_refusal(OnRefusal::Fault)
            .forward_logs()
            .allow_network()
            .allow_system_data()
            .allow_links()
            .allow_jit()
            .allow_fault_handlers()
    };
}

pub static PLAIN: Sandbox = Sandbox::named("plain").instances(2);
pub static OUTER: Sandbox = Sandbox::named("outer").allow_calls(&[&PLAIN]);

/// It has all that leave the choice of backend open.
pub static CONFIGURED: Sandbox = with_plain_settings!(Sandbox::named("configured"))
    .allow_read(&["."])
    .allow_write(&["no such folder"])
    .allow_env(&["LANG"])
    .env(&[("MODE", "strict")])
    .allow_calls(&[&PLAIN]);

/// The same, made at run time.
pub fn built(callee: &Arc<Sandbox>) -> Arc<Sandbox> {
    with_plain_settings!(Sandbox::builder("built"))
        .allow_read(["."])
        .allow_write(["no such folder"])
        .allow_env(["LANG"])
        .env([("MODE", "strict")])
        .allow_calls([callee])
        .build()
}

/// Each insists on a backend that protects.
pub static INSISTENT: [Sandbox; 4] = [
    Sandbox::named("mpk").backend(Backend::Mpk),
    Sandbox::named("process").backend(Backend::Process),
    Sandbox::named("hostile").threat(Threat::HostileCode),
    Sandbox::named("fork").start(Start::Fork),
];
