//! The structured values that codecs are compared on.

use std::io::{self, Write};

use abomonation::Abomonation;
use serde::{Deserialize, Serialize};

/// From 8 to 64 bytes, a half of them outside ASCII.
pub fn string(index: u64) -> String {
    "größe ".repeat(1 + index as usize % 8)
}

#[derive(
    Clone, PartialEq, Serialize, Deserialize, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize,
)]
pub struct Pair {
    x: f32,
    y: f32,
}

impl Pair {
    pub fn new(index: u64) -> Self {
        Self { x: index as f32, y: index as f32 / 7.0 }
    }
}

impl Abomonation for Pair {}

#[derive(
    Clone, PartialEq, Serialize, Deserialize, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize,
)]
pub enum Event {
    Idle,
    Key(u32),
    Click { x: i32, y: i32 },
}

impl Event {
    pub fn new(index: u64) -> Self {
        match index % 3 {
            0 => Self::Idle,
            1 => Self::Key(index as u32),
            _ => Self::Click { x: index as i32, y: -7 },
        }
    }
}

impl Abomonation for Event {}

#[derive(
    Clone, PartialEq, Serialize, Deserialize, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize,
)]
pub struct Shape {
    id: u64,
    name: String,
    centre: Point,
    outline: Vec<Point>,
}

#[derive(
    Clone, PartialEq, Serialize, Deserialize, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize,
)]
struct Point {
    x: f64,
    y: f64,
}

impl Shape {
    pub fn new(id: u64) -> Self {
        let point = |step: u64| Point { x: (id + step) as f64, y: step as f64 / 7.0 };
        // Sixteen bytes, because abomonation does not pad what follows them.
        let name = format!("shape {id:010}");
        Self { id, name, centre: point(0), outline: (0..3 + id % 4).map(point).collect() }
    }
}

impl Abomonation for Point {}

impl Abomonation for Shape {
    unsafe fn entomb<W: Write>(&self, out: &mut W) -> io::Result<()> {
        // SAFETY: the caller's promise about the whole covers each field.
        unsafe { self.name.entomb(out).and_then(|()| self.outline.entomb(out)) }
    }

    unsafe fn exhume<'b>(&mut self, bytes: &'b mut [u8]) -> Option<&'b mut [u8]> {
        // SAFETY: the caller passes what `entomb` wrote, and the fields come in the same order.
        unsafe { self.outline.exhume(self.name.exhume(bytes)?) }
    }

    fn extent(&self) -> usize {
        self.name.extent() + self.outline.extent()
    }
}
