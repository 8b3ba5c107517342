//! In a nested call by address, which is what C makes, the calling guest says how many grants start
//! its request. The callee must take no other bytes for one.

use sandgate::__private::by_address::{
    Caller, Convention, Receiver, Reply, Sender, Visitor, allow_calls, call_nested, offset_of,
};
use sandgate_core::fault::Outcome;

use crate::harness::*;

/// Grants as a request has them: an address, and a length above the kind.
const ABSENT: [usize; 2] = [0, 8];
const MADE_UP_BUFFER: [usize; 2] = [0x1000, 64 << 4 | 3];

/// Runs no function, and answers with the number of writable buffers in the first two grants.
struct CountsBuffers;

impl Convention for CountsBuffers {
    unsafe fn serve(_: usize, request: &mut Receiver<'_>, reply: Reply<'_>) -> Outcome<()> {
        let count = (0..2).filter(|_| request.shared_bytes(true).is_ok()).count();
        let mut sender = reply.start(0)?;
        sender.writer().word(count)?;
        reply.finish(&sender);
        Ok(())
    }

    unsafe fn serve_without_arguments(_: usize, _: Reply<'_>) -> Outcome<()> {
        unreachable!("each request has bytes")
    }
}

struct Forger;

impl Caller for Forger {
    type Output = usize;
    const IS_DIRECT: bool = false;

    fn capabilities(&self, _: Visitor<'_>) -> Outcome<()> {
        Ok(())
    }

    fn write(&mut self, sender: &mut Sender<'_>) -> Outcome<()> {
        let mut words = ABSENT.into_iter().chain(MADE_UP_BUFFER);
        Ok(words.try_for_each(|word| sender.writer().word(word))?)
    }

    fn read(&mut self, receiver: &mut Receiver<'_>) -> Outcome<usize> {
        Ok(receiver.reader().word()?)
    }
}

both_backends!(
    #[test]
    fn bytes_behind_the_stated_grants_are_no_grant() {
        needs_backend!();
        let _lease = Lease::for_builders(BACKEND, 2);
        let builder = || Sandbox::builder("forged").backend(BACKEND);
        let (inner, offset) = (builder().build(), offset_of(count as *const () as usize).unwrap());
        let outer = allow_calls(builder(), &[(offset, &inner)]).build();
        let forge = |(offset, stated): (usize, u8)| {
            // SAFETY: this convention never runs the function.
            let answer = unsafe { call_nested::<CountsBuffers, _>(offset, stated, &mut Forger) };
            answer.map_err(|fault| format!("{:?}", fault.kind()))
        };
        let stating = |grants| outer.call(forge, (offset, grants));
        assert_eq!(stating(0).unwrap(), Ok(0));
        assert_eq!(stating(1).unwrap(), Ok(0));
        assert_eq!(stating(2).unwrap(), Err("StaleHandle".into()));
        assert_mentions(stating(u8::MAX).unwrap_err(), "too many capabilities");
        assert_works(&inner);
    }
);
