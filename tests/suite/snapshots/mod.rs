//! `snapshot` and `spares`.

mod cost;
mod failures;
mod fresh;
mod kept;
mod refused;
mod spares;
mod templates;
