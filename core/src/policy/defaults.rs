//! The files and environment variables that every guest gets.

use super::Switches;
use super::path_rules::{PathAccess, is_within};

/// Paths that are granted for one reason. Those that do not exist are skipped.
pub struct Paths {
    pub paths: &'static [&'static str],
    pub access: PathAccess,
    /// The setting that they come with, if any.
    pub needs: Switches,
}

const fn readable(paths: &'static [&'static str]) -> Paths {
    readable_with(Switches::empty(), paths)
}

const fn readable_with(needs: Switches, paths: &'static [&'static str]) -> Paths {
    Paths { paths, access: PathAccess::Read, needs }
}

pub const PATHS: &[Paths] = &[
    // Libraries load plug-ins, character sets and compiled locales from here.
    readable(&[
        "/lib",
        "/lib64",
        "/usr/lib",
        "/usr/lib64",
        "/usr/local/lib",
        "/usr/local/lib64",
        "/etc/ld.so.cache",
        "/etc/ld-musl-aarch64.path",
        "/etc/ld-musl-x86_64.path",
    ]),
    // Translated messages.
    readable(&["/usr/share/locale", "/etc/locale.alias"]),
    // Local time.
    readable(&["/usr/share/zoneinfo", "/etc/localtime", "/etc/timezone"]),
    // Randomness, for code older than `getrandom`.
    readable(&["/dev/urandom", "/dev/random"]),
    // Thread pools size themselves by the processors, and code is chosen by their features.
    readable(&[
        "/proc/cpuinfo",
        "/sys/devices/system/cpu/online",
        "/sys/devices/system/cpu/possible",
        "/sys/devices/system/cpu/present",
    ]),
    // Allocators ask how memory is handed out.
    readable(&["/proc/sys/vm/overcommit_memory", "/sys/kernel/mm/transparent_hugepage"]),
    // Devices that keep nothing.
    Paths { access: PathAccess::Write, ..readable(&["/dev/null", "/dev/zero", "/dev/full"]) },
    // The links to the guest's own descriptors.
    Paths {
        access: PathAccess::Look,
        ..readable(&["/proc", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"])
    },
    // Name resolution.
    readable_with(
        Switches::NETWORK,
        &[
            "/etc/hosts",
            "/etc/host.conf",
            "/etc/resolv.conf",
            "/etc/nsswitch.conf",
            "/etc/gai.conf",
            "/etc/services",
        ],
    ),
    readable_with(Switches::SYSTEM_DATA, &["/usr/share", "/usr/local/share"]),
    // Fontconfig.
    readable_with(Switches::SYSTEM_DATA, &["/etc/fonts", "/var/cache/fontconfig"]),
    // CA certificates, as Debian, Red Hat, Arch and SUSE keep them. Private keys lie beside these.
    readable_with(
        Switches::SYSTEM_DATA,
        &[
            "/etc/ssl/certs",
            "/etc/ssl/cert.pem",
            "/etc/ssl/ca-bundle.pem",
            "/etc/pki/tls/cert.pem",
            "/etc/pki/tls/certs/ca-bundle.crt",
            "/etc/pki/ca-trust/extracted",
            "/etc/ca-certificates/extracted",
            "/var/lib/ca-certificates",
        ],
    ),
];

/// The setting that makes `path` readable, if there is one.
pub fn switch_for(path: &[u8]) -> Option<Switches> {
    let covers = |group: &&Paths| group.paths.iter().any(|top| is_within(path, top.as_bytes()));
    PATHS.iter().filter(|group| !group.needs.is_empty()).find(covers).map(|group| group.needs)
}

pub const VARIABLES: &[&str] = &[
    // Text and time come out as they do in the host.
    "LANG",
    "LANGUAGE",
    "LC_*",
    "LOCPATH",
    "TZ",
    "TZDIR",
    // The guest loads the same libraries as the host, tuned the same way.
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LD_BIND_NOW",
    "GLIBC_TUNABLES",
    // Backtraces follow the host's setting.
    "RUST_BACKTRACE",
    "RUST_LIB_BACKTRACE",
];
