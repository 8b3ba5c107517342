//! The two requests.

use std::fs::File;
use std::path::Path;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router, extract};
use http_body_util::BodyExt;
use sandgate::FaultKind;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use crate::answer::{Answer, Failure};
use crate::folder::Folder;
use crate::tenants::{self, Tenant};
use crate::{CONFIG, Isolation, sandbox, unsandboxed};

const MAX_UPLOAD: u64 = 16 << 20;

pub fn router() -> Router {
    Router::new().route("/{tenant}/archives", post(upload)).route("/{tenant}/stats", get(stats))
}

async fn upload(
    extract::Path(name): extract::Path<String>,
    body: Body,
) -> Result<Json<Answer>, Failure> {
    Tenant::check_name(&name)?;
    tracing::Span::current().record("tenant", &name);
    let folder = Folder::new().map_err(Failure::internal)?;

    // The whole upload comes first, so a slow client never holds a guest.
    let stalled = |_| Failure(StatusCode::REQUEST_TIMEOUT, "the upload is too slow".into());
    let archive =
        timeout(CONFIG.deadline, save(body, &folder.upload())).await.map_err(stalled)??;

    let answer = if CONFIG.isolation == Isolation::Off {
        unsandboxed::ingest(archive, folder.files()).await
    } else {
        let tenant = Tenant::admit(name)?;
        let starting = |_| Failure(StatusCode::SERVICE_UNAVAILABLE, "still starting".into());
        let sandbox = timeout(CONFIG.deadline, tenant.sandbox()).await.map_err(starting)?;
        let sandbox = sandbox.map_err(Failure::internal)?;
        let deadline = Instant::now() + CONFIG.deadline;
        sandbox::ingest(&sandbox, &archive, &folder.files(), deadline.into()).await
    };
    answer.map(Json).map_err(Failure::of_upload)
}

/// Returns the file opened for reading only, since a guest gets the rights that it was opened with.
async fn save(mut body: Body, path: &Path) -> Result<File, Failure> {
    let mut file = tokio::fs::File::create(path).await.map_err(Failure::internal)?;
    let mut size = 0_u64;
    while size.saturating_add(body.size_hint().lower()) <= MAX_UPLOAD {
        let Some(frame) = body.frame().await else {
            file.flush().await.map_err(Failure::internal)?;
            return File::open(path).map_err(Failure::internal);
        };
        let broken = |_| Failure(StatusCode::BAD_REQUEST, "the upload broke off".into());
        let bytes = frame.map_err(broken)?.into_data().unwrap_or_default();
        size += bytes.len() as u64;
        file.write_all(&bytes).await.map_err(Failure::internal)?;
    }
    let reason = format!("the upload is larger than {} MiB", MAX_UPLOAD >> 20);
    Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, reason))
}

async fn stats(extract::Path(name): extract::Path<String>) -> Result<Json<Value>, Failure> {
    let unknown = || Failure(StatusCode::NOT_FOUND, "this tenant has no sandbox now".into());
    let stats = tenants::running(&name).ok_or_else(unknown)?.stats();
    Ok(Json(json!({
        "busy": stats.busy,
        "idle": stats.idle,
        "queued": stats.queued,
        "seconds_queued": stats.time_queued.as_secs_f64(),
        "peak_memory": stats.peak_memory,
        "calls": stats.calls,
        "faults": stats.faults,
        "shed": stats.faults_of(FaultKind::Busy),
        "timeouts": stats.faults_of(FaultKind::Timeout),
        "memory_faults": stats.faults_of(FaultKind::Memory),
    })))
}
