//! What each setting gives up, as lines of a report.

use sandgate_core::policy::temp_dir::{TempDir, TempStorage};
use sandgate_core::policy::{Grants, Switches};

use crate::backends::ActiveBackend;
use crate::settings::Backend;

pub fn describe(grants: &Grants, active: &ActiveBackend) -> Vec<String> {
    let concessions = concessions(grants, active);
    #[cfg(feature = "none")]
    if active.kind == Backend::None && !concessions.is_empty() {
        let names: Vec<_> = concessions.iter().map(|(name, _)| *name).collect();
        return vec![format!(
            "not applied: {}; functions have the host's files, /tmp, signals and variables, and nothing is refused",
            names.join(", ")
        )];
    }
    concessions.iter().map(|(name, text)| format!("{name}: {text}")).collect()
}

fn concessions(grants: &Grants, active: &ActiveBackend) -> Vec<(&'static str, String)> {
    let has = |switch, text: &str| grants.switches.contains(switch).then(|| text.to_owned());
    let jit = match active.kind {
        Backend::Mpk => {
            "guests may run code that they have written, which is not searched for wrpkru and xrstor, so a wild write there can become any instruction"
        }
        _ => {
            "guests may run code that they have written, so a bug is easier to turn into hijacked code; the wall around the worker is the same"
        }
    };
    let names: Vec<_> = grants.own_variables().map(|(name, _)| name).collect();
    let all = [
        ("temp_dir", grants.temp_bytes.map(|bytes| temp_dir(bytes, active.backend.temp_storage()))),
        (
            "allow_system_data",
            has(
                Switches::SYSTEM_DATA,
                "guests read /usr/share, /usr/local/share, the fonts and the CA certificates, and so learn what is installed",
            ),
        ),
        (
            "allow_links",
            has(
                Switches::LINKS,
                "guests may leave links and FIFOs in writable paths; they lead no guest out of its grants, but can mislead or block the host",
            ),
        ),
        ("allow_jit", has(Switches::JIT, jit)),
        (
            "allow_fault_handlers",
            has(
                Switches::FAULT_HANDLERS,
                "a guest may handle its own crash and go on with damaged state, and the host then sees no fault",
            ),
        ),
        (
            "env",
            // Their values may be secrets, and reports end up in logs.
            (!names.is_empty())
                .then(|| format!("guests get {names:?}, and any code in them can read the values")),
        ),
        (
            "on_refusal",
            grants.faults_on_refusal.then(|| {
                "being refused a file that exists ends the call with Denied, even where a library could do without it".into()
            }),
        ),
    ];
    all.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
}

fn temp_dir(bytes: usize, storage: TempStorage) -> String {
    let storage = match storage {
        TempStorage::Tmpfs => {
            "a tmpfs, where a write past that fails with ENOSPC; it takes RAM that memory_limit does not count"
        }
        TempStorage::Sampled => {
            "a private directory, as no tmpfs can be mounted here; its size is sampled, so a guest can pass the bound briefly, and is then ended"
        }
    };
    let files = TempDir::most_files(bytes);
    format!("each guest has its own /tmp for {bytes} bytes in {files} files, in {storage}")
}
