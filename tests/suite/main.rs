//! The integration tests, in one binary so that the C libraries are linked once.
//! `harness/mod.rs` shows how to write one.

#[macro_use]
mod harness;

mod aarch64;
mod affinity;
mod containers;
mod faults;
mod fork_locks;
mod forks;
mod fresh_guests;
mod gates;
mod guest_memory;
mod guest_process;
mod guest_descriptors;
mod guest_signal_limits;
mod guest_signals;
mod guest_locks;
mod guest_threads;
mod guest_variables;
mod hardening;
mod host_filters;
mod host_limits;
mod host_memory;
mod host_resources;
mod host_threads;
mod lifecycle;
mod limits;
mod mailbox_memory;
mod many_instances;
mod measuring;
mod memory_accounting;
mod optional_backends;
mod ordinary_code;
mod passed_files;
mod policy;
mod privileges;
mod probes;
mod refusals;
mod same_as_linux;
mod scarce_memory;
mod selection;
mod shared_buffers;
mod shared_ownership;
mod signal_frames;
mod signals;
mod snapshots;
mod soak;
mod sqlite_example;
mod stalls;
mod standard_streams;
mod stray_stops;
mod strict_overcommit;
mod syscall_sites;
mod temp_dir;
mod transient;
mod vaults;
mod vector_registers;

// The modules below test the library's own logic, which no kernel changes. `.ci/qemu` runs them on
// one kernel and only on `mpk`, so it does not compile their other half.
#[cfg(emulated)]
macro_rules! both_backends {
    ($($item:item)*) => {
        one_backend!(on_mpk Mpk $($item)*);
    };
}

mod argument_forms;
mod arguments;
#[cfg(feature = "async")]
mod async_host;
mod borrowing_proxies;
mod callbacks;
mod codecs;
mod deep_values;
mod destructors;
mod error_chains;
mod explanations;
mod forged_grants;
mod handle_calls;
mod handles;
mod interfaces;
mod lifetimes;
mod listed_proxies;
mod logs;
mod modules;
mod nesting;
mod observing;
mod one_sided_conversions;
mod places;
mod png_example;
mod pools;
mod queueing;
mod replies;
mod results;
mod serde_attributes;
mod services;
mod setups;
mod signatures;
mod streams;
mod write_back;
