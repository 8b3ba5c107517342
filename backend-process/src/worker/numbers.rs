//! Serves the calls that the filter traps only for the descriptors that they name.

use std::os::fd::RawFd;

use sandgate_core::os::Errno;
use sandgate_core::policy::action::Action;
use sandgate_core::policy::supervise::{GuestThread, Syscall};
use sandgate_core::policy::table;

use super::state::WorkerGlobals;
use super::streams;
use crate::sys::descriptor::{self, marked_number};
use crate::sys::guest_calls;

/// The arguments that any rule of the call takes for a descriptor.
fn descriptor_arguments(call: &Syscall) -> impl Iterator<Item = usize> + use<> {
    let arguments = table::descriptor_arguments(call.number);
    (0..call.args.len()).filter(move |at| arguments & 1 << at != 0)
}

/// The call as the filter lets it through, unless it is so already.
pub fn with_marked_numbers(call: &Syscall) -> Option<Syscall> {
    let mut marked = *call;
    for at in descriptor_arguments(call).filter(|at| matches!(call.args[*at] as RawFd, 1 | 2)) {
        marked.args[at] = marked_number(call.args[at] as RawFd);
    }
    (marked.args != call.args).then_some(marked)
}

impl WorkerGlobals {
    /// The call as the table must see it, in which 1 and 2 mean the host's streams and nothing else.
    pub(super) fn translate(&self, call: &Syscall) -> Syscall {
        Self::translate_with(call, streams::behind)
    }

    fn translate_with(call: &Syscall, stream: impl Fn(RawFd) -> Option<usize>) -> Syscall {
        /// The table treats it as it does any descriptor of the guest's own.
        const OWN: usize = 0;
        let mut translated = *call;
        for at in descriptor_arguments(call) {
            let number = call.args[at] as RawFd;
            let own = if matches!(number, 1 | 2) { OWN } else { call.args[at] };
            translated.args[at] = stream(number).unwrap_or(own);
        }
        translated
    }

    /// Whether an argument of a translated call is a number that the guest may use as it likes.
    pub(super) fn is_own(&self, number: RawFd) -> bool {
        !matches!(number, 1 | 2) && !self.config.descriptors.is_hidden(number)
    }

    pub(super) fn decide(&self, translated: &Syscall) -> Result<Action, Errno> {
        let Syscall { number, args } = translated;
        table::decide(*number, args, self.config.policy.switches, |it| self.is_own(it))
    }

    /// Whether a call has failed the policy for naming a number that is not open, which is the
    /// guest's own mistake and no refusal.
    pub(super) fn names_closed_number(&self, call: &Syscall) -> bool {
        let Syscall { number, args } = self.translate(call);
        let owns = |number| !matches!(number, 1 | 2);
        // Linux looks at a first argument first. A later one may be there without being used.
        descriptor_arguments(call).any(|at| at == 0) && !self.is_open(call.args[0] as RawFd)
            || descriptor_arguments(call)
                .any(|at| self.config.descriptors.is_hidden(args[at] as RawFd))
                && table::decide(number, &args, self.config.policy.switches, owns).is_ok()
    }

    /// Answers `call` if it only concerns the table of descriptors. It may then name the host's
    /// streams, since it does nothing to what is behind a number.
    pub(super) fn serve_in_table(&self, call: &Syscall) -> Option<Result<usize, Errno>> {
        let [first, second, third, ..] = call.args.map(|argument| argument as i32);
        let is_flag = |request: libc::Ioctl| [libc::FIOCLEX, libc::FIONCLEX].contains(&request);
        let (copied, replaced) = match (call.number, second) {
            (libc::SYS_close_range, _) if third as u32 & libc::CLOSE_RANGE_UNSHARE == 0 => {
                return Some(self.close_range(first as u32, second as u32, third as u32));
            }
            (libc::SYS_close, _) if matches!(first, 1 | 2) => return Some(close(first)),
            (libc::SYS_dup, _) | (libc::SYS_fcntl, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => {
                (Some(first), None)
            }
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_dup2, _) if first != second => (Some(first), Some(second)),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_dup2, _) => (None, None),
            (libc::SYS_dup3, _) if first != second => (Some(first), Some(second)),
            (libc::SYS_dup3, _) | (libc::SYS_fcntl, libc::F_GETFD | libc::F_SETFD) => (None, None),
            (libc::SYS_ioctl, _) if is_flag(second as libc::Ioctl) => (None, None),
            (libc::SYS_fcntl, libc::F_GETFL) => {
                let args = [streams::behind(first)?, libc::F_GETFL as usize, 0, 0, 0, 0];
                return Some(self.forward(&Syscall { args, ..*call }));
            }
            _ => return None,
        };
        self.decide(&Self::translate_with(call, |_| None)).ok()?;
        let marked = with_marked_numbers(call)?;
        let prepared = copied.map_or(Ok(()), |number| streams::prepare_copy(self, number));
        // SAFETY: it is the guest's own call, and takes only integers.
        let result = prepared.and_then(|()| unsafe { guest_calls::issue(&marked) });
        if let (Ok(_), Some(number)) = (result, replaced) {
            streams::forget_placeholder(number);
        }
        Some(result)
    }

    /// One by one, so that the filter need not admit a call that could reach the hidden numbers.
    fn close_range(&self, first: u32, last: u32, flags: u32) -> Result<usize, Errno> {
        if first > last || flags & !libc::CLOSE_RANGE_CLOEXEC != 0 {
            return Err(libc::EINVAL);
        }
        for number in (first..=last).take_while(|it| *it < self.config.descriptors.limit as u32) {
            let _ = match flags {
                0 => close(number as RawFd),
                _ => descriptor::close_on_exec(number as RawFd),
            };
        }
        Ok(0)
    }
}

fn close(number: RawFd) -> Result<usize, Errno> {
    // First, because another thread may be given the number at once.
    streams::forget_placeholder(number);
    let args = [marked_number(number), 0, 0, 0, 0, 0];
    // SAFETY: the guest has asked for it, and all numbers that are not hidden are the guest's.
    unsafe { guest_calls::issue(&Syscall { number: libc::SYS_close, args }) }
}
