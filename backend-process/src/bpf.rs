//! Assembles classic BPF from the end backwards, since it can jump only forwards. Code that is
//! asked for twice is written once, and code that nothing reaches not at all.

use std::collections::BTreeMap;

use libc::sock_filter as Instruction;

// Offsets in `seccomp_data`.
pub const NUMBER: u32 = 0;
pub const ARCHITECTURE: u32 = 4;
pub const INSTRUCTION: u32 = 8;
pub const FIRST_ARGUMENT: u32 = 16;
/// From a 64-bit field's start to its upper 32 bits.
pub const HIGH_HALF: u32 = 4;

/// The program's own `AUDIT_ARCH_*`.
pub const NATIVE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

// The kernel skips a filter for the calls that it always allows, if it needs no other instructions
// than these to find that out.
pub const LOAD: u16 = 0x20;
pub const AND: u16 = 0x54;
pub const JUMP: u16 = 0x05;
pub const IF_EQUAL: u16 = 0x15;
pub const IF_AT_LEAST: u16 = 0x35;
pub const IF_ANY_BIT: u16 = 0x45;
pub const RETURN: u16 = 0x06;

/// An instruction that has been asked for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(usize);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    End(u32),
    Step(u16, u32, Label),
    Branch(u16, u32, [Label; 2]),
}

#[derive(Default)]
pub struct Assembler {
    nodes: Vec<Node>,
    known: BTreeMap<Node, Label>,
}

impl Assembler {
    /// Ends the program with `action`.
    pub fn end(&mut self, action: u32) -> Label {
        self.add(Node::End(action))
    }

    /// An instruction that goes on at `next`.
    pub fn step(&mut self, code: u16, operand: u32, next: Label) -> Label {
        self.add(Node::Step(code, operand, next))
    }

    pub fn branch(&mut self, code: u16, operand: u32, if_true: Label, if_false: Label) -> Label {
        if if_true == if_false {
            return if_true;
        }
        self.add(Node::Branch(code, operand, [if_true, if_false]))
    }

    /// Where code that has the word at `offset` in the accumulator goes on, to get to `target`.
    pub fn past_load(&self, offset: u32, target: Label) -> Label {
        match self.nodes[target.0] {
            Node::Step(LOAD, loaded, next) if loaded == offset => next,
            _ => target,
        }
    }

    pub fn finish(self, start: Label) -> Vec<Instruction> {
        let places = vec![None; self.nodes.len()];
        let mut writer = Writer { nodes: &self.nodes, places, reversed: Vec::new() };
        writer.write(start);
        writer.reversed.into_iter().rev().collect()
    }

    fn add(&mut self, node: Node) -> Label {
        *self.known.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            Label(self.nodes.len() - 1)
        })
    }
}

struct Writer<'a> {
    nodes: &'a [Node],
    /// For each node, the index in `reversed` of the latest instruction that leads straight to it.
    places: Vec<Option<usize>>,
    reversed: Vec<Instruction>,
}

impl Writer<'_> {
    /// Writes a node in front of its successors, unless it has been written.
    fn write(&mut self, label: Label) {
        if self.places[label.0].is_some() {
            return;
        }
        match self.nodes[label.0] {
            Node::End(action) => self.push(label, RETURN, action, [0; 2]),
            Node::Step(code, operand, next) => {
                self.write(next);
                self.bring_within(0, next);
                self.push(label, code, operand, [0; 2]);
            }
            Node::Branch(code, operand, targets) => {
                targets.into_iter().for_each(|target| self.write(target));
                // One less than a byte holds, since a long jump for the second moves the first away.
                targets.into_iter().for_each(|target| self.bring_within(254, target));
                self.push(label, code, operand, targets.map(|it| self.distance_to(it) as u8));
            }
        }
    }

    fn bring_within(&mut self, reach: usize, target: Label) {
        match (self.distance_to(target), self.nodes[target.0]) {
            (distance, _) if distance <= reach => {}
            (_, Node::End(action)) => self.push(target, RETURN, action, [0; 2]),
            (distance, _) => self.push(target, JUMP, distance as u32, [0; 2]),
        }
    }

    /// How many instructions the next one to be written must skip.
    fn distance_to(&self, target: Label) -> usize {
        self.reversed.len() - 1 - self.places[target.0].expect("successors are written first")
    }

    fn push(&mut self, label: Label, code: u16, k: u32, [jt, jf]: [u8; 2]) {
        self.places[label.0] = Some(self.reversed.len());
        self.reversed.push(Instruction { code, jt, jf, k });
    }
}
