//! The benchmark's baseline: the same work in the host, with no protection and no deadline.

use std::fs::File;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::answer::Answer;
use crate::{CONFIG, libarchive, poppler};

static WORKERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(CONFIG.workers));

pub async fn ingest(upload: File, folder: PathBuf) -> Result<Answer> {
    let _worker = WORKERS.acquire().await?;
    let work = move || {
        let mut answer = Answer::default();
        for name in libarchive::extract(&upload, &folder)? {
            let pdf = poppler::read(&folder.join(&name));
            answer.add(&name, pdf.with_context(|| name.display().to_string())?)?;
        }
        Ok(answer)
    };
    spawn_blocking(work).await?
}
