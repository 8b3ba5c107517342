//! The events that a backend reports.

/// Says that closing a guest's descriptor drops the host's record locks on that file.
#[cold]
pub fn warn_of_lost_lock() {
    let hint = "lock the file with F_OFD_SETLK";
    tracing::warn!(target: "sandgate", hint, "a guest's close dropped the host's locks on a file");
}
