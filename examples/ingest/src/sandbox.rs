//! All the glue: a sandbox for each tenant, and a session for each request.

use std::ffi::{OsStr, OsString};
use std::{fs::File, path::Path, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use sandgate::{Backend, Dir, Sandbox, Threat, sandboxed};

use crate::{CONFIG, Isolation, answer::Answer, libarchive, poppler};

/// Starts a tenant's sandbox. This blocks.
pub fn open(tenant: &str) -> Result<Arc<Sandbox>> {
    let builder = match CONFIG.isolation {
        Isolation::Mpk => Sandbox::builder(tenant).backend(Backend::Mpk),
        _ => Sandbox::builder(tenant).threat(Threat::HostileCode),
    };
    let sandbox = builder
        .instances(CONFIG.workers)
        .max_queue(CONFIG.queue)
        .memory_limit(256 << 20)
        .max_message(16 << 20)
        .allow_system_data()
        .env([("TZ", "UTC0")]) // or glibc looks at /etc/localtime for each entry of a zip
        .forward_logs()
        .build();
    // SAFETY: a fresh guest has one thread.
    let prepare = |()| unsafe { crate::prepare_libraries() }.map_err(|error| error.to_string());
    sandbox.snapshot(prepare, ())?.map_err(anyhow::Error::msg)?;
    sandbox.warm_up()?;
    Ok(sandbox)
}

/// Serves one upload in a fresh guest. Dropping the future stops that guest.
pub async fn ingest(tenant: &Sandbox, upload: &File, folder: &Path, by: Instant) -> Result<Answer> {
    let (writable, readable) = (Dir::writable(folder)?, Dir::read_only(folder)?);
    let session = tenant.session_until_async(by).await?;
    let mut answer = Answer::default();
    // The names are the guest's word, so only the guest opens them.
    for name in extract(&session, upload, &writable).await? {
        let pdf = read_pdf(&session, &readable, &name).await;
        answer.add(&name, pdf.with_context(|| name.display().to_string())?)?;
    }
    Ok(answer)
}

#[sandboxed(in = sandbox)]
async fn extract(sandbox: &Sandbox, archive: &File, into: &Dir) -> Result<Vec<OsString>> {
    libarchive::extract(archive, into.path())
}

#[sandboxed(in = sandbox)]
async fn read_pdf(sandbox: &Sandbox, folder: &Dir, name: &OsStr) -> Result<poppler::Pdf> {
    poppler::read(&folder.path().join(name))
}
