//! What a client gets: the documents, or a status and a reason.

use std::ffi::OsStr;
use std::io;

use anyhow::ensure;
use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use sandgate::{Fault, FaultKind};
use serde::Serialize;
use serde_json::json;

use crate::poppler::Pdf;

const MAX_ANSWER: usize = 32 << 20;

#[derive(Default, Serialize)]
pub struct Answer {
    documents: Vec<Document>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Serialize)]
struct Document {
    name: String,
    pages: Vec<String>,
    /// A PNG, in base64.
    thumbnail: String,
}

impl Answer {
    /// `max_message` bounds one reply of a guest, and this bounds their sum.
    pub fn add(&mut self, name: &OsStr, Pdf { pages, thumbnail }: Pdf) -> anyhow::Result<()> {
        let (name, thumbnail) = (name.display().to_string(), BASE64_STANDARD.encode(thumbnail));
        let texts = pages.iter().chain([&name, &thumbnail]);
        self.bytes += texts.map(|text| size_of::<String>() + text.len()).sum::<usize>();
        ensure!(self.bytes <= MAX_ANSWER, "the answer is larger than {} MiB", MAX_ANSWER >> 20);
        self.documents.push(Document { name, pages, thumbnail });
        Ok(())
    }
}

pub struct Failure(pub StatusCode, pub String);

impl Failure {
    /// The service's own trouble. Only the log says what it is.
    pub fn internal(error: impl Into<anyhow::Error>) -> Self {
        tracing::error!(error = ?format!("{:#}", error.into()), "failed");
        Self(StatusCode::INTERNAL_SERVER_ERROR, "the service has failed".into())
    }

    /// An error from working on an upload. Most say what is wrong with that upload.
    pub fn of_upload(error: anyhow::Error) -> Self {
        let errno = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
        if let Some(libc::ENOSPC | libc::EDQUOT | libc::EIO | libc::EMFILE | libc::ENFILE) = errno {
            return Self::internal(error);
        }
        let Some(fault) = error.downcast_ref::<Fault>() else {
            return Self(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"));
        };
        let (status, reason) = match fault.kind() {
            FaultKind::Busy => (StatusCode::SERVICE_UNAVAILABLE, "too many uploads are waiting"),
            FaultKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, "not done by the deadline"),
            FaultKind::OutOfMemory => (StatusCode::UNPROCESSABLE_ENTITY, "needs too much memory"),
            FaultKind::TooLarge => (StatusCode::UNPROCESSABLE_ENTITY, "has too much text"),
            FaultKind::Unavailable => return Self::internal(error),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "the parser crashed"),
        };
        // A fault's own text has addresses, which would help an attacker. sandgate has logged it.
        let context = error.chain().take_while(|cause| !cause.is::<Fault>());
        Self(status, context.map(|cause| format!("{cause}: ")).collect::<String>() + reason)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        tracing::info!(status = status.as_u16(), ?error, "refused");
        let retry =
            (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        (status, retry, Json(json!({ "error": error }))).into_response()
    }
}
