//! One request's files. They go when the request ends, however it ends.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

pub struct Folder(PathBuf);

impl Folder {
    pub fn new() -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix("ingest-").permissions(private).tempdir()?;
        let folder = Self(made.keep());
        fs::create_dir(folder.files())?;
        Ok(folder)
    }

    pub fn upload(&self) -> PathBuf {
        self.0.join("upload")
    }

    /// Where the upload is extracted.
    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = tokio::task::block_in_place(|| fs::remove_dir_all(&self.0)) {
            tracing::error!(folder = ?self.0, %error, "not removed");
        }
    }
}
