//! All the registers of a guest's thread, as a signal's frame holds them.
//!
//! PKRU, FS and GS are not among them, so no frame that a guest writes can change those.

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use super::abi::{CalleeSaved, UnwindRegisters};
use super::cpu::{self, xsave};

/// The start of a `struct sigcontext`.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct General {
    pub r8: usize,
    pub r9: usize,
    pub r10: usize,
    pub r11: usize,
    pub r12: usize,
    pub r13: usize,
    pub r14: usize,
    pub r15: usize,
    pub rdi: usize,
    pub rsi: usize,
    pub rbp: usize,
    pub rbx: usize,
    pub rdx: usize,
    pub rax: usize,
    pub rcx: usize,
    pub sp: usize,
    pub instruction: usize,
    pub flags: usize,
}

/// The selectors of every 64-bit program.
pub const CODE_SEGMENT: usize = 0x33;
pub const STACK_SEGMENT: usize = 0x2b;

impl General {
    pub fn for_unwinding(&self) -> UnwindRegisters {
        let Self { r15, r14, r13, r12, rbp, rbx, sp, instruction, .. } = *self;
        let callee_saved = CalleeSaved { r15, r14, r13, r12, rbp, rbx };
        UnwindRegisters { callee_saved, sp, instruction }
    }
}

/// Where this processor keeps its vector registers in an XSAVE area.
struct Layout {
    /// The components beyond x87 and SSE, each with its bit.
    extended: Vec<(u64, Range<usize>)>,
    components: u64,
    size: usize,
}

static LAYOUT: OnceLock<Layout> = OnceLock::new();

/// Learns the layout. Call it before the first guest is entered, so that no handler has to.
pub fn prepare() {
    layout();
}

fn layout() -> &'static Layout {
    LAYOUT.get_or_init(|| {
        let extended: Vec<_> = cpu::extended_vector_components().collect();
        let ends = extended.iter().map(|(_, place)| place.end);
        let size = ends.fold(xsave::HEADER + xsave::HEADER_SIZE, usize::max);
        let components = extended.iter().fold(X87_AND_SSE, |all, (bit, _)| all | bit);
        Layout { extended, components, size }
    })
}

const X87_AND_SSE: u64 = 0b11;
const X87_CONTROL: Range<usize> = 0..2;
const MXCSR: Range<usize> = 24..28;
const XMM: Range<usize> = 160..416;
/// Where the kernel tells a program what follows the legacy part: a `struct _fpx_sw_bytes`.
const DESCRIPTION: usize = 464;
const DESCRIPTION_MAGIC: u32 = 0x4650_5853;
const END_MAGIC: u32 = 0x4650_5845;
const PRESENT: Range<usize> = xsave::HEADER..xsave::HEADER + size_of::<u64>();

/// An XSAVE area that holds floating-point and vector registers, and nothing else.
#[derive(Clone, Copy)]
pub struct Vectors([u8; xsave::END_OF_VECTORS + size_of::<u32>()]);

impl Vectors {
    /// How much of an area [`from_area`](Self::from_area) needs.
    pub fn area_size() -> usize {
        layout().size
    }

    /// Zeros, with these settings.
    pub fn cleared(mxcsr: u32, x87_control: u16) -> Self {
        let Layout { components, size, .. } = *layout();
        let mut bytes = [0; size_of::<Self>()];
        bytes[X87_CONTROL].copy_from_slice(&x87_control.to_ne_bytes());
        bytes[MXCSR].copy_from_slice(&mxcsr.to_ne_bytes());
        bytes[PRESENT].copy_from_slice(&X87_AND_SSE.to_ne_bytes());
        let with_magic = size + size_of::<u32>();
        let description = [DESCRIPTION_MAGIC, with_magic as u32, components as u32, 0, size as u32];
        bytes[DESCRIPTION..][..size_of_val(&description)]
            .copy_from_slice(bytemuck::bytes_of(&description));
        bytes[size..with_magic].copy_from_slice(&END_MAGIC.to_ne_bytes());
        Self(bytes)
    }

    /// Takes only the registers. The gaps between them hold whatever was on that stack before.
    pub fn from_area(area: &[u8]) -> Self {
        let mut this = Self::cleared(0, 0);
        let layout = layout();
        let present = pod_read_unaligned::<u64>(&area[PRESENT]) & layout.components | X87_AND_SSE;
        let extended = layout.extended.iter().filter(|(bit, _)| present & bit != 0);
        for place in extended.map(|(_, place)| place.clone()).chain(Some(0..XMM.end)) {
            this.0[place.clone()].copy_from_slice(&area[place]);
        }
        this.0[PRESENT].copy_from_slice(&present.to_ne_bytes());
        this
    }

    pub fn xmm_mut(&mut self) -> &mut [u8] {
        &mut self.0[XMM]
    }

    /// The area as the kernel would put it in a frame.
    pub fn bytes(&self) -> &[u8] {
        &self.0[..layout().size + size_of::<u32>()]
    }
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub general: General,
    pub vectors: Vectors,
}

/// What the processor says about a fault.
#[derive(Clone, Copy, Default)]
pub struct Trap {
    /// The signal's `si_code`.
    pub code: i32,
    pub number: usize,
    pub error: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_area_gives_up_nothing_but_registers() {
        const PKRU: u64 = 1 << 9;
        let vectors = Vectors::from_area(&[0xff; xsave::END_OF_VECTORS]);
        let bytes = vectors.bytes();
        assert_eq!(pod_read_unaligned::<u64>(&bytes[PRESENT]) & PKRU, 0);
        assert_eq!(bytes[XMM], [0xff; XMM.end - XMM.start]);
        for gap in [XMM.end..DESCRIPTION, PRESENT.end..xsave::HEADER + xsave::HEADER_SIZE] {
            assert!(bytes[gap].iter().all(|byte| *byte == 0));
        }
    }
}
