//! Formats the parts of a record, and stops where the host would cut them.

use std::fmt::{self, Write};

use crate::protocol::logs::TEXT_LIMIT;

/// How far a text may pass a limit. A whole character lies beyond it then, so the host marks the cut.
pub const EXCESS: usize = 4;

/// The first `len` bytes of `text`, and the rest of the last character.
pub fn start_of(text: &str, len: usize) -> &str {
    let end = (len..text.len()).find(|end| text.is_char_boundary(*end));
    &text[..end.unwrap_or(text.len())]
}

#[derive(Default)]
pub struct Text(pub String);

impl Text {
    /// Adds `part`, behind a space unless it is the first.
    pub fn add(&mut self, part: fmt::Arguments<'_>) {
        let space = if self.0.is_empty() { "" } else { " " };
        // What has been written by then is still worth sending.
        let _ = write!(self, "{space}{part}");
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = (TEXT_LIMIT + EXCESS).saturating_sub(self.0.len());
        self.0.push_str(start_of(text, room));
        if text.len() > room { Err(fmt::Error) } else { Ok(()) }
    }
}
