//! Takes an uploaded archive, and returns the text and a thumbnail of each PDF in it.
//!
//! `sandbox.rs` has all the glue, and `docs/service.md` explains it.

mod answer;
#[cfg(feature = "bugs")]
mod bugs;
mod connections;
mod folder;
mod libarchive;
mod poppler;
mod routes;
mod sandbox;
mod tenants;
mod unsandboxed;

use std::net::Ipv4Addr;
use std::num::{NonZeroU8, NonZeroU16};
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, io, process};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

struct Config {
    port: u16,
    isolation: Isolation,
    /// How many of a tenant's uploads are worked on at once, and how many more may wait.
    workers: usize,
    queue: usize,
    /// For each step of a request.
    deadline: Duration,
}

#[derive(PartialEq)]
enum Isolation {
    Process,
    Mpk,
    Off,
}

impl FromStr for Isolation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "process" => Ok(Self::Process),
            "mpk" => Ok(Self::Mpk),
            "off" => Ok(Self::Off),
            _ => Err("choose process, mpk or off"),
        }
    }
}

static CONFIG: LazyLock<Config> = LazyLock::new(|| Config {
    port: variable("INGEST_PORT").unwrap_or(8080),
    isolation: variable("INGEST_SANDBOX").unwrap_or(Isolation::Process),
    workers: variable("INGEST_WORKERS").map_or(2, NonZeroU8::get).into(),
    queue: variable("INGEST_QUEUE").unwrap_or(8),
    deadline: Duration::from_secs(variable("INGEST_SECONDS").map_or(10, NonZeroU16::get).into()),
});

fn variable<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Option<T> {
    let parsed = env::var_os(name)?.to_string_lossy().parse();
    parsed.inspect_err(|error| eprintln!("{name}: {error}")).map_or_else(|_| process::exit(2), Some)
}

/// # Safety
/// No other thread runs.
unsafe fn prepare_libraries() -> Result<()> {
    // SAFETY: the caller says that no other thread runs.
    unsafe { libarchive::use_utf8() }?;
    poppler::warm_up()
}

fn main() -> Result<()> {
    tracing_subscriber::fmt().with_ansi(false).with_writer(io::stderr).init();
    if CONFIG.isolation == Isolation::Off {
        tracing::warn!("there is no sandbox: send only uploads that you trust");
        // SAFETY: the runtime has not started its threads yet.
        unsafe { prepare_libraries() }?;
    }
    tokio::runtime::Runtime::new()?.block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let listener = (TcpListener::bind((Ipv4Addr::LOCALHOST, CONFIG.port)).await)
            .with_context(|| format!("cannot listen on port {}; set INGEST_PORT", CONFIG.port))?;
        println!("listening on http://{}", listener.local_addr()?);
        // Dropping the runtime then drops each request, with its guest and its folder.
        tokio::select! {
            () = connections::accept(listener, routes::router()) => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Ok(())
    })
}
