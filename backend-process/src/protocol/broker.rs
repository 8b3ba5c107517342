//! The messages between a worker and its broker, on a socket that keeps them apart.
//!
//! A worker sends [`Enclosures`] and then a request of core's. The broker sends any number of
//! refusals and questions, and then one result. One enclosure with no request offers that descriptor
//! to the host.

use sandgate_core::os::Errno;
use sandgate_core::policy::files::{LARGEST_ANSWER, LARGEST_REQUEST, Request};
use sandgate_core::policy::refusal::Remedy;

use super::refusals::{code_of, remedy_of};

/// Stands for the worker's list of its mappings, where a descriptor's number is expected.
pub const MAPS: i32 = -2;

pub const ENCLOSURES_SIZE: usize = size_of::<[[i32; 2]; 2]>();
const HEAD_SIZE: usize = size_of::<[i64; 3]>();
/// Holds any message in either direction.
pub const LARGEST_MESSAGE: usize = ENCLOSURES_SIZE + LARGEST_REQUEST;
const _: () = assert!(HEAD_SIZE + LARGEST_ANSWER <= LARGEST_MESSAGE);

/// What a worker says that it has at one of its numbers. It gains nothing by a lie: a descriptor is
/// judged by where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enclosed {
    /// The next of the descriptors that come with the message.
    Descriptor = 1,
    HostStream,
    Closed,
}

/// Up to two of a worker's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Enclosures(pub [Option<(i32, Enclosed)>; 2]);

impl Enclosures {
    pub fn to_bytes(self) -> [u8; ENCLOSURES_SIZE] {
        bytemuck::cast(self.0.map(|it| it.map_or([0; 2], |(number, kind)| [number, kind as i32])))
    }

    /// Returns the rest of the message too.
    pub fn parse(message: &[u8]) -> Option<(Self, &[u8])> {
        let (head, rest) = message.split_first_chunk::<ENCLOSURES_SIZE>()?;
        let parse = |[number, kind]: [i32; 2]| match kind {
            0 => Some(None),
            1 => Some(Some((number, Enclosed::Descriptor))),
            2 => Some(Some((number, Enclosed::HostStream))),
            3 => Some(Some((number, Enclosed::Closed))),
            _ => None,
        };
        let [first, second] = bytemuck::pod_read_unaligned::<[[i32; 2]; 2]>(head).map(parse);
        Some((Self([first?, second?]), rest))
    }
}

/// All that a broker reads of a worker's request.
pub fn parse_request(message: &[u8]) -> Option<(Enclosures, Request<'_>)> {
    let (enclosures, request) = Enclosures::parse(message)?;
    Some((enclosures, Request::parse(request)?))
}

/// What a broker sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToWorker<'a> {
    /// For the user. More follows.
    Refused {
        errno: Errno,
        remedy: Remedy,
        path: &'a [u8],
    },
    /// Asks for [`Enclosures`] with this number. More follows.
    Lend(i32),
    /// The call returns this value, and the bytes go to its buffer.
    Value(usize, &'a [u8]),
    /// It returns the descriptor that comes with this. `Closed` follows.
    File,
    /// The broker has closed its copy. Until then a guest's `close` would release no lock and end
    /// no pipe.
    Closed,
    /// It returns a copy of the worker's descriptor.
    Duplicate(i32),
    /// The result will arrive on the socket that comes with this.
    Later,
    Failed(Errno),
    /// It ends the guest.
    Denied,
}

impl<'a> ToWorker<'a> {
    /// Its head, and the bytes that follow that.
    pub fn to_parts(self) -> ([u8; HEAD_SIZE], &'a [u8]) {
        let (head, bytes): ([i64; 3], &[u8]) = match self {
            Self::Refused { errno, remedy, path } => {
                ([0, errno.into(), code_of(remedy).into()], path)
            }
            Self::Lend(number) => ([1, number.into(), 0], &[]),
            Self::Value(value, bytes) => ([2, value as i64, 0], bytes),
            Self::File => ([3, 0, 0], &[]),
            Self::Duplicate(number) => ([4, number.into(), 0], &[]),
            Self::Later => ([5, 0, 0], &[]),
            Self::Failed(errno) => ([6, errno.into(), 0], &[]),
            Self::Denied => ([7, 0, 0], &[]),
            Self::Closed => ([8, 0, 0], &[]),
        };
        (bytemuck::cast(head), bytes)
    }

    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (head, bytes) = message.split_first_chunk::<HEAD_SIZE>()?;
        let [kind, value, remedy]: [i64; 3] = bytemuck::pod_read_unaligned(head);
        Some(match kind {
            0 => Self::Refused { errno: value as Errno, remedy: remedy_of(remedy)?, path: bytes },
            1 => Self::Lend(value as i32),
            2 => Self::Value(value as usize, bytes),
            3 => Self::File,
            4 => Self::Duplicate(value as i32),
            5 => Self::Later,
            6 => Self::Failed(value as Errno),
            7 => Self::Denied,
            8 => Self::Closed,
            _ => return None,
        })
    }
}
