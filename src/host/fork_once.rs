//! Runs a closure, captures and all, in a throw-away fork. Sandcrust's one-call forms need this.

use sandgate_core::fault::{Cause, Fault, FaultKind, FunctionName, Outcome};
use sandgate_core::guest::{Entry, in_guest};
use sandgate_core::host::RefusalLog;
use sandgate_core::policy::{Grants, List, Switches};
use sandgate_core::protocol::{CallFlags, ToHost};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{open_reply, post};
use super::offset_of;
use crate::backends;
use crate::guest::entries::{ForkedTypes, forked_closure};
use crate::settings::environment::explains_refusals;
use crate::settings::{ONE_CALL_FORK, Settings};
use crate::values::{Caller, CallerOf, Val};

const NAME: &str = "one-call fork";

/// Runs `body` in a fork that keeps the host's descriptors and may use files and the network.
pub fn fork_once<R: Serialize + DeserializeOwned, F: FnOnce() -> R>(
    name: &'static str,
    body: F,
) -> Result<R, Fault> {
    // A guest cannot fork, and already contains whatever the closure does.
    if in_guest() {
        return Ok(body());
    }
    let address = std::hint::black_box(&raw const body) as usize;
    let caller = &mut CallerOf::<ForkedTypes<R>>::new((Val(address), ()));
    let reply = call_in_fork(forked_closure::<R, F>, caller);
    // The user's code runs only once the fork has gone, and with it its copies of the descriptors.
    drop(body);
    let decode = |reply: Vec<u8>| {
        let mut budget = serde_fast::Budget::new(Settings::new(NAME).max_message);
        Ok(serde_fast::decode(&mut &reply[..], &mut budget)?)
    };
    reply.and_then(decode).map_err(|cause| cause.at(NAME, Some(FunctionName::Named(name))))
}

/// It has no pool and serves no upcall. Returns the reply's bytes.
fn call_in_fork(entry: Entry, caller: &mut impl Caller) -> Outcome<Vec<u8>> {
    let switches = Switches::NETWORK | Switches::LINKS | Switches::JIT;
    let (write, environment) = (List::Constant(&["/"]), List::Constant(&["*"]));
    let grants = Grants { write, switches, environment, ..Grants::NONE };
    let refusals = RefusalLog::new(NAME, explains_refusals());
    let config =
        backends::config(&Settings { grants, ..Settings::new(NAME) }, ONE_CALL_FORK, &refusals)?;
    let backend = backends::start_one_call_fork(&config)?;
    let (mailbox, mut instance) = backend.spawn()?;
    post(&mailbox, offset_of(entry as usize)?, CallFlags::empty(), 0, caller)?;
    instance.run(&mailbox)?;
    let Ok(ToHost::Reply { len }) = mailbox.message_from_guest() else {
        return Err(Cause::new(FaultKind::Denied, "a one-call fork cannot call another sandbox"));
    };
    Ok(open_reply(&mailbox, len, CallFlags::empty())?.reader.to_vec(len)?)
}
