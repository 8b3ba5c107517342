//! `snapshot` and `spares`.

mod kept;
