//! `snapshot` and `spares`.

mod cost;
mod fresh;
mod kept;
mod refused;
mod spares;
mod templates;
