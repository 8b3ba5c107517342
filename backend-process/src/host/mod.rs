//! What runs in the host. It trusts the server, and nothing that comes from a worker.

mod required_calls;
mod credentials;
mod privileges;
mod preload;
mod connection;
mod session;
mod exec;
#[allow(unsafe_code)] // forks the host
mod fork;
mod launch;
mod servers;
mod memory_usage;
mod worker_socket;
mod output_copies;
mod output;
mod broker_link;
mod worker_process;
mod affinity;
mod crowding;
mod pacing;
mod instance;
mod template;
mod blank_template;
mod backend;

pub use backend::start;
