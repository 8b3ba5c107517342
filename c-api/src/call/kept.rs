//! The calls that a sandbox keeps, to run them again: setups and snapshots.

use sandgate_core::fault::{Cause, FaultKind};
use sandgate_core::guest;
use sandgate_core::os::image;
use serde::{Deserialize, Serialize};

use super::callee::Args;
use super::caller::check_buffer;
use super::outermost;
use crate::arg::*;
use crate::status::{Failure, Outcome, SANDGATE_FAULT_OUT_OF_MEMORY};

#[derive(Serialize, Deserialize)]
pub(super) enum KeptArg {
    Number(i64),
    /// In pieces that have the alignment which C is promised.
    Input {
        pieces: Vec<u128>,
        size: usize,
    },
}

impl KeptArg {
    /// # Safety
    /// Each input must be readable.
    pub unsafe fn copy_all(args: &[sandgate_arg]) -> Outcome<Vec<Self>> {
        let copy = |arg: &sandgate_arg| match arg.kind {
            SANDGATE_ARG_NUMBER => Ok(Self::Number(arg.number)),
            SANDGATE_ARG_INPUT => {
                check_buffer(arg)?;
                // SAFETY: the caller vouches for the bytes.
                Self::input(unsafe { arg.bytes() })
            }
            _ => Err(Failure::invalid("a call that is kept takes only numbers and inputs")),
        };
        let named = |(index, arg)| copy(arg).map_err(|it| it.within(format_args!("args[{index}]")));
        args.iter().enumerate().map(named).collect()
    }

    fn input(bytes: &[u8]) -> Outcome<Self> {
        let (chunks, mut pieces) = (bytes.chunks(size_of::<u128>()), Vec::new());
        pieces
            .try_reserve_exact(chunks.len())
            .map_err(|error| Failure::new(SANDGATE_FAULT_OUT_OF_MEMORY, error.to_string()))?;
        pieces.extend(chunks.map(|chunk| {
            let mut piece = [0; size_of::<u128>()];
            piece[..chunk.len()].copy_from_slice(chunk);
            u128::from_ne_bytes(piece)
        }));
        Ok(Self::Input { pieces, size: bytes.len() })
    }
}

/// In a guest: runs the function at `offset`, and ends the guest unless that returns 0.
pub(super) fn run((offset, kept): (usize, Vec<KeptArg>)) {
    let mut args = Args::from_iter(kept.iter().map(|arg| match arg {
        KeptArg::Number(number) => sandgate_arg_number(*number),
        KeptArg::Input { pieces, size } => sandgate_arg_input(pieces.as_ptr().cast(), *size),
    }));
    // SAFETY: only the host keeps calls, and it made the offset from a `sandgate_function`.
    let result = unsafe { outermost::run(image::base() + offset, &mut args) };
    if result != 0 {
        guest::fail(&Cause::new(FaultKind::Abort, format!("it returned {result}, not 0")));
    }
}
