//! What needs a cargo feature.

use std::fs::File;
use std::io;

use sandgate::{Backend, Fault, Format, Sandbox, Transport, sandboxed};

use crate::ran;
use crate::settings::PLAIN;

pub static CBOR: Sandbox = Sandbox::named("cbor").codec(Format::Cbor);
pub static IPC: Sandbox = Sandbox::named("ipc").transport(Transport::IpcChannel);
pub static AUDITED: Sandbox = Sandbox::named("audited").audit();
pub static UNPROTECTED: Sandbox = Sandbox::named("unprotected").backend(Backend::None);

#[sandboxed(in = PLAIN)]
pub async fn prepend(mut bytes: Vec<u8>, mut file: &File) -> io::Result<Vec<u8>> {
    io::Read::read_to_end(&mut file, &mut bytes)?;
    ran(Ok(bytes))
}

#[sandboxed(in = PLAIN)]
pub fn checked(number: i32) -> anyhow::Result<i32> {
    anyhow::ensure!(ran(number) >= 0, "{number} is negative");
    Ok(number)
}

#[sandboxed(in = PLAIN, unsafe(codec = sandgate::Abomonation))]
pub fn reversed(numbers: Vec<u64>) -> Result<Vec<u64>, Fault> {
    ran(Ok(numbers.into_iter().rev().collect()))
}
