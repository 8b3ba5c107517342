//! Random arguments.

use std::fmt;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// Constants of `libc`, each with its name.
macro_rules! named {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name as i32)),*] };
}

pub type Names = &'static [(&'static str, i32)];

/// A constant or a set of flags, which prints as it would be written in C.
#[derive(Clone, Serialize, Deserialize)]
pub struct Named {
    pub value: i32,
    name: String,
}

impl Named {
    pub fn one_of(rng: &mut Rng, names: Names) -> Self {
        let (name, value) = pick(rng, names);
        Self { value, name: name.to_owned() }
    }

    pub fn some_of(rng: &mut Rng, flags: Names) -> Self {
        Self { value: 0, name: "0".to_owned() }.with_some_of(rng, flags)
    }

    /// Adds about one of the flags.
    pub fn with_some_of(self, rng: &mut Rng, flags: Names) -> Self {
        let chosen = flags.iter().filter(|_| rng.usize(..flags.len() + 2) == 0);
        chosen.fold(self, |all, &(name, value)| all.and(Self { value, name: name.to_owned() }))
    }

    pub fn and(self, other: Self) -> Self {
        let name = format!("{}|{}", self.name, other.name);
        Self { value: self.value | other.value, name: name.trim_start_matches("0|").to_owned() }
    }
}

impl fmt::Debug for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A descriptor's number. Most are low, so that they are likely to be open.
pub fn descriptor(rng: &mut Rng) -> i32 {
    if rng.u8(..12) == 0 { pick(rng, &[-1, 9, 64, 150]) } else { rng.i32(0..7) }
}

/// An offset or a size in a file.
pub fn offset(rng: &mut Rng) -> i64 {
    pick(rng, &[0, 0, 1, 3, 10, 40, 4096, 9000, -1])
}
