//! What a guest has logged and the host has yet to emit. Of a flood, it keeps the start and the end.

use std::collections::VecDeque;
use std::mem;

use crate::protocol::logs::{LogRecord, TEXT_LIMIT};

/// One call's allowance.
const MOST_ENTRIES: usize = 4096;
const MOST_BYTES: usize = 1 << 20;
/// How many of the last entries are kept beyond that, since they explain a fault.
const TAIL: usize = 32;

pub enum Entry {
    Record(LogRecord),
    /// A line on stderr.
    Line(Vec<u8>),
}

impl Entry {
    fn size(&self) -> usize {
        match self {
            Self::Record(record) => {
                record.target.len() + record.message.len() + record.fields.len()
            }
            Self::Line(line) => line.len(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub entries: usize,
    pub bytes: usize,
}

impl Amount {
    fn add(&mut self, entry: &Entry) {
        self.entries += 1;
        self.bytes += entry.size();
    }
}

#[derive(Default)]
pub struct Backlog {
    /// Those within the allowance. They may be emitted at once.
    head: VecDeque<Entry>,
    received: Amount,
    dropped: Amount,
    /// They wait for the end of the call, when it is known that they are the last.
    tail: VecDeque<Entry>,
    /// What follows the last newline on stderr.
    line: Vec<u8>,
}

impl Backlog {
    pub fn push(&mut self, entry: Entry) {
        self.received.add(&entry);
        let is_allowed = self.received.entries <= MOST_ENTRIES && self.received.bytes <= MOST_BYTES;
        if is_allowed && self.tail.is_empty() {
            self.head.push_back(entry);
        } else {
            self.tail.push_back(entry);
            self.trim_tail();
        }
    }

    fn trim_tail(&mut self) {
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess).for_each(|entry| self.dropped.add(&entry));
    }

    /// A line that is too long for one event becomes several.
    pub fn push_stderr(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            // No character is split, and none has more than three further bytes.
            let continues_character = byte & 0xc0 == 0x80;
            let room = TEXT_LIMIT + if continues_character { 3 } else { 0 };
            if byte == b'\n' || self.line.len() >= room {
                self.end_line();
            }
            if byte != b'\n' {
                self.line.push(byte);
            }
        }
    }

    pub fn end_line(&mut self) {
        self.line.pop_if(|last| *last == b'\r');
        if !self.line.is_empty() {
            let line = mem::take(&mut self.line);
            self.push(Entry::Line(line));
        }
    }

    pub fn next(&mut self) -> Option<Entry> {
        self.head.pop_front()
    }

    /// Drops all but the last few entries, as in a flood.
    pub fn skip_to_tail(&mut self) {
        self.head.append(&mut self.tail);
        self.tail = mem::take(&mut self.head);
        self.trim_tail();
    }

    /// Begins a new allowance. Returns what is left of the old: the last of the head, how much was
    /// dropped after that, and the tail.
    pub fn finish(&mut self) -> (VecDeque<Entry>, Amount, VecDeque<Entry>) {
        let Self { head, dropped, tail, line, .. } = mem::take(self);
        self.line = line;
        (head, dropped, tail)
    }
}
