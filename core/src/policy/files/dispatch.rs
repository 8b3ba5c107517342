//! Hands a request to the code for its operation.

use std::sync::atomic::Ordering::Relaxed;

use super::call::Operation as O;
use super::client::{Answer, FileClient, Served, Server};
use super::place::Node;
use super::request::Request;
use crate::policy::supervise::SyscallError;

/// Carries out `request`, on the trusted side.
pub fn serve(request: &Request<'_>, client: &dyn FileClient) -> Result<Answer, SyscallError> {
    let (call, [path, name]) = (&request.call, request.paths);
    let (server, room) = (Server { client, number: request.number() }, call.output.len);
    let subject = || -> Served<Node> {
        let node = server.subject(request)?;
        // `fchmod` and its like do not take a descriptor that only names a file.
        let is_too_weak = node.held.is_some_and(|flags| flags & libc::O_PATH != 0);
        if is_too_weak && call.paths[0].is_none() { Err(libc::EBADF.into()) } else { Ok(node) }
    };
    match call.operation {
        O::Open { flags, mode } => server.open(call.directories[0], path, flags, mode),
        O::Stat => server.stat(&subject()?),
        O::Statx { flags, mask } => server.statx(&subject()?, flags, mask),
        O::StatFs => server.stat_file_system(&subject()?),
        O::Access { mode, is_effective } => server.access(&subject()?, mode, is_effective),
        O::ReadLink => server.read_link(&subject()?, !path.is_empty(), room),
        O::MakeDirectory { mode } => server.make_directory(request, mode),
        O::MakeNode { mode } => server.make_node(request, mode),
        O::MakeSymbolicLink => server.make_symbolic_link(request),
        O::MakeHardLink => server.make_hard_link(request),
        O::Remove { flags } => server.remove(request, flags),
        O::Rename { flags } => server.rename(request, flags),
        O::ChangeMode { mode } => server.change_mode(&subject()?, mode),
        O::ChangeOwner { user, group } => server.change_owner(&subject()?, user, group),
        O::SetTimes(_) if request.omits_both_times() => Ok(Answer::DONE),
        O::SetTimes(unit) => server.set_times(&subject()?, unit, request.input),
        O::Truncate { len } => server.truncate(&subject()?, len),
        O::GetAttribute => server.get_attribute(&subject()?, name, room),
        O::SetAttribute { flags } => server.set_attribute(&subject()?, name, request.input, flags),
        O::RemoveAttribute => server.remove_attribute(&subject()?, name),
        O::ListAttributes => server.list_attributes(&subject()?, room),
        O::Watch { mask } => server.watch(&subject()?, call.directories[1], mask),
        O::ChangeDirectory => server.change_directory(server.subject(request)?),
        O::CurrentDirectory => server.current_directory(room),
        O::SetMask { mask } => {
            Ok(Answer::Value(client.state().umask.swap(mask, Relaxed) as usize, Vec::new()))
        }
    }
}
